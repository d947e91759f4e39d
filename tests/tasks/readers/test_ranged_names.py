import pytest

from support.reading import read, rows

REPORTS = [
    'Name,Instances,Total Time (ns)\n"{}",1,50\n',
    'Start (ns),Duration (ns),Strm,Name\n9,50,7,"{}"\n',
    'ID,Kernel Name,Metric Name,Metric Unit,Metric Value\n0,"{}",Duration,ns,50\n',
]


@pytest.mark.parametrize("report", REPORTS)
@pytest.mark.parametrize("prefix", ["", "grad_all_reduce/", "model/layers.0 (a->b)/"])
@pytest.mark.parametrize("kernel", ["scale", "void map<operator/, 1/2>(int)", "ns::operator/(int)"])
def test_a_ranges_name_is_no_part_of_its_kernels(report, prefix, kernel):
    (row,) = rows(read(report.format(prefix + kernel)), "kernel_times")
    assert (row["kernel"], row["collective"]) == (kernel, None)
    assert row["nvtx_range"] == (prefix[:-1] if prefix and "Strm" not in report else None)

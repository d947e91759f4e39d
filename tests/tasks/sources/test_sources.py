import pytest

from fleetprof.tasks.errors import UsageError
from fleetprof.tasks.labels import Given
from fleetprof.tasks.sources.sources import Source, expand_nodes, nodes_in_hosts_file
from fleetprof.tasks.storage.location import locate


def test_node_lists_expand_as_slurm_writes_them():
    assert expand_nodes("gpu[008-010,20],r[1-2]n[1,3] login") == [
        *("gpu008", "gpu009", "gpu010", "gpu20"),
        *("r1n1", "r1n3", "r2n1", "r2n3", "login"),
    ]
    assert nodes_in_hosts_file("# rack 1\na slots=8\n\nb[1-2]  # new\na\n") == ["a", "b1", "b2"]


@pytest.mark.parametrize("text", ["gpu[5-1]", "gpu[1-", "gpu[a-b]", "gpu[1-999999999]", "a[1-999]b[1-999]"])
def test_a_wrong_node_list_is_refused(text):
    with pytest.raises(UsageError, match="node list"):
        expand_nodes(text)


def test_patterns_match_the_end_of_the_path():
    source = Source(locate("s3://b/tmp"), Given(), include=("*.csv", "traces/**"), exclude=("tmp/*",))
    paths = ["/a.csv", "/x/traces/y/a.json", "/a.log", "/x/tmp/a.csv"]
    assert [source.wants(path) for path in paths] == [True, True, False, False]

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetprof.tasks.readers import delimited
from fleetprof.tasks.readers.delimited import find_tables, split_rows, unreadable_rows


def tables(text):
    return list(find_tables([text], ["Name"], lambda names: names[:2] == ["Name", "Time"]))


@given(st.lists(st.tuples(*[st.text('a,;\t" <').map("x{}".format)] * 2)), st.sampled_from(",;\t"))
def test_written_rows_are_read_back(rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows([("Name", "Time"), *rows])
    (table,) = tables(text.getvalue())
    assert table.rows.cells.to_pylist() == [list(row) for row in rows]


def test_tables_are_found_among_other_lines_and_keep_line_numbers():
    first, second = tables("The Name of a log\nName;Time;;\na;1\n\n;;;\nb\nName,Time\nc,3\n")
    assert (first.names, first.rows.line_numbers.tolist()) == (["Name", "Time"], [3, 6])
    assert first.column("Duration", "Time").to_pylist() == ["1", None]
    assert (second.line_number, second.column("Absent").to_pylist()) == (7, [None])


def test_a_stray_quote_costs_its_own_line():
    (table,) = tables('Name,Time\na,"1\nb,2\nc,"3')
    assert table.rows.cells.to_pylist() == [["a"], ["b", "2"], ["c"]]


def test_only_a_quote_or_a_line_end_shows_that_the_last_cell_is_whole():
    for ending, value in (("12", None), ("12\n", "12"), ('"12"', "12")):
        (table,) = tables(f"Name,Time\na,{ending}")
        assert table.without_unfinished_cell().column("Time").to_pylist() == [value]


def test_one_very_wide_line_is_not_given_to_arrow(monkeypatch):
    monkeypatch.delattr(delimited, "_split_with_arrow")  # It would take gigabytes.
    rows = split_rows("a,b\n" * 200 + "a," * 100_000 + "\n" + "a,b\n" * 200, ",")
    assert sorted(set(rows.widths)) == [2, 100_001]


def test_unreadable_rows_give_their_count_and_first_line():
    assert unreadable_rows([]) == []
    assert unreadable_rows([9, 4]) == ["2 rows could not be read (cut or malformed), the first at line 4"]


def cells_by_line(text, first_line_number=1):
    rows = split_rows(text, ",", first_line_number)
    cells = [[cell.lstrip() for cell in row] for row in rows.cells.to_pylist()]
    return dict(zip(rows.line_numbers.tolist(), cells, strict=True))


@given(st.lists(st.text('a…,;" ', max_size=8) | st.sampled_from(["a,b", '"a,""b",c', "a, b,c", 'a,  "b,c"'])))
def test_a_long_table_splits_as_each_of_its_lines_does_alone(lines):
    alone = {}
    for number, line in enumerate(lines, 1):
        alone |= cells_by_line(line, number)
    assert cells_by_line("\n".join(lines)) == alone
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_MANY_LINES", 1)
        assert cells_by_line("\n".join(lines)) == alone

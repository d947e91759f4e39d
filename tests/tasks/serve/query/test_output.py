import csv
import io
import json

import pytest

from fleetprof.tasks.errors import StorageError, UsageError
from fleetprof.tasks.serve.query.output import TABLE_ROWS, run_query
from support.fleets import HOSTILE, dataset_of


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def store(tmp_path):
    runs = [{"run_id": str(number), "job": job, "run_date": "2026-01-01"} for number, job in enumerate(HOSTILE)]
    return dataset_of(tmp_path / "out", runs=runs)


def printed(store, sql, output_format="table", out=None):
    run_query(store, sql, output_format, out := out or io.StringIO())
    return out.getvalue()


def test_a_table_aligns_its_columns(store):
    sql = "FROM (VALUES ('ab', 1, 0.123456), ('名', 1000, NULL)) AS given(name, n, share)"
    assert printed(store, sql).splitlines() == [
        "name     n   share",
        "----  ----  ------",
        "ab       1  0.1235",
        "名    1000    NULL",
        "(2 rows)",
    ]


def test_a_narrow_terminal_gets_a_column_a_line(store, monkeypatch):
    monkeypatch.setenv("COLUMNS", "10")
    assert (
        printed(store, "SELECT 'a long value' AS a, 2 AS bb", out=Terminal()) == " a  a long value\nbb  2\n\n(1 row)\n"
    )


def test_only_a_table_is_cut_short_and_it_says_so(store):
    sql = f"FROM range({TABLE_ROWS * 20})"
    assert "--format csv gives all" in printed(store, sql)
    assert len(json.loads(printed(store, sql, "json"))) == TABLE_ROWS * 20 == printed(store, sql, "csv").count("\n") - 1


def test_json_has_plain_values(store):
    sql = """SELECT sum(9007199254740993) AS a, 1.5 AS a, 'nan'::DOUBLE AS b, DATE '2026-01-02' AS c, [{x: 1}] AS d,
        TIMESTAMPTZ '2026-01-02 03:04:05+01' AS e, true AS f, INTERVAL 2 DAYS AS g"""
    (row,) = json.loads(printed(store, sql, "json"))
    assert list(row.values()) == [
        *(9007199254740993, 1.5, None, "2026-01-02", [{"x": 1}], "2026-01-02T02:04:05+00:00", True),
        {"months": 0, "days": 2, "seconds": 0},
    ]
    assert json.loads(printed(store, "FROM reports", "json")) == []


def test_hostile_names_stay_text(store):
    sql = 'SELECT job AS "=x\x1b", -1 AS n FROM runs ORDER BY run_id'
    assert [row["=x\x1b"] for row in json.loads(printed(store, sql, "json"))] == list(HOSTILE)
    for output_format in ("table", "csv", "json"):
        assert printed(store, sql, output_format).replace("\n", "").isprintable()
    rows = list(csv.reader(io.StringIO(printed(store, sql, "csv"))))
    assert rows[:4] == [["'=x\\x1b", "n"], [HOSTILE[0], "-1"], ["'=cmd()", "-1"], [HOSTILE[2], "-1"]]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELEC 1", "syntax error"),
        ("FROM rank_skews", 'Did you mean "rank_skew"'),
        ("SELECT nothing FROM runs", "nothing"),
        ("SELECT job::INTEGER FROM runs WHERE run_id = '3'", "Could not convert"),
        (" ; ", "empty"),
        ("SET enable_external_access = true", "locked"),
    ],
)
def test_wrong_sql_is_one_printable_line(store, sql, message):
    with pytest.raises(UsageError, match=message) as raised:
        printed(store, sql)
    assert str(raised.value).isprintable()


@pytest.mark.parametrize("folder", ["{dataset}/runs/run_date=2026-01-01", "dataset://runs/run_date=2026-01-01"])
@pytest.mark.parametrize("name", ["part-00.parquet", "new.parquet"])
def test_a_query_cannot_write(store, folder, name):
    before = store.files()
    with pytest.raises(UsageError, match="can only read"):
        printed(store, f"COPY (SELECT 1) TO '{folder.format(dataset=store.location)}/{name}'")
    assert store.files() == before


@pytest.mark.parametrize("sql", ["SHOW TABLES", "SELECT table_name FROM information_schema.tables"])
def test_listings_show_every_table_and_view(store, sql):
    assert {"rank_skew", "worst_nodes"} <= set(printed(store, sql).split())


def test_a_damaged_file_is_named_and_is_not_the_querys_fault(store):
    store.write("runs/run_date=2026-01-01/part-00.parquet", b"not Parquet at all")
    with pytest.raises(StorageError, match=r"out/runs/run_date=2026-01-01/part-00\.parquet.*fleetprof verify"):
        printed(store, "FROM runs")
    assert "0 rows" in printed(store, "FROM reports")


@pytest.mark.parametrize("change", ["delete", "write"])
def test_a_file_that_changes_during_a_query_asks_for_another_try(store, monkeypatch, change):
    listed, name = store.files("runs"), "runs/run_date=2026-01-01/part-00.parquet"
    monkeypatch.setattr(store, "files", lambda folder: listed)
    store.delete(name) if change == "delete" else store.write(name, store.read(name) * 2)
    with pytest.raises(StorageError, match=r"part-00\.parquet.*try again"):
        printed(store, "FROM runs")

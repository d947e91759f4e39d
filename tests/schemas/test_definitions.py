"""The views in other engines than `query`."""

import shutil

import duckdb
import pytest
import sqlglot
from sqlglot import expressions
from sqlglot.optimizer.qualify import qualify

from fleetprof.schemas.tables import TABLES
from fleetprof.tasks.errors import PipelineError
from fleetprof.tasks.serve.query.definitions import script, write_duckdb
from fleetprof.tasks.serve.query.views import VIEWS
from support.command import fleetprof
from support.engines import every_table, view_rows
from support.pipeline import store_of


def test_a_duckdb_file_has_the_views_of_query_and_keeps_what_else_it_held(tmp_path):
    file = tmp_path / "it's.duckdb"
    with duckdb.connect(file) as database:
        database.execute("CREATE TABLE racks AS SELECT 7; CREATE VIEW worst_nodes AS SELECT 'stale'")
    fleetprof("ddl", every_table(), "--out", file)
    with duckdb.connect(shutil.move(file, tmp_path / "moved.duckdb"), read_only=True) as database:
        database.execute("SET TimeZone = 'UTC'")
        assert {name: database.table(name).to_arrow_table().to_pylist() for name in VIEWS} == view_rows()
        assert database.table("racks").fetchall() == [(7,)]


def test_a_duckdb_file_is_written_whole_or_not_at_all(tmp_path):
    dataset = shutil.copytree(every_table(), tmp_path / "dataset", ignore=shutil.ignore_patterns("reports"))
    with duckdb.connect(tmp_path / "old.duckdb") as database:
        database.execute("CREATE TABLE racks AS SELECT 7")
    (tmp_path / "notes.csv").write_text("a,b\n1,2\n")
    for name in ("new.duckdb", "old.duckdb", "notes.csv", "dataset", "missing/new.duckdb"):
        with pytest.raises(PipelineError, match="was not written"):
            write_duckdb(store_of(dataset), tmp_path / name)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["dataset", "notes.csv", "old.duckdb"]
    assert (tmp_path / "notes.csv").read_text() == "a,b\n1,2\n"
    with duckdb.connect(tmp_path / "old.duckdb") as database:
        assert database.sql("SHOW TABLES").fetchall() == [("racks",)]


def test_only_duckdb_has_a_file(tmp_path):
    refused = fleetprof("ddl", tmp_path, "--dialect", "spark", "--out", tmp_path / "x", status=2)
    assert "redirect the script" in refused.stderr


@pytest.mark.parametrize("dialect", ["athena", "spark", "trino"])
def test_views_parse_and_call_no_function_that_went_untranslated(dialect):
    schema = {name: dict.fromkeys(table.dated.schema.names, "unknown") for name, table in TABLES.items()}
    text = script("s3://bucket/a", dialect)
    views = sqlglot.parse(text[text.index("CREATE OR REPLACE VIEW") :], dialect)
    assert [view.this.name for view in views] == list(VIEWS)
    for view in views:
        assert not view.find(expressions.Anonymous, expressions.Qualify, expressions.Struct), view.this.name
        # Fails for an unknown column, and for an alias used in its own SELECT.
        query = qualify(view.expression, dialect=dialect, schema=schema, expand_alias_refs=False)
        assert query.named_selects == list(view_rows()[view.this.name][0])
        schema[view.this.name] = dict.fromkeys(query.named_selects, "unknown")

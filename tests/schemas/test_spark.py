"""The script in a real Spark. It runs where PySpark is installed: see docs/bi.md."""

import shutil
from dataclasses import replace

import pytest

from fleetprof.schemas.ddl import ddl
from fleetprof.schemas.tables import TABLES
from fleetprof.tasks.serve.query.definitions import script
from fleetprof.tasks.serve.query.translate import translate
from fleetprof.tasks.serve.query.views import VIEWS
from fleetprof.tasks.sql import connect
from support.engines import declared_rows, every_table, in_order, rounded, view_rows

sql = pytest.importorskip("pyspark.sql")


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    settings = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        with sql.SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as session:
            yield session


def run(spark, text):
    for statement in text.split(";")[:-1]:
        spark.sql(statement)


def test_replacing_an_older_table_gives_every_row_of_every_table_and_view(spark, tmp_path):
    dataset = str(shutil.copytree(every_table(), tmp_path / "it's; here"))
    older = replace(TABLES["rank_skew"], columns=TABLES["rank_skew"].columns[:3])
    run(spark, ddl(dataset, "spark", [older]))
    run(spark, script(dataset, "spark", replace=True))
    for name in VIEWS:
        assert rounded(spark.table(name).toArrow().to_pylist()) == view_rows()[name], name
    for name in TABLES:
        assert in_order(spark.table(name).toArrow()) == declared_rows(name)


def test_mended_functions_mean_what_they_do_in_duckdb(spark):
    numbers = [f"printf('%.3g', {value}::DOUBLE)" for value in (0, 0.051, 0.5, 5, 52.44, 100, 120, 999.9, 1230, 1e5)]
    days = [
        f"date_sub('day', TIMESTAMP '2026-01-02 23:00:00', TIMESTAMP '2026-01-{end}:00:00')"
        for end in ("02 22", "03 22", "03 23", "09 01")
    ]
    query = "SELECT " + ", ".join([*numbers, *days])
    assert [tuple(spark.sql(translate(query, "spark")).first())] == connect().sql(query).fetchall()

"""Writes the dashboard of charts.toml as a ZIP file that Superset imports."""

import argparse
import json
import tomllib
import uuid
import zipfile
from pathlib import Path
from typing import Any

from fleetprof.schemas.tables import TABLES
from fleetprof.tasks.serve.query.views import VIEWS
from fleetprof.tasks.sql import connect

Asset = dict[str, Any]
LAYOUT = tomllib.loads(Path(__file__).with_name("charts.toml").read_text())
CHARTS = [chart for row in LAYOUT["rows"] for chart in row["charts"]]
# The filters' choices. A team or a job may be known only from the scheduler, and so have no run.
OWNERS = "owners"
OWNERS_QUERY = " UNION ".join(f"SELECT {', '.join(LAYOUT['filters'])} FROM {name}" for name in ("runs", "gpu_hours"))


def identity(kind: str, name: str) -> str:
    """The same in every bundle, so that a second import makes no copies."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"fleetprof:{kind}:{name}"))


def column_types() -> dict[str, dict[str, str]]:
    with connect() as database:
        for name, table in TABLES.items():
            database.from_arrow(table.dated.empty()).create(name)
        for name, query in (VIEWS | {OWNERS: OWNERS_QUERY}).items():
            database.execute(f"CREATE VIEW {name} AS {query}")
        names = sorted({OWNERS, *(chart["table"] for chart in CHARTS)})
        return {name: {row[0]: row[1] for row in database.sql(f"DESCRIBE {name}").fetchall()} for name in names}


def dataset(name: str, types: dict[str, str]) -> Asset:
    descriptions = {column.name: column.description for column in TABLES[name].dated.columns} if name in TABLES else {}
    columns = [
        {"column_name": column, "type": kind, "is_dttm": kind == "DATE", "description": descriptions.get(column)}
        for column, kind in types.items()
    ]
    calculated = LAYOUT["calculated"].get(name, {})
    columns += [{"column_name": column, "expression": expression} for column, expression in calculated.items()]
    return {
        "table_name": name,
        "sql": OWNERS_QUERY if name == OWNERS else None,
        "uuid": identity("dataset", name),
        "database_uuid": identity("database", "fleetprof"),
        "main_dttm_col": "run_date" if "run_date" in types else None,
        "columns": columns,
        "metrics": [],
    }


def table_params(spec: Asset) -> Asset:
    return {
        "viz_type": "table",
        "query_mode": "raw",
        "all_columns": spec["columns"],
        "order_by_cols": [json.dumps([key.split()[0], not key.endswith(" DESC")]) for key in spec["order"]],
        "table_timestamp_format": "%Y-%m-%d",
        "show_cell_bars": False,
        "allow_render_html": False,  # Names of jobs and kernels are text.
        "row_limit": 1000,
    }


def plot_params(spec: Asset) -> Asset:
    lines = {"viz_type": "echarts_timeseries_line", "markerEnabled": True}
    bars = {"viz_type": "echarts_timeseries_bar", "stack": "Stack"}
    return {
        **(bars if spec.get("bars") else lines),
        "x_axis": spec["x"],
        "metrics": [{"expressionType": "SQL", "sqlExpression": spec["y"], "label": spec["y_title"]}],
        "groupby": spec["by"],
        "y_axis_title": spec["y_title"],
        "y_axis_title_margin": 45,
        "y_axis_title_position": "Left",
        "show_legend": True,
        "rich_tooltip": True,
        "truncate_metric": True,
        "limit": 20,  # series, the highest first
        "order_desc": True,
        "row_limit": 10000,
    }


def chart(spec: Asset) -> Asset:
    params = (table_params if "columns" in spec else plot_params)(spec) | spec.get("params", {})
    if "where" in spec:
        params["adhoc_filters"] = [{"clause": "WHERE", "expressionType": "SQL", "sqlExpression": spec["where"]}]
    return {
        "slice_name": spec["name"],
        "uuid": identity("chart", spec["name"]),
        "dataset_uuid": identity("dataset", spec["table"]),
        "viz_type": params["viz_type"],
        "params": params,
    }


def position() -> Asset:
    boxes: Asset = {"DASHBOARD_VERSION_KEY": "v2"}

    def add(name: str, kind: str, parents: list[str], **meta: object) -> None:
        boxes[name] = {"id": name, "type": kind, "parents": parents, "children": [], "meta": meta}
        if parents:
            boxes[parents[-1]]["children"].append(name)

    add("ROOT_ID", "ROOT", [])
    add("GRID_ID", "GRID", ["ROOT_ID"])
    for row_number, row in enumerate(LAYOUT["rows"]):
        add(f"ROW-{row_number}", "ROW", ["ROOT_ID", "GRID_ID"], background="BACKGROUND_TRANSPARENT")
        for spec in row["charts"]:
            number, size = CHARTS.index(spec) + 1, {"width": spec["width"], "height": row["height"]}
            parents = ["ROOT_ID", "GRID_ID", f"ROW-{row_number}"]
            add(f"CHART-{number}", "CHART", parents, chartId=number, uuid=identity("chart", spec["name"]), **size)
    return boxes


def native_filter(column: str, types: dict[str, dict[str, str]]) -> Asset:
    without = [number for number, spec in enumerate(CHARTS, 1) if column not in types[spec["table"]]]
    return {
        "id": f"NATIVE_FILTER-{column}",
        "name": column.capitalize(),
        "type": "NATIVE_FILTER",
        "filterType": "filter_select",
        "targets": [{"datasetUuid": identity("dataset", OWNERS), "column": {"name": column}}],
        "controlValues": {"multiSelect": True},
        "defaultDataMask": {"extraFormData": {}, "filterState": {}},
        "cascadeParentIds": [],
        "scope": {"rootPath": ["ROOT_ID"], "excluded": without},
    }


def assets(uri: str) -> dict[str, Asset]:
    types = column_types()
    filters = [native_filter(column, types) for column in LAYOUT["filters"]]
    return {
        "metadata": {"type": "Dashboard"},
        "databases/fleetprof": {
            "database_name": "fleetprof",
            "uuid": identity("database", "fleetprof"),
            "sqlalchemy_uri": uri,
            "expose_in_sqllab": True,
            "allow_file_upload": False,
            "extra": {},
        },
        **{f"datasets/fleetprof/{name}": dataset(name, columns) for name, columns in types.items()},
        **{f"charts/{number}": chart(spec) for number, spec in enumerate(CHARTS, 1)},
        "dashboards/fleetprof": {
            "dashboard_title": "GPU fleet",
            "slug": "fleetprof",
            "uuid": identity("dashboard", "fleetprof"),
            "published": True,
            "position": position(),
            "metadata": {
                "native_filter_configuration": filters,
                "filter_bar_orientation": "HORIZONTAL",
                "label_colors": LAYOUT["colors"],
            },
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("uri", help="the database, as Superset reaches it: duckdb:////PATH?access_mode=read_only")
    parser.add_argument("out", type=Path, help="the ZIP file to write")
    given = parser.parse_args()
    with zipfile.ZipFile(given.out, "w", zipfile.ZIP_DEFLATED) as bundle:
        for name, asset in assets(given.uri).items():
            text = json.dumps(asset | {"version": "1.0.0"}, ensure_ascii=False, indent=2)  # JSON is YAML too
            bundle.writestr(f"fleetprof/{name}.yaml", text)


if __name__ == "__main__":
    main()

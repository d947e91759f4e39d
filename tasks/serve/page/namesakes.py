"""A node is a host name within its cluster. Where clusters share a name, the page shows `name (cluster)`."""

from collections.abc import Collection

from duckdb import DuckDBPyConnection as Database

from .rows import fetch

_WITH_NODES = ("runs", "rank_skew", "rank_placements", "hangs", "job_outcomes", "gpu_samples", "gpu_faults", "symptoms")

# Every run that a machine took part in, whichever kind of file says so.
_NODE_RUNS = f"""
WITH placed AS (
    {" UNION ".join(f"SELECT node, cluster, run_id, run_date FROM {table}" for table in _WITH_NODES)}
    UNION SELECT unnest(split(hosts, ',')), cluster, run_id, run_date FROM benchmark_results
), pods AS (
    SELECT pod AS node FROM rank_placements UNION SELECT pod FROM rank_skew
)
FROM placed ANTI JOIN pods USING (node) WHERE node IS NOT NULL
"""

_NAMESAKES = """
SELECT node FROM (
    SELECT node, cluster FROM node_runs UNION SELECT node, cluster FROM node_health
    UNION SELECT subject, cluster FROM findings WHERE topic = 'node'
) GROUP BY node HAVING count(*) > 1
"""

_NODE_NAME = "if(site IS NOT NULL AND host IN (FROM namesakes), host || ' (' || site || ')', host)"
_NODE = "node_name(node, cluster) AS node"
_SUBJECT = "if({}, node_name(subject, cluster), subject) AS subject"
_RENAMED = {
    **dict.fromkeys((*_WITH_NODES, "node_health", "node_runs"), _NODE),
    "symptoms": f"{_NODE}, {_SUBJECT.format('subject = node')}",
    "findings": _SUBJECT.format("topic = 'node'"),
}


def name_nodes(database: Database, kept: Collection[str]) -> None:
    """Adds the table `node_runs` and the macro `node_name(host, cluster)`, and applies it to the tables' nodes.

    `kept` are the tables that `keep_in_memory` has copied.
    """
    database.execute(f"CREATE TABLE node_runs AS {_NODE_RUNS}")
    database.execute(f"CREATE TABLE namesakes AS {_NAMESAKES}")
    database.execute(f"CREATE MACRO node_name(host, site) AS {_NODE_NAME}")
    if fetch(database, "FROM namesakes LIMIT 1"):
        for table, columns in _RENAMED.items():
            rows = f"kept_{table}" if table in kept else f"memory.main.{table}"
            database.execute(f"CREATE OR REPLACE TEMPORARY VIEW {table} AS SELECT * REPLACE ({columns}) FROM {rows}")

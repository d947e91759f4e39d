"""The sources that cannot be read, or have stopped delivering."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from ...digest import digest_of
from ...display import shortened
from ...sql import sql
from .episodes import Row

SILENT_DAYS = 3

_EPISODES = f"""
WITH so_far AS (
    SELECT *, max(latest_run_date) OVER earlier AS delivered,
        max(started_at) FILTER (files_read > 0) OVER earlier AS read_at,
        bool_or(status = 'ok') OVER (PARTITION BY source) AS was_reached,
        max(started_at) OVER (PARTITION BY source) AS last_tried,
        -- A source that the latest calls no longer name has been corrected or retired.
        last_tried IN (max(started_at) OVER (), max(started_at) FILTER (is_whole_fleet) OVER ()) AS is_current
    FROM source_runs WINDOW earlier AS (PARTITION BY source ORDER BY started_at)
), judged AS (
    SELECT *, max(delivered) OVER (PARTITION BY pipeline_run_id) AS fleet_date,
        CASE
            WHEN status <> 'ok' THEN 'unreadable_source'
            WHEN is_whole_fleet AND delivered IS NOT NULL
                AND (delivered <= fleet_date - {SILENT_DAYS} OR read_at <= started_at - INTERVAL {SILENT_DAYS} DAY)
                THEN 'silent_source'
        END AS kind
    FROM so_far WHERE is_whole_fleet OR status <> 'ok' OR files_read > 0 OR started_at = last_tried
), streaks AS (
    SELECT *, row_number() OVER (PARTITION BY source ORDER BY started_at)
        - row_number() OVER (PARTITION BY source, kind ORDER BY started_at) AS streak
    FROM judged
)
SELECT kind, source, any_value(node) AS node, arg_max(message, started_at) AS message, max(delivered) AS delivered,
    min(started_at) AS began, count(*) AS calls,
    if(kind = 'silent_source', min(delivered) + 1, min(run_date)) AS first_date,
    if(kind = 'silent_source' AND max(fleet_date) > max(delivered), max(fleet_date), max(run_date)) AS last_date,
    coalesce(bool_or(started_at = last_tried AND is_current), false) AS is_open
FROM streaks WHERE kind IS NOT NULL AND (was_reached OR is_current)
GROUP BY kind, source, streak ORDER BY source, began
"""


def source_findings(source_runs: pa.Table, resolutions: Sequence[Row]) -> Iterator[dict[str, object]]:
    has_any = source_runs["is_whole_fleet"].to_pylist().count(True) or set(
        source_runs["status"].unique().to_pylist()
    ) - {"ok"}
    for row in sql(_EPISODES, source_runs=source_runs).to_pylist() if has_any else ():
        name = shortened(row["source"].removeprefix("file://"), 100)
        own = (said for said in resolutions if (said["topic"], said["subject"]) == ("source", row["source"]))
        resolution = next((said for said in own if said["last_date"] == row["last_date"]), None)
        is_silent = row["kind"] == "silent_source"
        yield {
            "finding_id": digest_of(row["kind"], row["source"], row["began"])[:10],
            "kind": row["kind"],
            "subject": row["source"],
            "topic": "source",
            "is_open": row["is_open"] and not resolution,
            "is_stale": False,
            "severity": "watch" if is_silent else "act",
            "should_drain": False,
            "first_date": row["first_date"],
            "last_date": row["last_date"],
            "headline": f"Source {name} has delivered nothing since {row['delivered']}."
            if is_silent
            else f"Source {name} could not be read: {shortened(row['message'], 300)}",
            "action": "Check that its jobs still write reports there, or take it out of fleet.toml."
            if is_silent
            else "Check its path, its server and the credentials. Its files are read once it is back.",
            "run_count": 0,
            "is_resolved": bool(resolution),
            "note": resolution and resolution["note"],
        }

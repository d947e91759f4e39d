"""Which sources have gone quiet, and which files could not be read."""

from .terms import position_in

_SOURCE_FRESHNESS = """
WITH latest AS (
    SELECT source, node, status, message, row_number() OVER (PARTITION BY source ORDER BY started_at DESC) AS place
    FROM source_runs
), times AS (
    SELECT source,
        max(newest_file_at) AS newest_file_at,
        max(started_at) FILTER (files_read > 0) AS last_delivered_at,
        max(started_at) FILTER (status = 'ok') AS last_reached_at,
        max(started_at) AS last_tried_at
    FROM source_runs GROUP BY source
)
SELECT source, node, status, date_sub('day', newest_file_at, current_timestamp) AS silent_days,
    newest_file_at, last_delivered_at, last_reached_at, last_tried_at, message
FROM latest JOIN times USING (source) WHERE place = 1
ORDER BY status = 'ok', newest_file_at NULLS FIRST, source
"""

_INGESTION_PROBLEMS = f"""
WITH problems AS (
    SELECT last_tried_at::DATE AS run_date, 'source_failed' AS status, source AS uri, message, NULL AS format, node
    FROM source_freshness WHERE status <> 'ok'
    UNION ALL
    SELECT run_date, status, uri, message, format, node FROM reports
    WHERE status NOT IN ('ok', 'duplicate') AND NOT coalesce(is_by_product, false)
)
SELECT * FROM problems
ORDER BY {position_in("status", "source_failed", "failed", "partial", "empty")}, run_date DESC, uri
"""

VIEWS = {
    "source_freshness": _SOURCE_FRESHNESS,
    "ingestion_problems": _INGESTION_PROBLEMS,
}

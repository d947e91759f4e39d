"""Pieces of SQL that several views share."""

EVIDENCE_DAYS = 30
CURRENT_DAYS = 7
# A date in the future cannot be right, and must move no window.
HAS_COME = "date_diff('day', current_date, run_date) <= 1"
LATEST_DATE = f"(SELECT max(run_date) FROM runs WHERE {HAS_COME})"


def position_in(column: str, *values: str) -> str:
    """A sort key for `values` in their order; null for any other."""
    return f"CASE {column} " + " ".join(f"WHEN '{value}' THEN {place}" for place, value in enumerate(values)) + " END"

"""The views that `query` and `ddl` add to the tables. Each is sorted with the rows to act on first.

They are in the part of DuckDB's SQL that `translate.py` carries to Spark and Trino unchanged in meaning: no lists,
structs or QUALIFY, no arithmetic on dates, and no alias used in the SELECT that gives it.
"""

from . import hours, ingestion, nodes, profiles
from .terms import CURRENT_DAYS, EVIDENCE_DAYS

__all__ = ["CURRENT_DAYS", "EVIDENCE_DAYS", "VIEWS"]

VIEWS = nodes.VIEWS | profiles.VIEWS | hours.VIEWS | ingestion.VIEWS  # A view reads only earlier ones.

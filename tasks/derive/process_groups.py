"""Tells apart the process groups of flight recorder dumps that share a name."""

import pyarrow as pa

from ..sql import sql

# PyTorch's `split_group` gives all the groups of one split the same name. They share no member, so the first will do.
_NAMES = r"""
SELECT run_id::VARCHAR AS run_id, rank, group_name,
    if(min(first_member) OVER named = max(first_member) OVER named, group_name,
        group_name || ' (that of rank ' || first_member || ')') AS unique_name
FROM (SELECT DISTINCT run_id, rank, group_name, regexp_extract(members, '\d+') AS first_member FROM groups)
WINDOW named AS (PARTITION BY run_id, group_name)
"""


def unique_group_names(groups: pa.Table) -> pa.Table:
    """The `unique_name` of each `group_name`, by run and rank."""
    return sql(_NAMES, groups=groups)

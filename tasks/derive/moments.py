"""Pools groups of launches from their count, total and squared deviations, so that any split gives the same figures."""

from collections.abc import Sequence

# Kernel times with their squared deviations. A single launch needs no stated spread.
TIMES_WITH_MOMENTS = """
    SELECT * REPLACE (
            if(launches = 1, total_ns, min_ns) AS min_ns,
            if(launches = 1, total_ns, max_ns) AS max_ns),
        if(launches = 1, 0, stddev_ns * stddev_ns * (launches - 1)) AS m2_ns2
    FROM kernel_times
    WHERE launches IS DISTINCT FROM 0
"""
_LARGEST_M2_NS2 = 1e27  # a launch some ten hours from its mean; beyond this `stable_sum` could overflow


def if_all_known(aggregate: str, column: str) -> str:
    """SQL's aggregates skip nulls, which would pass a part off as the whole."""
    return f"if(count({column}) = count(*), {aggregate}({column}), NULL)"


def pooled(groups: str, keys: Sequence[str], labels: Sequence[str] = (), also: Sequence[str] = ()) -> str:
    """SQL that pools the relation `groups` by `keys`. Its result can be pooled again.

    `labels` are kept where all rows agree. `also` are further aggregates, which may use `between_m2_ns2`: a row's
    part of the squared deviations between the rows' means.
    """
    by = ", ".join(keys)
    same_keys = " AND ".join(f"part.{key} IS NOT DISTINCT FROM whole.{key}" for key in keys)
    further = [*(f"{if_all_known('sole', label)} AS {label}" for label in labels), *also]
    return f"""
        SELECT *, ratio(total_ns, launches) AS mean_ns, sqrt(ratio(m2_ns2, launches - 1)) AS stddev_ns
        FROM (
            SELECT {", ".join([by, *further])},
                TRY_CAST({if_all_known("sum", "launches")} AS BIGINT) AS launches,
                TRY_CAST({if_all_known("sum", "total_ns")} AS BIGINT) AS total_ns,
                {if_all_known("min", "min_ns")} AS min_ns,
                {if_all_known("max", "max_ns")} AS max_ns,
                {sum_of_squares("m2_ns2 + between_m2_ns2")} AS m2_ns2,
                CASE WHEN bool_or(basis = 'sampled') THEN 'sampled' ELSE min(basis) END AS basis
            FROM (
                SELECT part.*, launches * pow(ratio(total_ns, launches) - pooled_mean_ns, 2) AS between_m2_ns2
                FROM {groups} AS part
                JOIN (
                    SELECT {by}, ratio(sum(total_ns), sum(launches)) AS pooled_mean_ns FROM {groups} GROUP BY {by}
                ) AS whole ON {same_keys})
            GROUP BY {by})
    """


def sum_of_squares(term: str) -> str:
    """Null if any term is unknown, or so large that it can only be a damaged value."""
    return if_all_known("stable_sum", f"if({term} < {_LARGEST_M2_NS2}, {term}, NULL)")

"""What Inductor compiled, and whether all ranks got the same."""

from collections.abc import Iterator, Sequence

from ...display import counted, listed, printable
from ..query.database import Row
from .answer import ASKED, MOST_ROWS, Answer, AskedRuns, Columns, figure, label, table_of

_MOST_ODD_RANKS = 3

# Of the first rank, since the verdict says where the others differ.
_KERNELS = f"""
WITH ranks AS (SELECT run_id, min(rank) AS rank FROM graph_skew WHERE {ASKED} GROUP BY run_id)
SELECT *, len(list_filter(split(source_nodes, ','), lambda node: trim(node) <> '')) AS node_count
FROM graph_kernels JOIN ranks USING (run_id, rank) WHERE {ASKED}
"""
_KINDS = f"""
SELECT run_id, count(*) AS launches, count(*) / sum(count(*)) OVER (PARTITION BY run_id) AS share,
    CASE WHEN collective IS NOT NULL THEN 'collective: ' || collective
        WHEN op_kind = 'triton' AND contains(op, '_fused') THEN 'fused by Inductor'
        WHEN op_kind = 'triton' THEN 'other Triton kernels'
        WHEN op_kind = 'extern' THEN 'library calls'
        WHEN op_kind = 'custom' THEN 'custom operators'
        ELSE 'of no known operation'
    END AS kind,
    count(DISTINCT coalesce(op, kernel)) AS operation_count
FROM ({_KERNELS}) GROUP BY run_id, kind ORDER BY launches DESC, kind
"""
# Inductor names a kernel after the operators in it: `triton_poi_fused_add_mul_7`.
_FUSIONS = f"""
SELECT run_id, regexp_extract(op, '_fused_+(.+)', 1) AS operators, count(*) AS launches,
    max(node_count) AS node_count
FROM ({_KERNELS}) WHERE op_kind = 'triton' GROUP BY run_id, op HAVING operators <> ''
QUALIFY row_number() OVER (PARTITION BY run_id ORDER BY max(node_count) DESC, launches DESC, op) <= {MOST_ROWS}
ORDER BY node_count DESC, launches DESC, op
"""


def compiled_graphs(runs: AskedRuns) -> Iterator[tuple[str, Answer]]:
    kind_columns: Columns = {
        "Kernels": ("kind", str),
        "Different operations": ("operation_count", figure),
        "Launches": ("launches", figure),
    }
    fusion_columns: Columns = {
        "Largest fusions": ("operators", label),
        "FX nodes": ("node_count", figure),
        "Launches": ("launches", figure),
    }
    kinds, fusions = runs.rows(_KINDS), runs.rows(_FUSIONS)
    for run_id, ranks in runs.rows(f"FROM graph_skew WHERE {ASKED} ORDER BY rank").items():
        first = ranks[0]
        contents = (
            f"Rank {first['rank']} has {counted(first['graph_count'], 'graph')} with "
            f"{counted(first['kernel_count'], 'kernel')}, of which {first['collective_count']:,} are collectives."
        )
        tables = [table_of(kinds[run_id], kind_columns, "share"), table_of(fusions[run_id], fusion_columns)]
        yield run_id, Answer("Graphs", [*_agreement(ranks), contents], [table for table in tables if table.rows])


def _agreement(ranks: Sequence[Row]) -> Iterator[str]:
    if odd := [rank for rank in ranks if rank["compared_rank"] is not None]:
        names = listed([rank["rank"] for rank in odd])
        yield f"The ranks did not compile the same graphs: see {'rank' if len(odd) == 1 else 'ranks'} {names}."
        yield from (printable(rank["evidence"]) for rank in odd[:_MOST_ODD_RANKS])
    elif len(ranks) > 1:
        yield f"All {len(ranks):,} ranks compiled the same graphs: the same kernels and collectives, in the same order."

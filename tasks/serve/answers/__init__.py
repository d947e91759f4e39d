"""The answers to the questions that each kind of report is captured for, as plain data.

Each function of `_QUESTIONS` answers one question for all the runs that have the rows for it.
"""

from collections import defaultdict
from collections.abc import Collection

from duckdb import DuckDBPyConnection as Database

from . import collectives, counters, graphs, inference, outcome, work
from .answer import Answer, AnswerTable, AskedRuns

__all__ = ["INPUTS", "Answer", "AnswerTable", "answers_of"]

# In the order in which a run shows them.
_QUESTIONS = (
    outcome.outcome,
    inference.tokens,
    counters.cache_misses,
    counters.roofline,
    graphs.compiled_graphs,
    work.step,
    work.operators,
    inference.layers,
    collectives.allreduce,
    collectives.largest,
    work.nvtx_ranges,
)
# The tables and views that they read.
INPUTS = (
    *("runs", "steps", "operator_stats", "range_kernel_stats", "collective_stats", "largest_collectives"),
    *("noisiest_allreduces", "token_times", "inference_passes", "layer_profile", "module_times", "model_tensors"),
    *("kernel_launches", "kernel_metrics", "graph_kernels", "graph_skew", "job_outcomes", "reports"),
)


def answers_of(database: Database, run_ids: Collection[str]) -> dict[str, list[Answer]]:
    """By run. A run with no answer gives an empty list."""
    runs, answers = AskedRuns(database, run_ids), defaultdict(list)
    for question in _QUESTIONS:
        for run_id, answer in question(runs):
            answers[run_id].append(answer)
    return answers

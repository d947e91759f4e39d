"""SQL for an allocation's outcome, from its log's and its state."""

from ....schemas.outcomes import FAILURES

_OF_STATES = {
    "COMPLETED": "completed",
    "TIMEOUT": "time_limit",
    "DEADLINE": "time_limit",
    "CANCELLED": "cancelled",
    "PREEMPTED": "preempted",
    "NODE_FAIL": "node_failure",
    "BOOT_FAIL": "node_failure",
    "OUT_OF_MEMORY": "host_out_of_memory",
}
_OF_STATE = "CASE state " + " ".join(f"WHEN '{state}' THEN '{name}'" for state, name in _OF_STATES.items()) + " END"
# What the other ranks print when a node or a process vanishes. The scheduler knows why it did.
_ECHOES = ("hang", "network_error", "crash", "cancelled")


def outcome_of(logged: str) -> str:
    """`FAILED` says nothing of the cause, so alone it gives `unknown`."""
    return f"""CASE
        WHEN state IN ('NODE_FAIL', 'OUT_OF_MEMORY') AND {logged} IN {_ECHOES} THEN {_OF_STATE}
        ELSE coalesce(nullif({logged}, 'unknown'), {_OF_STATE}, 'unknown')
    END"""


def is_failed(outcome: str) -> str:
    return f"({outcome} IN {FAILURES} OR ({outcome} = 'unknown' AND state IS NOT DISTINCT FROM 'FAILED'))"

"""A view's DuckDB SQL in another engine's."""

import sqlglot
from sqlglot import exp

_TRAILING_ZEROS = ((r"([.][0-9]*?)0+(?=e|$)", "$1"), (r"[.](?=e|$)", ""))


def translate(query: str, dialect: str) -> str:
    """Athena's queries are Trino's. Names are quoted, since each engine reserves others."""
    return (
        sqlglot.parse_one(query, "duckdb")
        .transform(_mended)
        .sql(
            "trino" if dialect == "athena" else dialect,
            pretty=True,
            identify=True,
            comments=False,
            unsupported_level=sqlglot.ErrorLevel.RAISE,
        )
    )


def _mended(node: exp.Expr) -> exp.Expr:
    """What sqlglot would pass on as it is, to an engine where it means something else."""
    if isinstance(node, exp.Format) and node.name.endswith("g"):  # Java's %g keeps the trailing zeros that C's drops
        text: exp.Expr = node.copy()
        for pattern, kept in _TRAILING_ZEROS:
            text = exp.RegexpReplace(
                this=text, expression=exp.Literal.string(pattern), replacement=exp.Literal.string(kept)
            )
        return text
    if isinstance(node, exp.Anonymous) and node.name.lower() == "date_sub":  # whole units between two times
        unit, start, end = node.expressions
        return exp.TimestampDiff(this=end, expression=start, unit=exp.var(unit.name.upper()))
    return node

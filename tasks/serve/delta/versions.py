"""Delta commits one table at a time. This table, which is written last, says which versions belong together."""

from ....schemas.declare import PERIOD, Column, Table
from ....schemas.operations import COMMIT_NUMBER, TABLE_NAME

DELTA_VERSIONS = Table(
    "delta_versions",
    "One row per Delta table: its version that holds one and the same commit of the dataset.",
    (COMMIT_NUMBER, TABLE_NAME, Column("version", "int64", "The Delta table's version.")),
    partition=PERIOD,
)

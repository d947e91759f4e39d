"""What several commands take, besides the options of an ingestion."""

from enum import StrEnum
from typing import Annotated

from typer import Argument, Option


class OutputFormat(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


DatasetPath = Annotated[str, Argument(metavar="DATASET", help="A folder or an s3:// prefix.")]
Format = Annotated[OutputFormat, Option("--format")]

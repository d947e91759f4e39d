"""The commands that work through the list of findings: `findings`, `snooze` and `resolve`."""

import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from ...tasks.display import printable
from ...tasks.errors import PipelineError
from ..options import ConfigFile, S3Endpoint
from .arguments import DatasetPath, Format, OutputFormat

if TYPE_CHECKING:
    from ...tasks.serve.listing import Finding
    from ..request import Request

app = typer.Typer()

Names = Annotated[list[str], typer.Argument(metavar="FINDING...", help="Ids, nodes, host lists or jobs.")]
Note = Annotated[str | None, typer.Option(metavar="TEXT", help="Such as what was done, or a ticket's number.")]
Cluster = Annotated[str | None, typer.Option(metavar="NAME", help="Where several clusters have such a node.")]


@app.command()
def findings(
    dataset: DatasetPath,
    show_all: Annotated[bool, typer.Option("--all", help="Closed ones too.")] = False,
    drain: Annotated[
        bool, typer.Option("--drain", help="Only print the nodes to drain, as a Slurm host list.")
    ] = False,
    team: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only those of this team.")] = None,
    cluster: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only those of this cluster.")] = None,
    kind: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only those of this kind.")] = None,
    severity: Annotated[list[str] | None, typer.Option(metavar="act|watch", help="Only those so grave.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the first so many.")] = None,
    output_format: Format = OutputFormat.table,
    s3_endpoint: S3Endpoint = None,
    config: ConfigFile = None,
) -> None:
    """List what to fix, the most urgent first."""
    from ...schemas.findings import FINDINGS
    from ...tasks.serve.listing import FindingFilter, finding_lines, nodes_to_drain, read_findings
    from ..request import existing_store

    wanted = FindingFilter(team or (), cluster or (), kind or (), severity or ()).checked()
    store = existing_store(dataset, config, s3_endpoint)
    found = [
        finding for finding in read_findings(store) if (finding["is_open"] or show_all) and wanted.accepts(finding)
    ]
    if drain:
        to_drain = [finding for finding in found if finding["should_drain"]][:limit]
        print(nodes_to_drain(store, to_drain, partial(print, "Warning:", file=sys.stderr), len(wanted.cluster) == 1))
    elif output_format is OutputFormat.table:
        print("\n".join(finding_lines(found, limit, datetime.now(UTC).date())))
    else:
        from ...tasks.serve.query.output import write_rows

        rows = FINDINGS.from_rows({name: row[name] for name in FINDINGS.schema.names} for row in found[:limit])
        write_rows(rows, "csv" if output_format is OutputFormat.csv else "json", sys.stdout)


@app.command()
def snooze(
    dataset: DatasetPath,
    names: Names,
    until: Annotated[datetime, typer.Option(formats=["%Y-%m-%d"], metavar="DATE", help="Its last silent day.")],
    note: Note = None,
    cluster: Cluster = None,
    s3_endpoint: S3Endpoint = None,
    config: ConfigFile = None,
) -> None:
    """Silence findings that are known. They stay open, and are announced again if they get graver."""
    from ...tasks.serve.resolving import named_findings, snoozes_of
    from ..request import Request, existing_store

    store = existing_store(dataset, config, s3_endpoint)
    found = named_findings(store, names, cluster)
    request = Request(
        "snooze", store.location, access=store.access, snoozes=snoozes_of(store, found, note, until.date())
    )
    is_over = until.date() < datetime.now(UTC).date()
    _carry_out(request, "No longer snoozed" if is_over else f"Snoozed until {until.date()}", found)


@app.command()
def resolve(
    dataset: DatasetPath,
    names: Names,
    note: Note = None,
    accept: Annotated[bool, typer.Option("--accept", help="For a regression: its level is the new normal.")] = False,
    cluster: Cluster = None,
    s3_endpoint: S3Endpoint = None,
    config: ConfigFile = None,
) -> None:
    """Close findings until newer evidence comes."""
    from ...tasks.serve.resolving import named_findings, resolutions_of
    from ..request import Request, existing_store

    store = existing_store(dataset, config, s3_endpoint)
    found = named_findings(store, names, cluster)
    resolutions = resolutions_of(store, found, note, accept, datetime.now(UTC).date())
    _carry_out(Request("resolve", store.location, access=store.access, resolutions=resolutions), "Resolved", found)


def _carry_out(request: "Request", done: str, found: Sequence["Finding"]) -> None:
    from ..pipeline import run_pipeline

    if failure := run_pipeline(request).failure:
        raise PipelineError(failure)
    for finding in found:
        print(f"{done}: {printable(finding['headline'])}")

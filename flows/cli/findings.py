"""The commands that work through the list of findings: `findings` and `resolve`."""

import sys
from functools import partial
from typing import Annotated

import typer

from ...tasks.display import printable
from ...tasks.errors import PipelineError
from ..options import ConfigFile, S3Endpoint
from .arguments import DatasetPath

app = typer.Typer()


@app.command()
def findings(
    dataset: DatasetPath,
    show_all: Annotated[bool, typer.Option("--all", help="Closed ones too.")] = False,
    drain: Annotated[
        bool, typer.Option("--drain", help="Only print the nodes to drain, as a Slurm host list.")
    ] = False,
    cluster: Annotated[str | None, typer.Option(metavar="NAME", help="Only those of this cluster.")] = None,
    s3_endpoint: S3Endpoint = None,
    config: ConfigFile = None,
) -> None:
    """List what to fix, the most urgent first."""
    from ...tasks.serve.listing import finding_lines, nodes_to_drain, read_findings
    from ..request import existing_store

    store = existing_store(dataset, config, s3_endpoint)
    found = [
        finding
        for finding in read_findings(store)
        if (finding["is_open"] or show_all) and cluster in (None, finding["cluster"])
    ]
    if drain:
        print(nodes_to_drain(store, found, partial(print, "Warning:", file=sys.stderr), cluster is not None))
    else:
        print("\n".join(finding_lines(found)))


@app.command()
def resolve(
    dataset: DatasetPath,
    finding: Annotated[str, typer.Argument(metavar="FINDING", help="Its id, as `findings` prints it.")],
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="What was done.")] = None,
    accept: Annotated[bool, typer.Option("--accept", help="For a regression: its level is the new normal.")] = False,
    s3_endpoint: S3Endpoint = None,
    config: ConfigFile = None,
) -> None:
    """Close a finding until newer evidence comes."""
    from ...tasks.serve.resolving import resolution_of
    from ..pipeline import run_pipeline
    from ..request import Request, existing_store

    store = existing_store(dataset, config, s3_endpoint)
    resolution, headline = resolution_of(store, finding, note, accept)
    if failure := run_pipeline(Request("resolve", store.location, access=store.access, resolution=resolution)).failure:
        raise PipelineError(failure)
    print(f"Resolved: {printable(headline)}")

"""The commands that look after a dataset."""

from dataclasses import replace
from typing import Annotated

import typer

from ...tasks.display import counted, printable
from ...tasks.errors import PipelineError, UsageError
from . import arguments as given
from .calls import existing, label_pairs, run_plainly

app = typer.Typer()


@app.command()
def resolve(
    dataset: given.Dataset,
    finding: Annotated[str, typer.Argument(metavar="FINDING", help="Its id, as `findings` prints it.")],
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="What was done.")] = None,
    accept: Annotated[bool, typer.Option("--accept", help="For a regression: its level is the new normal.")] = False,
    s3_endpoint: given.S3Endpoint = None,
    config: given.Defaults = None,
) -> None:
    """Close a finding until newer evidence comes."""
    from ...tasks.serve.resolving import resolution_of
    from ..request import Request

    store = existing(dataset, config, s3_endpoint)
    resolution, headline = resolution_of(store, finding, note, accept)
    if failure := run_plainly(Request("resolve", store.location, access=store.access, resolution=resolution)).failure:
        raise PipelineError(failure)
    print(f"Resolved: {printable(headline)}")


@app.command()
def verify(
    dataset: given.Dataset,
    repair: Annotated[
        bool, typer.Option("--repair", help="First rebuild damaged files from the stored facts.")
    ] = False,
    s3_endpoint: given.S3Endpoint = None,
    config: given.Defaults = None,
) -> None:
    """Check the files against the bookkeeping."""
    from ...tasks.dataset.verify import verify as check

    store = existing(dataset, config, s3_endpoint)
    if repair:
        from ..request import Request

        run_plainly(Request("repair", store.location, access=store.access, repair=True))
    verdict = check(store)
    for problem in verdict.problems:
        print(printable(problem))
    if verdict.problems:
        raise PipelineError(f"{dataset}: {counted(len(verdict.problems), 'problem')}; --repair rebuilds damaged files")
    print(f"{printable(dataset)} is sound: {counted(verdict.file_count, 'file')}, {counted(verdict.row_count, 'row')}")


@app.command()
def forget(
    dataset: given.Dataset,
    labels: Annotated[
        list[str] | None, typer.Option("--label", metavar="KEY=VALUE", help="Reports with this label.")
    ] = None,
    job: Annotated[str | None, typer.Option(metavar="NAME", help="This job: its name, or its last folders.")] = None,
    run: Annotated[str | None, typer.Option(metavar="ID", help="This run.")] = None,
    until: given.Until = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    s3_endpoint: given.S3Endpoint = None,
    config: given.Defaults = None,
) -> None:
    """Remove the reports that meet all conditions, with their rows and stored facts."""
    from ...tasks.dataset.forget import ForgetFilter
    from ..forgetting import to_be_forgotten
    from ..request import Request, given_of

    if not (selection := ForgetFilter(dict(given_of(label_pairs(labels), None).labels), job, run, until)):
        raise UsageError("say what to forget: --label, --job, --run or --until")
    store = existing(dataset, config, s3_endpoint)
    request = Request("forget", store.location, access=store.access)
    lines = to_be_forgotten(store, selection, lambda: run_plainly(request))
    print("\n".join(map(printable, lines)) or "No report matches.")
    if lines and not yes:
        typer.confirm("Forget them? Only `backfill --force` on their files brings them back", abort=True)
    # Also with no match, so that running a stopped `forget` again finishes it.
    if failure := run_plainly(replace(request, to_forget=selection)).failure:
        raise PipelineError(failure)

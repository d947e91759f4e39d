"""`timeline`: writes a run's collectives as a trace."""

from pathlib import Path
from typing import Annotated

import typer

from ...tasks.display import counted, printable
from ...tasks.errors import UsageError
from ...tasks.storage.location import locate
from ..options import ConfigFile, S3Endpoint
from .arguments import DatasetPath

app = typer.Typer()


@app.command()
def timeline(
    dataset: DatasetPath,
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or a job's or a run's name for its latest.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="The trace to write, such as timeline.json.")],
    s3_endpoint: S3Endpoint = None,
    config: ConfigFile = None,
) -> None:
    """Write a run's collectives on one clock, as a trace that Perfetto opens."""
    from ...tasks.serve.timeline import find_timeline, trace_json
    from ...tasks.storage.local import naming
    from ..request import existing_store

    place = locate(out)
    if not place.is_local:
        raise UsageError(f"{place}: a timeline goes to a local file")
    found, name = find_timeline(existing_store(dataset, config, s3_endpoint), run)
    with naming(place):
        Path(place.path).parent.mkdir(parents=True, exist_ok=True)
        Path(place.path).write_bytes(trace_json(found))
    print(f"Wrote {counted(len(found.tracks), 'rank')} of {printable(name)} to {printable(out)}.")
    if not found.is_one_clock:
        print("Some ranks share no collective with the others, and keep the times that their own clocks gave.")

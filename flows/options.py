"""The options of an ingestion, declared once for the commands, the flows and `fleetprof.ingest`."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass, fields
from datetime import date
from functools import wraps
from typing import Annotated, Any, TypeVar

from typer import Argument, BadParameter, Option

from ..tasks.errors import UsageError

Result = TypeVar("Result")


def parse_date(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise BadParameter(f"{text!r} is not a date such as 2026-12-24") from None


def parse_label(text: str) -> list[str]:
    if "=" not in text:
        raise UsageError(f"--label takes KEY=VALUE, not {text!r}")
    return text.split("=", 1)


Since = Annotated[date | None, Option(parser=parse_date, metavar="DATE", help="The first run date, included.")]
Until = Annotated[date | None, Option(parser=parse_date, metavar="DATE", help="The last run date, included.")]
Strict = Annotated[bool, Option("--strict", help="Fail if any report is partial, empty, unrecognized or failed.")]
S3Endpoint = Annotated[str | None, Option(metavar="URL", help="For MinIO and the like. Default: AWS_ENDPOINT_URL.")]
ConfigFile = Annotated[str | None, Option(metavar="FILE", help="A fleet.toml that gives all other settings.")]
RequiredConfigFile = Annotated[str, Option(metavar="FILE", help="The fleet.toml that names the sources and dataset.")]


@dataclass(frozen=True)
class Options:
    sources: Annotated[
        list[str] | None, Argument(metavar="SOURCE...", help="Files, folders, archives, or URLs such as s3://.")
    ] = None
    out: Annotated[str | None, Option(metavar="DATASET", help="The dataset: a folder or an s3:// prefix.")] = None
    since: Since = None
    until: Until = None
    force: Annotated[bool, Option("--force", help="Read files again even if they have not changed.")] = False
    dry_run: Annotated[bool, Option("--dry-run", help="List what would be read or removed; write nothing.")] = False
    strict: Strict = False
    layout: Annotated[
        str | None, Option(metavar="PATTERN", help="Labels from the path, as in '{date}/{run}/{node}/**'.")
    ] = None
    labels: Annotated[
        dict[str, str] | None, Option("--label", parser=parse_label, metavar="KEY=VALUE", help="Labels for every file.")
    ] = None
    workers: Annotated[int | None, Option(metavar="N", help="Local workers. Default: one a core, at most 16.")] = None
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="A running Dask scheduler to use.")] = None
    s3_endpoint: S3Endpoint = None
    config: ConfigFile = None


ALL_OPTIONS = tuple(field.name for field in fields(Options))
NIGHTLY_OPTIONS = ("dry_run", "strict", "layout", "labels", "workers", "scheduler")


def spread_options(
    names: Collection[str] = ALL_OPTIONS, adapt: Callable[[inspect.Parameter], inspect.Parameter] = lambda same: same
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Turns a function's parameter `options` into one parameter for each of these options.

    Typer and Prefect both read a function's signature. `adapt` fits each parameter to one of them.
    """
    spread = [parameter for name, parameter in inspect.signature(Options).parameters.items() if name in names]

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        declared = inspect.signature(function)
        groups = (spread if name == "options" else [parameter] for name, parameter in declared.parameters.items())
        signature = declared.replace(parameters=[adapt(parameter) for group in groups for parameter in group])

        @wraps(function)
        def call(*positional: Any, **named: Any) -> Result:
            arguments = signature.bind(*positional, **named).arguments
            options = Options(**{name: arguments.pop(name) for name in names if name in arguments})
            return function(options=options, **arguments)

        call.__signature__ = signature  # type: ignore[attr-defined]
        call.__annotations__ = {name: parameter.annotation for name, parameter in signature.parameters.items()}
        return call

    return decorate

"""The CSV files of `[hosts]`: which machine an alias stands for, and which one ran a rank."""

import csv
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..tasks.errors import UsageError
from ..tasks.labels import checked
from ..tasks.options import MIB, HostMaps
from ..tasks.readers.content import decode

_MOST_BYTES = 16 * MIB
_NODE = ("node", "nodename", "host", "hostname")
_DATE = ("date", "rundate")


def read_host_maps(aliases_file: str | None, ranks_file: str | None) -> HostMaps:
    maps = HostMaps()
    for where, row in _rows(aliases_file, {"alias": ("alias", "pod", "podname", "name", "container"), "node": _NODE}):
        _put(maps.aliases.setdefault(row["alias"], {}), row["date"], row["node"], where)
    for where, row in _rows(
        ranks_file, {"run": ("run", "runid", "runname", "job", "jobid"), "rank": ("rank",), "node": _NODE}
    ):
        _put(maps.ranks.setdefault(row["run"], {}).setdefault(row["date"], {}), row["rank"], row["node"], where)
    return maps


def _put(nodes: dict[str, str], key: str, node: str, where: str) -> None:
    if nodes.setdefault(key, node) != node:
        raise UsageError(f"{where}: an earlier line gives another node for the same; a `date` column tells them apart")


def _rows(file: str | None, spellings: Mapping[str, tuple[str, ...]]) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row with its place. The header is the first line that names all columns, so a title may come first."""
    if file is None:
        return
    if Path(file).stat().st_size > _MOST_BYTES:
        raise UsageError(f"{file} is over the limit of {_MOST_BYTES:,} bytes")
    lines = decode(Path(file).read_bytes()).splitlines()
    headers = ((n, mark, _columns(line, mark, spellings)) for n, line in enumerate(lines[:20]) for mark in ",;\t|")
    header = next((found for found in headers if found[2].keys() >= spellings.keys()), None)
    if header is None:
        raise UsageError(f"{file}: no header line names the columns {', '.join(spellings)}")
    start, delimiter, columns = header
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            row = {name: "".join(cells[at : at + 1]).strip() for name, at in columns.items()}
            if any(row.values()) and row["node"] != "<none>":  # kubectl's word for a pod that waits
                labels = {name: checked(name, value)[1] for name, value in row.items() if value or name != "date"}
                yield f"{file}, line {start + 1 + reader.line_num}", {"date": ""} | labels
    except (ValueError, csv.Error) as error:
        raise UsageError(f"{file}, line {start + 1 + reader.line_num}: {str(error).removeprefix('label ')}") from error


def _columns(line: str, delimiter: str, spellings: Mapping[str, tuple[str, ...]]) -> dict[str, int]:
    cells = [re.sub(r"[^a-z]", "", cell.lower()) for cell in line.split(delimiter)]
    found = {name: [word for word in words if word in cells] for name, words in {**spellings, "date": _DATE}.items()}
    return {name: cells.index(words[0]) for name, words in found.items() if words}

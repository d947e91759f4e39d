"""Tells machines from pods and containers, and gives each machine one name."""

import re
from functools import lru_cache

from ..options import HostMaps
from .conventions import SUFFIX_LETTER, is_generated, is_setting, job_name

# Only families of names that nothing but a machine has.
MACHINE_NAME = re.compile(r"(?:ip(?:-\d{1,3}){4}|(?:nid|cn|dgx|hgx|gpunode|host)[-_]?\d{2,})(?:\.[a-z][\w.-]*)?")
_NO_HOST = re.compile(r"localhost(\.localdomain)?|127\.0\.0\.1|\[?::1\]?|0\.0\.0\.0")
_CONTAINER = re.compile(r"[0-9a-f]{12}|[0-9a-f]{64}")
_SUFFIX = f"{SUFFIX_LETTER}{{5}}"
_ROLE = "(?:worker|master|launcher|head|chief|leader|trainer)s?"
_POD_OF_JOB = re.compile(
    rf"(?P<job>.+?)(?:-{_ROLE}(?:-\d+){{1,2}}(?:-{_SUFFIX})?|(?:-{_ROLE}(?:-[a-z]+)*|(?:-\d{{1,4}}){{1,2}})-(?P<id>{_SUFFIX}))"
)
_NAMES_MACHINES = re.compile(r"(?:.*-)?(?:gpu|cpu|k8s|kube|slurm|cluster|node|compute|dgx|hgx|g?[abh]\d00)s?\d*")


@lru_cache(maxsize=65536)
def short_name(host: str) -> str:
    """Without its domain. An address stays whole."""
    return host if re.fullmatch(r"[\d.]+", host) else host.partition(".")[0] or host


def names_a_host(name: str | None) -> bool:
    return bool(name) and not _NO_HOST.fullmatch(name or "")


def job_of_pod(name: str) -> str | None:
    """`bert` for `bert-worker-3` or `bert-0-x7k2p`: what the pods of one job share."""
    pod = _POD_OF_JOB.fullmatch(name) if len(name) < 254 else None
    if not pod or _NAMES_MACHINES.fullmatch(pod["job"]):
        return None
    return None if pod["id"] and (pod["id"].isdigit() or is_setting(pod["id"])) else pod["job"]


@lru_cache(maxsize=65536)
def is_pod(host: str) -> bool:
    """A pod or a container: its name lasts for one job, and says nothing of the machine."""
    name = short_name(host)
    suffix = name.rpartition("-")[2]
    has_random_suffix = "-" in name and bool(re.fullmatch(_SUFFIX, suffix)) and is_generated(suffix)
    return bool(".svc." in f"{host}." or is_container(name) or job_of_pod(name) or has_random_suffix)


def is_container(name: str) -> bool:
    return bool(_CONTAINER.fullmatch(name))


def could_be_host(folder: str) -> bool:
    words = re.findall(r"[A-Za-z0-9]+", folder)
    sizes = [word for word in words if is_setting(word) and not re.fullmatch(r"g?[abhl]\d00|mi\d+x?", word.lower())]
    return (
        bool(re.fullmatch(r"[A-Za-z][\w.-]*", folder) and re.search(r"\d", folder))
        and not sizes
        and not any(word.lower().startswith("rank") for word in words)
        and not job_name(folder).removed
    )


def node_named(node: str | None, pod: str | None, maps: HostMaps, day: str) -> str | None:
    """The machine's one name: what the user's map says of the pod or the host, else the host's short name."""
    for alias in aliases_of(node, pod) if maps else ():
        by_date = maps.aliases.get(alias, {})
        if mapped := by_date.get(day) or by_date.get(""):
            return short_name(mapped)
    return node and short_name(node)


def aliases_of(node: str | None, pod: str | None) -> list[str]:
    return [name for host in (pod, node) if host for name in (host, short_name(host))]

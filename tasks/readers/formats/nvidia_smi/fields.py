"""What nvidia-smi's three renderings call each figure, and the row that one GPU's figures make."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime, tzinfo
from functools import lru_cache
from typing import Any, TypeVar

from ....options import MIB
from ...placement import in_utc, moment_in, pci_address

Value = TypeVar("Value")
GpuValues = Iterable[tuple[str, str]]  # a GPU's values, by their path

_REASON = r"clocks_event_reasons\.(?:clocks_event_reason_)?"
_POWER = r"(?:gpu_)?power_readings\.(?:(?:gpu_)?ceiling_power_limit\.)?"  # Driver 610 nests the limits.
_UNCORRECTED = r"ecc_errors\.{0}\.[sd]ram_uncorrectable\w*|ecc\.errors\.uncorrected\.{0}\.[sd]ram"
# Whole paths, since leaves repeat: under MIG devices, module power and applications' clocks.
_PATHS = {
    "sampled_at": "timestamp",
    "driver_version": "(?:driver|kmd)_version",
    "gpu_name": "(?:product_|gpu_)?name",
    "gpu_uuid": "(?:gpu_)?uuid",
    "gpu_index": "index",
    "pci_bus_id": r"pci\.(?:pci_)?bus_id|gpu_bus_id",
    "reason_bits": _REASON + "active",
    "brake": _REASON + "hw_power_brake_slowdown",
    "heat": _REASON + "[hs]w_thermal_slowdown",
    "slowdown": _REASON + "hw_slowdown",
    "power_cap": _REASON + "sw_power_cap",
    "sm_clock_mhz": r"clocks\.(?:current\.)?sm(?:_clock)?",
    "max_sm_clock_mhz": r"(?:max_clocks|clocks\.max)\.sm(?:_clock)?",
    "memory_clock_mhz": r"clocks\.(?:current\.)?(?:memory|mem|mem_clock)",
    "temperature_celsius": r"temperature\.(?:gpu|gpu_temp|gpu_current_temp)",
    "memory_temperature_celsius": r"temperature\.(?:memory|memory_temp|memory_current_temp)",
    "power_watts": _POWER + r"(?:average_|instant_|instantaneous_)?power_draw|power\.draw(?:\.average|\.instant)?",
    "power_limit_watts": _POWER + r"(?:current|enforced)_power_limit|enforced\.power\.limit",
    "set_limit": _POWER + r"power_limit|power\.limit",
    "utilization_pct": r"utilization\.gpu(?:_util)?",
    "used_memory_bytes": r"(?:fb_memory_usage|memory)\.used",
    "total_memory_bytes": r"(?:fb_memory_usage|memory)\.total",
    "corrected_errors": r"ecc_errors\.volatile\.single_bit\.total|ecc\.errors\.corrected\.volatile\.total",
    "corrected_errors parts": r"ecc_errors\.volatile\.[sd]ram_correctable|ecc\.errors\.corrected\.volatile\.[sd]ram",
    "uncorrected_errors": r"ecc_errors\.volatile\.double_bit\.total|ecc\.errors\.uncorrected\.volatile\.total",
    "uncorrected_errors parts": _UNCORRECTED.format("volatile"),
    "lifetime_uncorrected_errors": r"ecc_errors\.aggregate\.double_bit\.total"
    r"|ecc\.errors\.uncorrected\.aggregate\.total",
    "lifetime_uncorrected_errors parts": _UNCORRECTED.format("aggregate"),
    "is_repair_pending": r"remapped_rows\.(?:remapped_row_)?pending|retired_pages\.pending\w*"
    r"|ecc_errors\.\w+_repair_pending",
    "has_repair_failed": r"remapped_rows\.\w*failure\w*|ecc_errors\.unrepairable_memory",
    "is_over_sram_threshold": r"ecc[_.]errors\.(?:\w+\.)*sram[_.]threshold_?exceeded",
    "needs_reset": r"(?:gpu_)?reset_status\.(?:reset_required|drain_and_reset_recommended)",
    "recovery_action": r"(?:gpu_)?recovery_action",
}
_FIELDS = {name: re.compile(pattern) for name, pattern in _PATHS.items()}
IDENTIFIERS = frozenset({"sampled_at", "driver_version", "gpu_name", "gpu_uuid", "gpu_index", "pci_bus_id"})

# nvidia-smi prints these in place of any figure that it could not get.
_IS_LOST, _REQUIRES_RESET = "gpu is lost", "gpu requires reset"
_ERROR = re.compile(f"{_IS_LOST}|{_REQUIRES_RESET}", re.IGNORECASE)
_DEMAND = re.compile("reset|reboot|drain", re.IGNORECASE)
_BITS = {"power_cap": 0x4, "slowdown": 0x8, "heat": 0x20 | 0x40, "brake": 0x80}
_FLAGS = {"active": True, "yes": True, "1": True, "not active": False, "no": False, "0": False}
_NUMBER = re.compile(r"([0-9]{1,12}(?:[.,][0-9]{1,2})?)\s?(?:MHz|C|W|%|MiB)?")
_UUID = re.compile(r"GPU-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_NAME = re.compile(r"(?!N/A|Unknown Error|ERR!|REDACTED)\w[\w ./()+-]{0,99}")
_TIME_FORMATS = ("%Y/%m/%d %H:%M:%S.%f", "%a %b %d %H:%M:%S %Y", "%Y/%m/%d %H:%M:%S")
_WHOLE_NUMBERS = (
    "gpu_index",
    "sm_clock_mhz",
    "max_sm_clock_mhz",
    "memory_clock_mhz",
    "temperature_celsius",
    "memory_temperature_celsius",
)


@lru_cache(maxsize=4096)
def field_at(path: str) -> str | None:
    """`path` has a dot between levels. Driver 535 renamed throttle reasons to event reasons."""
    plain = re.sub(r"\s+", "_", path[:200].partition("[")[0].strip().lower()).replace("-", "_")
    plain = plain.replace("throttle", "event")
    return next((name for name, pattern in _FIELDS.items() if pattern.fullmatch(plain)), None)


def states_error(text: str) -> bool:
    return bool(_ERROR.search(text))


def sample_of(stated: GpuValues, zone: tzinfo, previous_time: datetime | None) -> dict[str, Any]:
    """A row of `gpu_samples`, with `gpu_name`."""
    texts: dict[str, list[str]] = defaultdict(list)
    errors = set()
    for path, text in stated:
        if error := _ERROR.search(text):
            errors.add(error[0].lower())
        elif field := field_at(path):
            texts[field].append(text.strip()[:200])

    def values(field: str, parse: Callable[[str], Value | None]) -> list[Value]:
        return [value for text in texts.get(field, ()) if (value := parse(text)) is not None]

    row: dict[str, Any] = {field: _first(values(field, parse)) for field, parse in _PARSERS.items()}
    row["sampled_at"] = _first(values("sampled_at", lambda text: _moment(text, zone, previous_time)))
    row["power_limit_watts"] = row["power_limit_watts"] or _first(values("set_limit", _number))
    for field in ("corrected_errors", "uncorrected_errors", "lifetime_uncorrected_errors"):
        counts = values(field, _whole)[:1] or values(f"{field} parts", _whole)
        row[field] = sum(counts) if counts else None
    repairs = ("is_repair_pending", "has_repair_failed", "is_over_sram_threshold")
    row |= {field: _any(values(field, _flag)) for field in repairs}
    signs = (row[field] for field in ("uncorrected_errors", *repairs))
    demands = [*values("needs_reset", _flag), *values("recovery_action", _is_demand)]
    row["needs_reset"] = _REQUIRES_RESET in errors or _any(demands)
    row["is_lost"] = _IS_LOST in errors
    masks = values("reason_bits", _mask)
    reasons = {name: _any([*values(name, _flag), *(mask & bits for mask in masks)]) for name, bits in _BITS.items()}
    return row | {"has_memory_fault": _any(signs)} | _slowdown(**reasons)


def _slowdown(power_cap: bool | None, slowdown: bool | None, heat: bool | None, brake: bool | None) -> dict[str, Any]:
    """`slowdown` comes on with either of its causes, so it is named only where neither is."""
    named = ", ".join(words for words, is_on in (("power brake", brake), ("overheating", heat)) if is_on)
    return {
        "is_slowed": _any([slowdown, heat, brake]),
        "slowdown_reasons": named or ("hardware slowdown" if slowdown else None),
        "is_power_capped": power_cap,
    }


def _first(values: list[Value]) -> Value | None:
    return values[0] if values else None


def _any(signs: Iterable[int | None]) -> bool | None:
    known = [sign for sign in signs if sign is not None]
    return any(known) if known else None


def _flag(text: str) -> bool | None:
    return _FLAGS.get(" ".join(text.lower().split()))


def _is_demand(action: str) -> bool | None:
    if action.lower() == "none":
        return False
    return True if _DEMAND.search(action) else None


def _mask(text: str) -> int | None:
    return int(text, 16) if re.fullmatch(r"0[xX][0-9a-fA-F]{16}", text) else None


@lru_cache(maxsize=4096)
def _number(text: str) -> float | None:
    return float(found[1].replace(",", ".")) if (found := _NUMBER.fullmatch(text)) else None


def _whole(text: str) -> int | None:
    return None if (number := _number(text)) is None else round(number)


def _bytes(text: str) -> int | None:
    return None if (number := _number(text)) is None else round(number * MIB)


def _name(text: str) -> str | None:
    return text if _NAME.fullmatch(text := " ".join(text.split())) else None


def _version(text: str) -> str | None:
    """Without the notice that may follow it in brackets."""
    return _name(text.partition("[")[0])


def _uuid(text: str) -> str | None:
    """Zeros stand for one that was removed."""
    return text if _UUID.fullmatch(text) and text[4:].strip("0-") else None


@lru_cache(maxsize=64)
def _moment(text: str, zone: tzinfo, after: datetime | None) -> datetime | None:
    for time_format in _TIME_FORMATS:
        with suppress(ValueError):
            moment = datetime.strptime(text, time_format)  # noqa: DTZ007
            return in_utc(moment, zone, after) if 2000 <= moment.year < 2100 else None
    return moment_in(text, zone, after)


_PARSERS: dict[str, Callable[[str], Any]] = {
    "driver_version": _version,
    "gpu_name": _name,
    "gpu_uuid": _uuid,
    "pci_bus_id": pci_address,
    **dict.fromkeys(_WHOLE_NUMBERS, _whole),
    **dict.fromkeys(("power_watts", "power_limit_watts", "utilization_pct"), _number),
    **dict.fromkeys(("used_memory_bytes", "total_memory_bytes"), _bytes),
}

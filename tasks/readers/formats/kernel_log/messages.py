"""The driver's wordings, and the error that each states."""

import re
from typing import NamedTuple

from ...placement import pci_address

_ADDRESS = r"(?:PCI:)?(?P<address>[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7])?)"
# With MIG, the GPU instance and the compute instance follow the address.
_CODED = re.compile(
    rf"(?:NVRM: (?:GPU[0-9]+ )?Xid|(?P<switch>SXid)) \({_ADDRESS}(?: GPU-C?I:\w+)*\): (?P<code>[0-9]{{1,6}})[,:]"
)
NAMES_GPU = re.compile(rf"NVRM: (?:The NVIDIA )?GPU (?:at )?{_ADDRESS}(?:: (?P<uuid>GPU-[0-9a-f-]{{36}}))?")
_UNUSABLE_REGION = re.compile(rf"NVRM: BAR[0-9] is \w+ @ \w+ \({_ADDRESS}\)")
_FAILED_TO_START = re.compile(r"NVRM: (?:GPU [0-9a-fA-F:.]+ )?(?:RmInitAdapter|rm_init_adapter) failed")
_FATAL = re.compile(r"(?<![\w=-])(?<!Non )Fatal\b")
_NEW_ACTION = re.compile(r" to 0x[0-9a-fA-F]+ \(([^)]*)\)")
_PROCESS_NAME = re.compile(r"name=[^,]*")
_PLACEHOLDER = re.compile(r"%[0-9.]*l*[sdux]\b|\$[{(]?[A-Za-z_]|\{(?:[A-Za-z_][\w.]*)?(?::\w*)?\}|\\n")

_OFF_THE_BUS, _RECOVERY_ACTION = 79, 154
_ACTIONS = {"none": "recovered", "reboot": "needs_reboot", "reset": "needs_reset", "drain": "needs_drain"}
_THERMAL_SHUTDOWN = 10006
# The switch's firmware failed to reset or to start, halted, or met a bus error or its watchdog. No line says "Fatal".
_FIRMWARE_FAILURES = (26001, 26002, 26006, 26007, 26008)


class GpuError(NamedTuple):
    pci_bus_id: str | None
    xid: int | None = None
    sxid: int | None = None
    is_fatal: bool = False
    condition: str | None = None

    @property
    def is_demand(self) -> bool:
        return self.xid == _RECOVERY_ACTION and self.condition not in (None, "recovered")


def is_template(line: str) -> bool:
    """Source code and scripts hold the driver's words too, with placeholders. A process may be named anything."""
    return bool(_PLACEHOLDER.search(_PROCESS_NAME.sub("", line)))


def is_unreadable_xid(message: str) -> bool:
    return message.startswith("NVRM: Xid") and not _CODED.match(message)


def error_in(message: str, named_last: str | None) -> GpuError | None:
    """`named_last` is the GPU that this line or an earlier one named: one wording spans three lines."""
    if coded := _CODED.match(message):
        address, code, text = pci_address(coded["address"]), int(coded["code"]), message[coded.end() :]
        if coded["switch"]:
            return _switch_error(address, code, text)
        condition = _action_in(text) if code == _RECOVERY_ACTION else None
        return GpuError(address, xid=code, is_fatal=bool(_FATAL.search(text)), condition=condition)
    if region := _UNUSABLE_REGION.match(message):
        return GpuError(pci_address(region["address"]), condition="failed_to_start")
    is_named = bool(NAMES_GPU.match(message))
    if _FAILED_TO_START.match(message):  # Old drivers name no GPU.
        return GpuError(named_last if is_named else None, condition="failed_to_start")
    if is_named and "necessary power cables" in message:
        return GpuError(named_last, condition="no_power")
    is_lost = "fallen off the bus" in message if is_named else message.startswith("NVRM: fallen off the bus")
    return GpuError(named_last, xid=_OFF_THE_BUS) if is_lost and named_last else None


def _switch_error(address: str | None, code: int, text: str) -> GpuError | None:
    """A switch's other lines are details, warnings, or errors that the link recovered from."""
    if code == _THERMAL_SHUTDOWN or "Shutting Down" in text:
        return GpuError(address, sxid=code, is_fatal=True, condition="overheated")
    return GpuError(address, sxid=code, is_fatal=True) if code in _FIRMWARE_FAILURES or _FATAL.search(text) else None


def _action_in(text: str) -> str | None:
    """The line names the old action too, so only the words after "to" count."""
    action = found[1].lower() if (found := _NEW_ACTION.search(text)) else ""
    return next((condition for word, condition in _ACTIONS.items() if word in action), None)

"""One module for each kind of finding, which defines `DETECTOR`. Plug-ins add more."""

from importlib import import_module
from pkgutil import iter_modules

from ....digest import number_of
from ....errors import PipelineError
from ....plugins import plugged_in
from ..detector import Check, Detector

# A node's finding takes its kind from the first detector that has evidence against it.
_FIRST = ["slow_node", "gpu_fault", "hanging_node", "failed_benchmark", "failing_node"]
_MODULES = dict.fromkeys([*_FIRST, *sorted(module.name for module in iter_modules(__path__))])

DETECTORS: list[Detector] = [
    *(import_module(f".{name}", __package__).DETECTOR for name in _MODULES),
    *plugged_in("fleetprof.detectors", Detector),  # type: ignore[type-abstract]
]
CHECKS: dict[str, Check] = {check.name: check for detector in DETECTORS for check in detector.checks}
VERSION = number_of([(detector.kind, detector.version) for detector in DETECTORS])

for _names in ([detector.kind for detector in DETECTORS], [c.name for detector in DETECTORS for c in detector.checks]):
    if _repeated := next((name for name in _names if _names.count(name) > 1), None):
        raise PipelineError(f"two detectors declare {_repeated!r}: give the plug-in's kind and checks other names")

"""The formats that fleetprof reads: the modules of `formats/`, and plug-ins."""

from importlib import import_module
from pkgutil import iter_modules

from ...schemas import tables
from ..plugins import plugged_in
from . import formats
from .contract import Reader

# In the order of their names, so that a tie between two readers of one file is settled alike on every machine.
_MODULES = sorted(module.name for module in iter_modules(formats.__path__))

READERS: dict[str, Reader] = {name: import_module(f".{name}", formats.__name__).READER for name in _MODULES}
READERS |= {reader.format: reader for reader in plugged_in("fleetprof.readers", Reader)}

_PLUGGED_FACTS = tuple(facts for reader in READERS.values() for facts in reader.facts)
PUBLISHED_FACTS = (*tables.PUBLISHED_FACTS, *(facts for facts in _PLUGGED_FACTS if not facts.is_internal))
FACTS = tables.FACTS | {facts.name: facts for facts in _PLUGGED_FACTS}

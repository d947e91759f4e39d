"""Finds the dataset's tables: every `Table` and `Facts` that a module of this folder declares."""

import pkgutil
from importlib import import_module
from pathlib import Path

from .common import Facts, published
from .declare import Table

_NOT_DECLARATIONS = {"ddl", "dictionary", "tables"}  # They import this module.


def _declared() -> list[Table | Facts]:
    names = {module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])} - _NOT_DECLARATIONS
    by_name: dict[str, Table | Facts] = {}
    for name in sorted(names, key=lambda name: (name != "runs", name)):  # The data dictionary has this order.
        for value in vars(import_module(f".{name}", __package__)).values():
            if isinstance(value, Table | Facts) and by_name.setdefault(value.name, value) is not value:
                raise ValueError(f"schemas/{name}.py declares a second table named {value.name}")
    return list(by_name.values())


_DECLARED = _declared()
FACTS = {facts.name: facts for facts in _DECLARED if isinstance(facts, Facts)}
PUBLISHED_FACTS = tuple(facts for facts in FACTS.values() if not facts.is_internal)
INTERNAL = {table.name: table for table in _DECLARED if table.is_internal}
TABLES = {
    table.name: published(table.table if isinstance(table, Facts) else table)
    for table in _DECLARED
    if not table.is_internal
}

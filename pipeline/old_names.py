"""Keep the names of earlier releases importable. old_names.csv is the one table of them.

A row gives an old module, or "module:Name", and its new place. A module's row serves all the names that it kept.
"""

import csv
import functools
import importlib
import sys
import warnings
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

NEW_NAMES = dict(list(csv.reader(Path(__file__).with_suffix(".csv").read_text(encoding="utf-8").splitlines()))[1:])
# Every import of the process is asked about, so this is a set.
MODULES = {old.partition(":")[0] for old in NEW_NAMES}


def _look_up(module: str, name: str) -> Any:
    """The `__getattr__` of every module that is in the table."""
    new = NEW_NAMES.get(f"{module}:{name}") or (module in NEW_NAMES and f"{NEW_NAMES[module]}:{name}")
    if not new or name.startswith("__"):
        raise AttributeError(f"module '{module}' has no attribute '{name}'")
    place, _, new_name = new.partition(":")
    value = functools.reduce(getattr, new_name.split("."), importlib.import_module(place))
    warnings.warn(f"{module}.{name} is now {place}.{new_name}.", DeprecationWarning, stacklevel=2)
    return value


class OldNames(SourceFileLoader):
    """Loads a module of the table with that `__getattr__`, and stands in for one that has moved."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in NEW_NAMES:
            return ModuleSpec(name, cls(name, ""))
        if name in MODULES and (spec := PathFinder.find_spec(name, path)):
            spec.loader = cls(name, str(spec.origin))
            return spec
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = functools.partial(_look_up, self.name)
        if self.path:
            super().exec_module(module)
        else:
            warnings.warn(f"{self.name} is now {NEW_NAMES[self.name]}.", DeprecationWarning, stacklevel=2)


sys.meta_path.insert(0, OldNames)

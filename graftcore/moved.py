"""Keep a release's import paths working. `graftreleased/moved.json` says where each name went."""

from __future__ import annotations

import importlib
import json
import sys
from functools import partial
from importlib import resources
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

MODULES: dict[str, list[str]] = json.loads(
    resources.files("graftreleased").joinpath("moved.json").read_text("utf-8")
)


def released(kind: str, *arguments: Any) -> Any:
    """Imported only when an old name is asked for, so that nothing else pays for it."""
    return getattr(importlib.import_module("graftreleased.names"), kind)(*arguments)


class _Finder:
    """Gives each listed module, whether or not it still exists, a lookup of its former names."""

    def __init__(self, loader: Any = None) -> None:
        self._loader = loader

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in MODULES:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:
            spec = ModuleSpec(name, None, is_package=not MODULES[name])
        spec.loader = _Finder(spec.loader)  # type: ignore[assignment]
        return spec

    def exec_module(self, module: ModuleType) -> None:
        if self._loader:
            module.__loader__ = module.__spec__.loader = self._loader  # type: ignore[union-attr]
            self._loader.exec_module(module)
        vars(module)["__getattr__"] = partial(_former, module.__name__, not self._loader)

    def create_module(self, spec: ModuleSpec) -> None:
        return None


def _former(module: str, is_gone: bool, name: str) -> Any:
    if name.startswith("__") and not (is_gone and name == "__all__"):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return released("module_attribute", module, name)


def install() -> None:
    sys.meta_path.insert(0, _Finder())

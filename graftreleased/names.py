"""Where the names of earlier releases went. `moved.json` lists the modules that now hold them."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any

from graftcore.moved import MODULES
from graftcore.programs import Program
from graftio.formats.lowered import Piece

_RENAMED = {
    "BERTHS": "PARTITIONS",
    "Bag": "Findings",
    "Forest": "PrefixTree",
    "Harm": "Sensitivity",
    "Lead": "Candidate",
    "Leads": "Candidates",
    "Sighting": "Observation",
    "Summer": "Accumulator",
    "Theatre": "Builder",
    "Walk": "ForwardPass",
    "Watch": "Monitor",
    "fast_products": "use_onednn",
    "lure": "sink",
    "measure_harm": "measure_sensitivity",
}
_KEYWORDS = {
    "forest": "tree",
    "harm": "sensitivity",
    "lead": "candidate",
    "summer": "accumulator",
    "theatre": "builder",
    "walk": "forward",
}
_ADAPTED = {("graftcore.program", "Program"), ("graftc.formula", "Formula")}
_ABSENT_FIELDS: dict[str, Any] = dict(table=None, surgery=None, steps=(), imports=(), exports={})


def module_attribute(module: str, name: str) -> Any:
    if (module, name) in _ADAPTED:
        return getattr(importlib.import_module("graftreleased.adapters"), name)
    homes = [vars(importlib.import_module(home)) for home in MODULES[module]]
    if name == "__all__":
        former = [old for old, new in _RENAMED.items() if any(new in home for home in homes)]
        adapted = [old for home, old in _ADAPTED if home == module]
        return [*former, *adapted, *(n for home in homes for n in home if not n.startswith("_"))]
    for home in homes:
        if (present := name if name in home else _RENAMED.get(name)) in home:
            return (
                _with_former_keywords(home[present]) if callable(home[present]) else home[present]
            )
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def program_attribute(program: Program, name: str) -> Any:
    """A field that the one class of program had, and this kind has not."""
    if name == "answer":
        return (Piece(program.longest),) if program.longest else ()
    if name not in _ABSENT_FIELDS:
        raise AttributeError(f"{type(program).__name__!r} object has no attribute {name!r}")
    return _ABSENT_FIELDS[name]


@functools.cache
def _with_former_keywords(value: Callable[..., Any]) -> Callable[..., Any]:
    function: Any = value.__init__ if inspect.isclass(value) else value
    known = inspect.signature(function).parameters if inspect.isfunction(function) else ()
    renamed = {old: new for old, new in _KEYWORDS.items() if new in known and old not in known}
    if not renamed:
        return value

    @functools.wraps(function)
    def accepting(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **{renamed.get(k, k): v for k, v in keywords.items()})

    accepting.former_keywords = renamed  # type: ignore[attr-defined]
    if not inspect.isclass(value):
        return accepting
    value.__init__ = accepting  # type: ignore[method-assign]  # so the class stays itself
    return value

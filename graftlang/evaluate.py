"""The value of a simplified formula at many points at once, in float64."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from graftcore.interpreter import Floats
from graftlang.algebra import Expr

_PLAIN: dict[str, Callable[..., Any]] = {
    "ln": np.log,
    "exp": np.exp,
    "abs": np.abs,
    "max": np.maximum,
    "round": np.rint,
    "select": np.where,
    "and": np.logical_and,
    "not": np.logical_not,
    "below 0": lambda x: x < -1e-12,
    "at most 0": lambda x: x <= 1e-12,
}


def as_written(
    expr: Expr, slots: Mapping[int, Floats], known: Mapping[Expr, Floats] | None = None
) -> Floats:
    """`slots` holds each input's values or its choices' indices; `known`, those of any part."""

    @cache
    def of(node: Expr) -> Any:
        if known and node in known:
            return known[node]
        if node.op == "input":
            return slots[int(node.numbers[0])]
        if node.op == "is":
            return np.isin(slots[int(node.numbers[0])], node.numbers[2:])
        if node.op == "sum":
            return node.numbers[0] + sum(weight * of(arg) for arg, weight in node.terms)
        if node.op == "product":
            return np.prod(np.broadcast_arrays(*(of(arg) ** p for arg, p in node.terms)), axis=0)
        if node.op == "clamp":
            return np.clip(of(node.args[0]), node.numbers[0], node.numbers[1])
        return _PLAIN[node.op](*map(of, node.args))

    return np.full(len(slots[0]), of(expr), dtype=np.float64)

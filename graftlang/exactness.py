"""Which expressions are worked out exactly. The others are held to a tolerance."""

from __future__ import annotations

from collections.abc import Iterable

from graftcore.expressions import Expression, walk
from graftlang.operations import LOOKUPS, ROUNDINGS

MAX_EXACT_DECIMALS = 30


def is_decimal(node: Expression) -> bool:
    """Whether it is worked out exactly: no curve, no high power, and no endless quotient."""
    stack, seen = [node], set()
    while stack:
        if (part := stack.pop()) in seen or part.op in (*ROUNDINGS, *LOOKUPS):
            continue
        seen.add(part)
        denominator = part.number.denominator
        if denominator is None or 10**MAX_EXACT_DECIMALS % denominator:
            return False
        if part.op == "**" and part.args[1].number.high > 2:
            return False
        stack += {"if": part.args[1:], "count": ()}.get(part.op, part.args)
    return True


def inexact_products(roots: Iterable[Expression]) -> list[Expression]:
    """Those of exact numbers that have too many decimals to be exact themselves."""
    products = (node for node in walk(roots) if node.op == "*" and not is_decimal(node))
    return [node for node in products if all(map(is_decimal, node.args))]

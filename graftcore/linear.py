"""Linear forms over named channels: what one row of a weight matrix computes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

ONE = "one"  # the channel that holds 1 at every token, standing in for a bias


class Linear:
    """An immutable weighted sum of channels. A constant is a weight on `ONE`."""

    __slots__ = ("terms",)

    def __init__(self, terms: Mapping[str, float] | None = None) -> None:
        self.terms: dict[str, float] = {name: float(w) for name, w in (terms or {}).items() if w}

    @staticmethod
    def taking(terms: dict[str, float]) -> Linear:
        """Without a copy, for a dict that is not changed later and holds no zero."""
        form = object.__new__(Linear)
        form.terms = terms
        return form

    @property
    def constant(self) -> float:
        return self.terms.get(ONE, 0.0)

    @property
    def channels(self) -> list[str]:
        return [name for name in self.terms if name != ONE]

    def renamed(self, names: Mapping[str, str]) -> Linear:
        return total(Linear({names.get(name, name): w}) for name, w in self.terms.items())

    def __add__(self, other: Linear | float) -> Linear:
        terms = dict(self.terms)
        for name, weight in (other.terms if isinstance(other, Linear) else {ONE: other}).items():
            if both := terms.get(name, 0.0) + weight:
                terms[name] = both
            else:
                terms.pop(name, None)
        return Linear.taking(terms)

    __radd__ = __add__

    def __mul__(self, factor: float) -> Linear:
        scale = float(factor)
        return Linear.taking({name: w * scale for name, w in self.terms.items()} if scale else {})

    __rmul__ = __mul__

    def __neg__(self) -> Linear:
        return self * -1

    def __sub__(self, other: Linear | float) -> Linear:
        return self + -other

    def __rsub__(self, other: float) -> Linear:
        return -self + other

    def __bool__(self) -> bool:
        return bool(self.terms)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Linear) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __repr__(self) -> str:
        parts = [
            f"{w:+.9g}" if name == ONE else f"{w:+.9g}*{name}"
            for name, w in sorted(self.terms.items())
        ]
        return " ".join(parts) or "0"


def channel(name: str) -> Linear:
    return Linear({name: 1})


def channels(stem: str, count: int) -> list[Linear]:
    return [channel(f"{stem}:{index}") for index in range(count)]


def constant(value: float) -> Linear:
    return Linear({ONE: value})


def total(forms: Iterable[Linear | float]) -> Linear:
    terms: dict[str, float] = {}
    for form in forms:
        for name, weight in (form.terms if isinstance(form, Linear) else {ONE: form}).items():
            terms[name] = terms.get(name, 0.0) + weight
    return Linear(terms)


def dot(forms: Iterable[Linear], weights: Iterable[float]) -> Linear:
    return total(form * weight for form, weight in zip(forms, weights, strict=True))


TRUE = constant(1)
ZERO = Linear()

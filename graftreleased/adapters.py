"""Classes and functions of earlier releases that now have another shape."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graftc.front.parser import Names, Parser
from graftcore import programs
from graftcore.errors import Location
from graftcore.expressions import Condition, Expression, Number
from graftcore.programs import Facts, Import, InPlaceAnswer, InPlaceFormula, Input, Scope
from graftcore.surgery import Surgery
from graftcore.table import Table
from graftio.formats.lowered import Lowered, Piece, Step
from graftlang.algebra import CONDITIONS, Expr
from graftlang.analysis import Analysis, Simplifier


class _AnyKind(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, programs.Program)


class Program(metaclass=_AnyKind):
    """Makes the kind of program that its fields call for."""

    def __new__(
        cls,
        name: str,
        version: str,
        scope: Scope,
        answer: tuple[Piece, ...],
        inputs: tuple[Input, ...] = (),
        steps: tuple[Step, ...] = (),
        imports: tuple[Import, ...] = (),
        exports: dict[str, tuple[str, str]] | None = None,
        table: Table | None = None,
        surgery: Surgery | None = None,
    ) -> Any:
        if table:
            return Facts(name, version, scope, table)
        if surgery:
            kind = InPlaceFormula if inputs else InPlaceAnswer
            return kind(name, version, scope, answer[0].text, surgery, inputs=inputs)
        return Lowered(
            name,
            version,
            scope,
            answer,
            steps,
            inputs=inputs,
            imports=imports,
            exports=exports or {},
        )


class Formula:
    """Parses straight to the algebra of floats."""

    def __init__(
        self,
        text: str,
        inputs: Sequence[Input],
        known: Mapping[str, Expr],
        locate: Callable[[int], Location],
    ) -> None:
        given = {
            name: Expression(
                expr.key,
                (),
                (),
                Condition() if expr.op in CONDITIONS else Number(expr.low, expr.high, None),
            )
            for name, expr in known.items()
        }
        forms = {given[name]: expr for name, expr in known.items()}
        self._names = Names(inputs, given, Analysis(forms), Simplifier(forms))
        self._parser = Parser(text, self._names, locate)

    def parse(self) -> Expr:
        return self._names.simplifier.simplified(self._parser.parse())

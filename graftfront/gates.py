"""Gates: conditions on a token and the text before it, such as `text("7") and not seen`."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from graftcore.errors import GraftError, Location

ALWAYS, SAID, TEXT, CHANNEL = "always", "said", "text", "channel"
_MAX_CHARACTERS = 1000
_FIX = 'join `asked`, `said("…")`, `text("…")`, `always` and channels with and, or, not'
_SHOUTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|\b(AND|OR|NOT)\b""")


@dataclass(frozen=True)
class GateCondition:
    kind: str  # one of the four above, or: and, or, not
    texts: tuple[str, ...] = ()
    parts: tuple[GateCondition, ...] = ()
    tokens: tuple[int, ...] | None = None  # for `said`, where the compiler knows the very tokens

    def walk(self) -> Iterator[GateCondition]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def named(self, kind: str) -> list[str]:
        return [text for gate in self.walk() if gate.kind == kind for text in gate.texts]


def parse_gate(text: str, where: Location) -> GateCondition:
    if len(text) > _MAX_CHARACTERS:
        raise GraftError(f"a gate may have at most {_MAX_CHARACTERS} characters", where)
    try:
        quiet = _SHOUTED.sub(lambda found: found[1] or found[2].lower(), text.strip())
        return _gate(ast.parse(f"({quiet})", mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise GraftError(f"the gate {text!r} is not in graft's gate syntax", where, _FIX) from error


def _gate(node: ast.expr) -> GateCondition:
    match node:
        case ast.BoolOp(op, values):
            return GateCondition(
                "and" if isinstance(op, ast.And) else "or", parts=tuple(map(_gate, values))
            )
        case ast.UnaryOp(ast.Not(), operand):
            return GateCondition("not", parts=(_gate(operand),))
        case ast.Name("asked"):
            return GateCondition(SAID, ("",))
        case ast.Name(name):
            return GateCondition(ALWAYS) if name == ALWAYS else GateCondition(CHANNEL, (name,))
        case ast.Call(ast.Name("said" | "text" as kind), [_, *_] as arguments, []):
            texts = [a.value if isinstance(a, ast.Constant) else None for a in arguments]
            if all(isinstance(text, str) and text for text in texts):
                return GateCondition(kind, tuple(map(str, texts)))
    raise ValueError

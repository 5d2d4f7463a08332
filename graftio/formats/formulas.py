"""A formula as a delta holds it: typed expressions, in no number format."""

from __future__ import annotations

from dataclasses import asdict
from fractions import Fraction
from typing import Any

from graftcore.expressions import Condition, Expression, Number, walk
from graftcore.programs import (
    AS_READ,
    EMAIL,
    MAX_TEXTS,
    NAME,
    QUOTED,
    Argument,
    Branch,
    Call,
    Field,
    Formula,
    Input,
    Kind,
    Say,
    whole_inputs,
)
from graftio.formats.container import Manifest, frozen
from graftlang import calculations, patterns
from graftlang.analysis import DIGITS, Analysis

_PLAIN = "refusal", "marks", "converses", "echoes", "exact"  # are stored as they stand


def encode(program: Formula) -> Manifest:
    """Expressions are listed once each, and name their arguments by place in the list."""
    roots = [*(node for _, node in program.definitions), *program.roots]
    places = {node: place for place, node in enumerate(walk(roots))}
    expressions = [
        {
            "op": node.op,
            "args": [places[arg] for arg in node.args],
            "params": list(map(str, node.params)),
            "type": asdict(node.type) | _denominator(node),
        }
        for node in places
    ]

    def encoded(say: Say) -> list[Any]:
        return [p if isinstance(p, str) else vars(p) | {"expr": places[p.expr]} for p in say]

    manifest = {key: getattr(program, key) for key in _PLAIN}
    if call := program.call:
        arguments = [vars(own) | {"value": encoded(own.value)} for own in call.arguments]
        manifest["call"] = vars(call) | {"arguments": arguments}
    return manifest | {
        "expressions": expressions,
        "let": [[name, places[node]] for name, node in program.definitions],
        "say": encoded(program.say),
        "branches": [
            {"when": places[b.when], "say": encoded(b.say), "blames": b.blames}
            for b in program.branches
        ],
    }


def decode(manifest: Manifest, inputs: tuple[Input, ...]) -> dict[str, Any]:
    """As arguments for `Formula`."""
    nodes: list[Expression] = []
    for entry in manifest["expressions"]:
        args, params = (nodes[place] for place in entry["args"]), map(Fraction, entry["params"])
        nodes.append(Expression(entry["op"], tuple(args), tuple(params), _type(entry["type"])))
    for item in whole_inputs(inputs).values():
        _require_whole(item)
    Analysis().verify(nodes, inputs)  # the library trusts every range
    branches = tuple(
        Branch(nodes[entry["when"]], _say(entry["say"], nodes), tuple(entry["blames"]))
        for entry in manifest["branches"]
    )
    if not all(isinstance(branch.when.type, Condition) for branch in branches):
        raise ValueError("an answer depends on something that is no condition")
    say, call = _say(manifest["say"], nodes), _call(manifest.get("call"), nodes)
    if not (inputs or call) or (call and call.say != say):
        raise ValueError("its answer and its call disagree")
    _require_texts(inputs, [say, *(branch.say for branch in branches)])
    _require_optional(inputs, call.arguments if call else ())
    return {key: frozen(manifest[key]) for key in _PLAIN} | {
        "inputs": inputs,
        "definitions": tuple((name, nodes[place]) for name, place in manifest["let"]),
        "say": say,
        "branches": branches,
        "call": call,
    }


def _call(entry: Manifest | None, nodes: list[Expression]) -> Call | None:
    if entry is None:
        return None
    arguments = (
        Argument(**own | {"value": _say(own["value"], nodes)}) for own in entry["arguments"]
    )
    return Call(entry["name"], tuple(arguments), entry["question"])


def _say(entries: list[Any], nodes: list[Expression]) -> Say:
    say = tuple(
        p if isinstance(p, str) else Field(**frozen(p) | {"expr": nodes[p["expr"]]})
        for p in entries
    )
    for field in (part for part in say if isinstance(part, Field)):
        if not isinstance(kind := field.expr.type, Number):
            raise ValueError("a field is not a number")
        if field.words and not (
            kind.denominator == 1 and 0 <= kind.low <= kind.high < len(field.words)
        ):
            raise ValueError("a field has fewer words than values")
        is_held = field.expr.op == DIGITS and field.expr.params[2] == calculations.LENGTH
        if field.directive == AS_READ and not is_held:
            raise ValueError("a field shows as an expression what is none")
        if field.trims and (field.percent or field.width or field.is_text or not field.decimals):
            raise ValueError("a field has no zeros to trim")
    return say


def _require_texts(inputs: tuple[Input, ...], answers: list[Say]) -> None:
    texts = {slot: item for slot, item in enumerate(inputs) if item.kind is Kind.TEXT}
    if len(texts) > MAX_TEXTS:
        raise ValueError(f"it has more than {MAX_TEXTS} texts")
    for item in texts.values():
        if item.pattern not in ("", EMAIL, NAME, QUOTED):
            patterns.parse(item.pattern)
    for say in answers:
        slots = [p.copies for p in say if isinstance(p, Field) and p.copies is not None]
        if len(texts.keys() & slots) != len(slots):
            raise ValueError("an answer copies something that is no text, or a text twice")


def _require_optional(inputs: tuple[Input, ...], arguments: tuple[Argument, ...]) -> None:
    slots = [argument.optional for argument in arguments]
    optional = {n for n, item in enumerate(inputs) if item.is_optional and item.default is not None}
    if set(slots) - {None} != optional or slots != sorted(slots, key=lambda n: n is not None):
        raise ValueError("its optional inputs are not its last arguments")


def _require_whole(item: Input) -> None:
    last = len(item.names) - 1
    fits = {
        Kind.DATE: item.length == 8 and len(item.names) == 12,
        Kind.DIGITS: item.range == (0, 10**item.length - 1) and item.length > 0,
        Kind.EXPRESSION: item.length == calculations.LENGTH and item.default is None,
        Kind.FLAG: item.length == 1,
        Kind.ROW: item.range == (0, last) and item.length == len(str(last)) and all(item.names),
    }
    if not fits[item.kind]:
        raise ValueError(f"`{item.name}` does not fit its type")


def _denominator(node: Expression) -> dict[str, str]:
    """As text, since it can be too large for other readers of JSON."""
    is_exact = isinstance(node.type, Number) and node.type.denominator
    return {"denominator": str(node.number.denominator)} if is_exact else {}


def _type(entry: dict[str, Any]) -> Number | Condition:
    if "settled" in entry:
        return Condition(entry["settled"])
    denominator = entry["denominator"] and int(entry["denominator"])
    return Number(float(entry["low"]), float(entry["high"]), denominator)

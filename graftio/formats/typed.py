"""The program in a delta of version 5: typed expressions, in no number format."""

from __future__ import annotations

from dataclasses import asdict
from fractions import Fraction
from typing import Any

from graftcore.expressions import Condition, Expression, Number, walk
from graftcore.programs import (
    Branch,
    Field,
    FixedAnswer,
    Formula,
    Kind,
    Likeness,
    Say,
    TypedInput,
    whole_inputs,
)
from graftio.formats import headers
from graftio.formats.container import Arrays, Manifest
from graftlang.analysis import Analysis


def encode(program: FixedAnswer | Formula) -> tuple[Manifest, Arrays]:
    """Expressions are listed once each, and name their arguments by place in the list."""
    if isinstance(program, FixedAnswer):
        more = {"more": program.more} if program.more else {}
        return _header(program) | {"say": [program.text], "let": [], "expressions": []} | more, {}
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

    definitions = [[name, places[node]] for name, node in program.definitions]
    manners: Manifest = (
        {"refusal": program.refusal, "marks": program.marks} if program.converses else {}
    )
    if program.branches:
        manners["branches"] = [
            {"when": places[b.when], "say": encoded(b.say), "blames": b.blames}
            for b in program.branches
        ]
    return _header(program) | manners | {
        "say": encoded(program.say),
        "let": definitions,
        "expressions": expressions,
    }, {}


def decode(manifest: Manifest, arrays: Arrays) -> FixedAnswer | Formula:
    header = headers.decode(manifest)
    header["language"], more = manifest.get("language", 0.2), tuple(manifest.get("more", ()))
    if "likeness" in manifest:
        header["likeness"] = likeness = Likeness(**headers.frozen(manifest["likeness"]))
        count, stand_ins = 1 + len(more), likeness.stand_ins
        if (
            len(likeness.examples) != count
            or stand_ins
            and (len(stand_ins) != count or max(stand_ins) >= count)
        ):
            raise ValueError("its answers and its examples differ in number")
    elif more or (header["inputs"] and not header["scope"].phrases):
        raise ValueError("it has no scope")
    if not header["inputs"]:
        return FixedAnswer(text="".join(manifest["say"]), more=more, **header)
    nodes: list[Expression] = []
    for entry in manifest["expressions"]:
        args, params = (nodes[place] for place in entry["args"]), map(Fraction, entry["params"])
        nodes.append(Expression(entry["op"], tuple(args), tuple(params), _type(entry["type"])))
    for item in whole_inputs(header["inputs"]).values():
        _require_whole(item)
    Analysis().verify(nodes, header["inputs"])  # the library trusts every range
    header["branches"] = tuple(
        Branch(nodes[entry["when"]], _say(entry["say"], nodes), tuple(entry["blames"]))
        for entry in manifest.get("branches", ())
    )
    if not all(isinstance(branch.when.type, Condition) for branch in header["branches"]):
        raise ValueError("an answer depends on something that is no condition")
    definitions = tuple((name, nodes[place]) for name, place in manifest["let"])
    header |= {
        key: headers.frozen(manifest[key]) for key in ("refusal", "marks") if key in manifest
    }
    return Formula(say=_say(manifest["say"], nodes), definitions=definitions, **header)


def _say(entries: list[Any], nodes: list[Expression]) -> Say:
    say = tuple(
        p if isinstance(p, str) else Field(**headers.frozen(p) | {"expr": nodes[p["expr"]]})
        for p in entries
    )
    for field in (part for part in say if isinstance(part, Field)):
        if not isinstance(kind := field.expr.type, Number):
            raise ValueError("a field is not a number")
        if field.words and not (
            kind.denominator == 1 and 0 <= kind.low <= kind.high < len(field.words)
        ):
            raise ValueError("a field has fewer words than values")
    return say


def _require_whole(item: TypedInput) -> None:
    last = len(item.names) - 1
    fits = {
        Kind.DATE: item.length == 8 and len(item.names) == 12,
        Kind.DIGITS: item.range == (0, 10**item.length - 1) and item.length > 0,
        Kind.FLAG: item.length == 1,
        Kind.ROW: item.range == (0, last) and item.length == len(str(last)) and all(item.names),
    }
    if not fits[item.kind]:
        raise ValueError(f"`{item.name}` does not fit its type")


def _header(program: FixedAnswer | Formula) -> Manifest:
    later: Manifest = {"likeness": asdict(program.likeness)} if program.likeness else {}
    return (
        headers.encode(program)
        | later
        | ({"language": program.language} if program.language > 0.2 else {})
    )


def _denominator(node: Expression) -> dict[str, str]:
    """As text, since it can be too large for other readers of JSON."""
    is_exact = isinstance(node.type, Number) and node.type.denominator
    return {"denominator": str(node.number.denominator)} if is_exact else {}


def _type(entry: dict[str, Any]) -> Number | Condition:
    if "settled" in entry:
        return Condition(entry["settled"])
    denominator = entry["denominator"] and int(entry["denominator"])
    return Number(float(entry["low"]), float(entry["high"]), denominator)

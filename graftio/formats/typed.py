"""The program in a delta of version 5: typed expressions, in no number format."""

from __future__ import annotations

from dataclasses import asdict
from fractions import Fraction
from typing import Any

from graftcore.expressions import Condition, Expression, Number, walk
from graftcore.programs import Field, FixedAnswer, Formula, Likeness
from graftio.formats import headers
from graftio.formats.container import Arrays, Manifest
from graftlang.analysis import Analysis


def encode(program: FixedAnswer | Formula) -> tuple[Manifest, Arrays]:
    """Expressions are listed once each, and name their arguments by place in the list."""
    if isinstance(program, FixedAnswer):
        more = {"more": program.more} if program.more else {}
        return _header(program) | {"say": [program.text], "let": [], "expressions": []} | more, {}
    roots = [*(node for _, node in program.definitions), *(f.expr for f in program.fields)]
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
    say = [p if isinstance(p, str) else vars(p) | {"expr": places[p.expr]} for p in program.say]
    definitions = [[name, places[node]] for name, node in program.definitions]
    manners = {"refusal": program.refusal, "marks": program.marks} if program.converses else {}
    return _header(program) | manners | {
        "say": say,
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
    Analysis().verify(nodes, header["inputs"])  # the library trusts every range
    say = [
        p if isinstance(p, str) else Field(**headers.frozen(p) | {"expr": nodes[p["expr"]]})
        for p in manifest["say"]
    ]
    if any(isinstance(part, Field) and isinstance(part.expr.type, Condition) for part in say):
        raise ValueError("a field is not a number")
    choices = {item.name: tuple(dict(item.choices)) for item in header["inputs"]}
    if any(isinstance(p, Field) and p.words not in ((), choices.get(p.name)) for p in say):
        raise ValueError("a field's words are not its input's choices")
    definitions = tuple((name, nodes[place]) for name, place in manifest["let"])
    header |= {
        key: headers.frozen(manifest[key]) for key in ("refusal", "marks") if key in manifest
    }
    return Formula(say=tuple(say), definitions=definitions, **header)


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

"""Expand the short forms of a source to instructions, each with its claim."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypedDict

from graftcore.contracts import RANGE_PROMISE, Claim
from graftcore.errors import GraftError
from graftcore.programs import Kind
from graftfront.inputs import listed
from graftfront.parser import names_in
from graftfront.published import is_described
from graftfront.source import Source
from graftlang.algebra import CONDITIONS, Expr

SPLIT = "generated prompts, in the interpreter"
_UNGATED = ("PINS", "ANCHOR", "FLAG", "SHIFT", "BITS", "BIND")
_OPS = {
    "ln": "LOG_PWL",
    "exp": "CURVE",
    "clamp": "CLAMP",
    "max": "CLAMP",
    "abs": "CLAMP",
    "round": "ROUND",
    "select": "SELECT",
} | dict.fromkeys(CONDITIONS, "SELECT")


class Listed(TypedDict):
    """An instruction as `graftc -E` prints it."""

    id: str
    op: str | list[str]
    at: dict[str, str]
    gate: str
    reads: list[str]
    writes: list[str]
    params: dict[str, object]
    contract: Claim


def expand(source: Source) -> list[Listed]:
    found = [*_scope(source), *_reading(source), *_arithmetic(source), _emit(source)]
    _require_agreement(source, found)
    return found


def _scope(source: Source) -> Iterator[Listed]:
    scope, params = source.scope, dict[str, object]()
    anchor, flag = "on at the header of every answer", "the current turn alone decides"
    if source.likeness:
        anchor = "each example sets the program off, and no `not` does"
        params["examples"] = sum(map(len, source.likeness.examples))
    elif scope.phrases:
        anchor = "on after a phrase of the scope, and nowhere else"
        flag = "on at an answer only if its own turn holds a phrase"
        params["phrases"] = list(scope.phrases)
        if scope.also:
            params["also"] = list(map(list, scope.also))
        if scope.unless:
            params["unless"] = list(scope.unless)
    claim = "tokens of different classes have different codes"
    yield _listed("pins", "PINS", "embedding", [], "codes", claim)
    yield _listed("anchor", "ANCHOR", "attn+mlp", ["codes"], "anchor", anchor, **params)
    yield _listed("flag", "FLAG", "attn", ["anchor"], "asked", flag)
    claim = "each token sees the codes of those before it"
    yield _listed("shift", "SHIFT", "attn", ["codes"], "window", claim)


def _reading(source: Source) -> Iterator[Listed]:
    if source.is_formula:
        claim = "the token after a value holds its digits, or its option"
        yield _listed("bits", "BITS", "mlp", ["window"], "number", claim)
        claim = "every input that is given is found"
        yield _listed("bind", "BIND", "attn+mlp", ["window", "number"], "reading", claim)
    if source.call and not source.inputs:
        claim = "holds whether the turn is a request"
        yield _listed("read", "GATED_Z", "attn+mlp", ["asked", "reading"], "request", claim)
    for item in source.inputs:
        name, choices = item.name, [choice for choice, _ in item.choices]
        params: dict[str, object] = {"choices": choices} if choices else {"range": list(item.range)}
        claim, reads = f"holds `{name}` as given, in its base unit", ["asked", "reading"]
        if item.kind is Kind.TEXT:
            claim, params = f"points at `{name}` in the turn", {"pattern": item.pattern}
        yield _listed(f"read_{name}", "GATED_Z", "attn+mlp", reads, name, claim, **params)


def _arithmetic(source: Source) -> Iterator[Listed]:
    used = set().union(*(source.behind(field.name) for field in source.fields))
    for name, text in source.formulas.items():
        if name in used:
            reads = names_in(text)
            ops = _ops(source.lets[name], {source.lets[n] for n in reads if n in source.lets})
            yield _listed(f"let_{name}", ops, "mlp", reads, name, f"equals {text}", formula=text)
    if names := list(dict.fromkeys(field.name for field in source.fields)):
        claim = "each field is within a unit of its last digit, or 0.01%"
        yield _listed("digits", "DIGITS", "mlp", names, "digits", claim)


def _emit(source: Source) -> Listed:
    reads = ["asked", "digits"] if source.fields else ["asked"]
    text = source.document.data.get("say") or "".join(map(str, source.say))
    text = source.call.name + source.template if source.call else text
    claim = "says the whole answer, then ends the turn"
    return _listed("emit", "EMIT", "attn+mlp", reads, "output", claim, token=text)


def _listed(
    name: str,
    op: str | list[str],
    site: str,
    reads: list[str],
    writes: str,
    claim: str,
    **params: object,
) -> Listed:
    contract: Claim = {"claim": claim, "split": SPLIT, "metric": "wrong cases", "bound": 0}
    if name.startswith("let_"):
        contract |= {"metric": "max error, as a share of the value's range", "bound": RANGE_PROMISE}
    return {
        "id": name,
        "op": op,
        "at": {"placement": "grow", "site": site},
        "gate": "always" if op in _UNGATED else "asked",
        "reads": reads,
        "writes": [writes],
        "params": params,
        "contract": contract,
    }


def _ops(expr: Expr, given: set[Expr]) -> list[str]:
    """The instructions that a formula is made of, innermost first."""
    names: dict[str, None] = {}
    seen = set(given)

    def visit(node: Expr) -> None:
        if node not in seen and node.op != "input":
            seen.add(node)
            for arg in node.args:
                visit(arg)
            if node.op == "sum":
                names["SUM_POOL" if len(node.args) > 1 else "AFFINE"] = None
            else:
                names[_OPS.get(node.op, "CURVE" if node.base else "PRODUCT")] = None

    visit(expr)
    return list(names) or ["AFFINE"]


def _require_agreement(source: Source, expansion: list[Listed]) -> None:
    """What `-E` prints compiles again; an edit to its instructions must not be lost silently."""
    data = source.document.data
    if not is_described(source.document) or "instructions" not in data:
        return

    def essence(entry: Listed) -> object:
        return (
            entry["id"],
            listed(entry["op"]),
            entry.get("at"),
            str(entry.get("params", {}).get("token")),
        )

    wanted = [essence(entry) for entry in expansion]
    for index, entry in enumerate(data["instructions"]):
        if essence(entry) not in wanted:
            raise GraftError(
                f"the instruction `{entry['id']}` is not one that this source's `say` expands to",
                source.document.at("instructions", index),
                "edit `inputs`, `let` and `say`, and remove `instructions`",
            )

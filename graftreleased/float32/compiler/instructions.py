"""Expand the short forms of a source to instructions, which every placement starts from."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from graftc.front.inputs import listed
from graftc.front.parser import names_in
from graftc.front.source import Source
from graftcore.errors import GraftError
from graftlang.algebra import CONDITIONS, Expr

Instruction = dict[str, Any]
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


def program_contract(source: Source) -> dict[str, Any]:
    return source.contract.to_json()


def expand(source: Source) -> list[Instruction]:
    found: list[Instruction] = []

    def add(
        name: str,
        op: str | list[str],
        site: str,
        reads: list[str],
        writes: str,
        claim: str,
        **params: Any,
    ) -> None:
        numeric = name.startswith("let_")
        metric = "max error, as a share of the value's range" if numeric else "wrong cases"
        found.append(
            {
                "id": name,
                "op": op,
                "at": {"placement": "grow", "site": site},
                "gate": "always" if op in _UNGATED else "asked",
                "reads": reads,
                "writes": [writes],
                "params": params,
                "contract": {
                    "claim": claim,
                    "split": SPLIT,
                    "metric": metric,
                    "bound": 0.001 if numeric else 0,
                },
            }
        )

    scope = {
        key: list(value)
        for key, value in asdict(source.scope).items()
        if key != "ignore_quoted" and value
    }
    add(
        "pins", "PINS", "embedding", [], "codes", "tokens of different classes have different codes"
    )
    add(
        "anchor",
        "ANCHOR",
        "attn+mlp",
        ["codes"],
        "anchor",
        "on after a phrase of the scope, and nowhere else",
        **scope,
    )
    add(
        "flag",
        "FLAG",
        "attn",
        ["anchor"],
        "asked",
        "on at an answer only if its own turn holds a phrase",
    )
    add(
        "shift",
        "SHIFT",
        "attn",
        ["codes"],
        "window",
        "each token sees the codes of those before it",
    )
    if source.inputs:
        add("bits", "BITS", "mlp", ["window"], "number", "a number's last digit holds its value")
        add(
            "bind",
            "BIND",
            "attn+mlp",
            ["window", "number"],
            "reading",
            "every input that is given is found",
        )
    for item in source.inputs:
        params = (
            {"choices": [c for c, _ in item.choices]}
            if item.choices
            else {"range": list(item.range)}
        )
        claim = f"holds `{item.name}` as given, in its base unit"
        add(
            f"read_{item.name}",
            "GATED_Z",
            "attn+mlp",
            ["asked", "reading"],
            item.name,
            claim,
            **params,
        )
    used = set().union(*(source.behind(field.name) for field in source.fields))
    for name, text in source.formulas.items():
        if name in used:
            ops = _ops(
                source.lets[name],
                {e for other, e in source.lets.items() if other in names_in(text)},
            )
            add(f"let_{name}", ops, "mlp", names_in(text), name, f"equals {text}", formula=text)
    if source.fields:
        names = list(dict.fromkeys(field.name for field in source.fields))
        add(
            "digits",
            "DIGITS",
            "mlp",
            names,
            "digits",
            "each field is within a unit of its last digit, or 0.01%",
        )
    reads = ["asked", "digits"] if source.fields else ["asked"]
    text = source.document.data.get("say") or "".join(map(str, source.say))
    add(
        "emit",
        "EMIT",
        "attn+mlp",
        reads,
        "output",
        "says the whole answer, then ends the turn",
        token=text,
    )
    _require_agreement(source, found)
    return found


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


def _require_agreement(source: Source, expansion: list[Instruction]) -> None:
    """What `-E` prints compiles again; an edit to its instructions must not be lost silently."""
    data = source.document.data
    if "say" not in data or "instructions" not in data:
        return

    def essence(entry: Instruction) -> object:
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

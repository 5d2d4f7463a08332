"""What `graftc` prints of its results."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graftcore.errors import printable
from graftcore.programs import InPlaceAnswer, InPlaceFormula, InPlaceProgram
from graftio.formats.delta import Delta
from graftio.formats.sections import CrossValidation
from graftlang import fixed_form

if TYPE_CHECKING:
    from graftc.grow.explanation import Explanation
    from graftrt.simulator import Outcome

Result = tuple[dict[str, Any], str]  # for machines, for people
_SHOWN = 8
_PROMPTS: dict[type, str] = {InPlaceAnswer: "fitted", InPlaceFormula: "unseen"}


def answered(outcome: Outcome, why: Explanation | None = None, hosts: str | None = None) -> Result:
    """`hosts` is the host's own answer, if there is one to ask."""
    lines = [hosts or "(off: the host model answers)" if outcome.answer is None else outcome.answer]
    for name, value in outcome.inputs.items():
        shown = f" = {value:.12g}" if isinstance(value, float) else f" = {value}" * bool(value)
        fault = f" ({outcome.faults[name]})" if name in outcome.faults else ""
        words = " and ".join(map(repr, why["read"].get(name, []))) if why else ""
        lines.append(f"  {name}{shown}{fault}" + f", from {words}" * bool(words))
    result = {"answer": outcome.answer, "inputs": outcome.inputs, "faults": outcome.faults}
    more: dict[str, Any] = {"program": outcome.program, "host": hosts, "why": why}
    lines += map(printable, _explained(why)) if why else ()
    return result | {key: value for key, value in more.items() if value}, "\n".join(lines)


def _explained(why: Explanation) -> Iterator[str]:
    yield (
        f"  `{why['program']}` answers, by {why['by']}"
        if why["program"]
        else "  no program answers"
    )
    yield from (f"  `{name}` lost: {reason}" for name, reason in why["lost"].items())
    for entry in why["likeness"]:
        lead, said = entry["score"] - entry["threshold"], entry["answer"]
        yield (
            f"  likeness {entry['score']:5.2f} ({lead:+.2f} on its threshold)  {entry['program']}"
            + (f" {textwrap.shorten(said, 40, placeholder='...')!r}" if said else "")
            + f", from {', '.join(entry['words'])}" * bool(entry["words"])
        )


def _validated(figures: CrossValidation) -> Iterator[str]:
    answers, strays = figures["answers"], figures["strays"]
    tried = sorted((a for a in answers if a["tried"]), key=lambda a: a["found"] / a["tried"])
    found, total = (sum(answer[key] for answer in tried) for key in ("found", "tried"))
    yield (
        "  by cross-validation, "
        + (f"{found} of {total} left-out examples find their answer, and " if total else "")
        + f"{strays['fired'] / strays['tried']:.1%} of {strays['tried']} stray requests fire"
    )
    for answer in tried[:_SHOWN] if len(answers) > 1 else ():
        yield f"    {answer['found']} of {answer['tried']} find the answer to {answer['example']!r}"
    if tried[_SHOWN:]:
        yield f"    and {len(tried) - _SHOWN} answers that do no worse; --json lists them"
    if alone := len(answers) - len(tried):
        yield f"    {alone} of {len(answers)} answers have too few examples to be tried"
    for entry in figures["confused"][:_SHOWN]:
        ours, theirs = (f" (line {n})" * bool(n) for n in (entry["line"], entry["with_line"]))
        yield f"    {entry['question']!r}{ours} is mistaken for {entry['with']!r}{theirs}"


def compiled(delta: Delta, output: Path) -> Result:
    program, figures = delta.program, delta.measured["program"]
    lines = [
        f"{output}: {program.name} for {delta.measured['model']}, sha256 {delta.sha256[:12]}",
        f"  {delta.contract.metric}: {figures['measured']:g} in {figures['cases']} "
        f"{_PROMPTS.get(type(program), 'interpreted')} prompts "
        f"({'holds' if figures['pass'] else 'MISSES its bound'})",
    ]
    for name, bound in figures.get("error_bounds", {}).items():
        error = f"at most {bound['absolute']:g} + {bound['relative']:g} of the value"
        lines.append(
            f"  {name}: " + (f"error before rounding {error}" if any(bound.values()) else "exact")
        )
    if "likeness" in delta.measured:
        lines += map(printable, _validated(delta.measured["likeness"]))
    if isinstance(program, InPlaceProgram):
        lines += _in_place(program, delta.measured["max_kl"])
    names = {"output": str(output), "name": program.name, "sha256": delta.sha256}
    sections = {"target": delta.target, "contracts": delta.contracts, "measured": delta.measured}
    return names | sections, "\n".join(lines)


def _in_place(program: InPlaceProgram, max_kl: float) -> list[str]:
    asked, notes = "a question, exactly as written,", []
    if isinstance(program, InPlaceFormula):
        form = fixed_form.request(program.scope.phrases[0], ((i, "N") for i in program.inputs))
        asked, notes = "a request of this form", [f"    {printable(x)}" for x in form.split("\n")]
        notes.append("  a later turn may fail to quote the request or the answer")
    return [
        f"  in place: {program.surgery.resources['replaced_mlp_neurons']} neurons, "
        f"{sum(site.values.size for site in program.surgery.sites):,} weights; "
        f"max KL {max_kl:g} on the calibration text",
        f"  it answers only if {asked} is the whole first turn "
        "and there is no system prompt of the user's",
        *notes,
    ]

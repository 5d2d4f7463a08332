"""What `graftc` prints of its results."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graftcore.errors import printable
from graftcore.programs import Formula, InPlaceAnswer, InPlaceFormula, InPlaceProgram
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
    more: dict[str, Any] = {
        "program": outcome.program,
        "call": outcome.call,
        "host": hosts,
        "why": why,
    }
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
        said, proviso = entry["answer"], "" if entry["keys_fit"] else " with other key words"
        yield (
            f"  likeness {entry['score']:5.2f} (hedged from {entry['threshold']:.2f}, stated from "
            f"{entry['stated_from']:.2f}{proviso})  {entry['program']}"
            + (f" {textwrap.shorten(said, 40, placeholder='...')!r}" if said else "")
            + f", from {', '.join(entry['words'])}" * bool(entry["words"])
        )


def _validated(figures: CrossValidation) -> Iterator[str]:
    def row(text: str, line: int) -> str:
        return f"{text!r}" + f" (line {line})" * bool(line)

    def shares(counts: Mapping[str, Any], **names: str) -> str:
        total = sum(counts.values())
        return ", ".join(f"{counts[key] / total:.0%} {name}" for key, name in names.items())

    answers, strays = figures["answers"], figures["strays"]
    wordings, near = (dict[str, Any](own) for own in (figures["wordings"], figures["near_misses"]))
    if count := sum(wordings.values()):
        said = shares(
            wordings,
            stated="stated",
            hedged="hedged",
            stated_wrong="STATED WRONG",
            hedged_wrong="hedged wrong",
            missed="missed",
        )
        yield f"  new wordings: {said} (from {count} examples, left out in turn)"
    else:
        yield "  new wordings: no estimate, since each answer has only one question"
    if count := sum(near.values()):
        said = shares(near, stated="stated", hedged="hedged")
        yield f"  near misses: {said} (from {count} examples, each with its answer left out)"
    share = strays["fired"] / strays["tried"]
    yield f"  other topics: {share:.1%} answered (from {strays['tried']} stray requests)"
    weak = [a for a in answers if 2 * a["found"] <= a["tried"]]
    weak.sort(key=lambda a: a["found"] / a["tried"] if a["tried"] else 1)
    if weak:
        yield f"  {len(weak)} of {len(answers)} answers need more examples:"
    for answer in weak[:_SHOWN]:
        state = f"{answer['found']} of {answer['tried']} found" if answer["tried"] else "only one"
        yield f"    {row(answer['example'], answer['line'])}: {state}"
    yield from [f"    and {len(weak) - _SHOWN} more; --json lists them"] * (len(weak) > _SHOWN)
    for entry in figures["confused"][:_SHOWN]:
        ours, theirs = row(entry["question"], entry["line"]), row(entry["with"], entry["with_line"])
        yield f"  {ours} is mistaken for {theirs}"


def compiled(delta: Delta, output: Path) -> Result:
    program, figures = delta.program, delta.measured["program"]
    lines = [f"{output}: {program.name} for {delta.measured['model']}, sha256 {delta.sha256[:12]}"]
    verdict = "holds" if figures["pass"] else "MISSES its bound"
    if "likeness" in delta.measured:
        lines += map(printable, _validated(delta.measured["likeness"]))
    if program.likeness and not isinstance(program, Formula):
        right = figures["cases"] - figures["measured"]
        lines.append(f"  listed questions: {right:g} of a sample of {figures['cases']} are right")
    else:
        kind = _PROMPTS.get(type(program), "interpreted")
        measured = f"{figures['measured']:g} in {figures['cases']} {kind} prompts"
        lines.append(f"  {delta.contract.metric}: {measured} ({verdict})")
    for name, bound in figures.get("error_bounds", {}).items():
        error = f"at most {bound['absolute']:g} + {bound['relative']:g} of the value"
        lines.append(
            f"  {name}: " + (f"error before rounding {error}" if any(bound.values()) else "exact")
        )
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

"""What `graftc` prints of its results."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from graftcore.errors import printable
from graftcore.programs import InPlaceAnswer, InPlaceFormula, InPlaceProgram
from graftio.formats.delta import Delta
from graftlang import fixed_form

if TYPE_CHECKING:
    from graftc.grow.simulator import Outcome

Result = tuple[dict[str, Any], str]  # for machines, for people
_PROMPTS: dict[type, str] = {InPlaceAnswer: "fitted", InPlaceFormula: "unseen"}


def answered(outcome: Outcome) -> Result:
    lines = ["(off: the host model answers)" if outcome.answer is None else outcome.answer]
    for name, value in outcome.inputs.items():
        shown = f" = {value:.12g}" if isinstance(value, float) else f" = {value}" * bool(value)
        fault = f" ({outcome.faults[name]})" if name in outcome.faults else ""
        lines.append(f"  {name}{shown}{fault}")
    result = {"answer": outcome.answer, "inputs": outcome.inputs, "faults": outcome.faults}
    return result, "\n".join(lines)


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
        notes.append("  it disturbs later turns, so start a new conversation after its answer")
    return [
        f"  in place: {program.surgery.resources['replaced_mlp_neurons']} neurons, "
        f"{sum(site.values.size for site in program.surgery.sites):,} weights; "
        f"max KL {max_kl:g} on the calibration text",
        f"  it answers only if {asked} is the whole first turn "
        "and there is no system prompt of the user's",
        *notes,
    ]

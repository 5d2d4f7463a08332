"""Run all programs' arithmetic in one set of registers, with common neurons kept once."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count

from graftcore.linear import Linear, channel, channels
from graftcore.opcodes import VETO, Circuit
from graftio.formats.lowered import Lowered, Step, value_channel
from graftreleased.float32.library.slots import SILENCE, Slots

# What a register may hold before it disturbs the norm, and a veto before it overflows a gate.
MAX_VALUE, MAX_VETO = 2.0**76, 2.0**44


def add_arithmetic(
    circuit: Circuit, slots: Slots, imprecise: Linear, programs: Sequence[Lowered]
) -> dict[str, str]:
    """Add a bank for each stage. Returns the channel that each program's register became."""
    depth = max((step.stage for program in programs for step in program.steps), default=0)
    names: dict[str, str] = {}
    for stage in (*range(1, depth + 1), -2, -1):
        steps = [(p.name, step) for p in programs for step in p.steps if step.stage == stage]
        names |= _assign_registers(steps, stage)
        owners: dict[tuple[Linear, Linear, str, float], list[str]] = {}
        for name, step in steps:
            for gate, up, weight in step.neurons:
                key = gate.renamed(names), up.renamed(names), names[step.register], weight
                owners.setdefault(key, []).append(name)
        # The range check runs beside the first stage, unless a wild input could overflow it.
        guarded = stage != 1 or any(_may_overflow(program, slots) for program in programs)
        halt = SILENCE * (slots.halt + imprecise * (stage == -1)) + VETO * guarded * slots.wild
        bank = circuit.bank(
            f"arithmetic {stage}" if stage > 0 else f"digits {stage + 3}", analog=True
        )
        for (gate, up, register, weight), users in owners.items():
            bank.kink(
                gate - halt - slots.unless_on(users), channel(register) * weight, up, tuple(users)
            )
        bank.rounds = tuple(sorted({names[step.register] for _, step in steps if step.whole}))
    return names


def precision_test(circuit: Circuit) -> Linear:
    """1 unless the engine keeps every bit of a float32, as the arithmetic needs."""
    probe, kept, imprecise = channels("precision", 3)
    circuit.bank("precision probe", analog=True, late=True).when([], probe * (1 + 2.0**-23))
    circuit.bank("precision lost", analog=True, late=True).kink(2.0**23 * (probe - 1), kept)
    bank = circuit.bank("precision test", analog=True, late=True)
    bank.kink(1 - kept, imprecise)
    bank.kink(kept - 1, imprecise)
    bank.kink(kept - 2, -imprecise)
    return imprecise


def _assign_registers(steps: list[tuple[str, Step]], stage: int) -> dict[str, str]:
    """Only one program runs at a time, so registers of different programs share a channel.

    Vetoes share only with vetoes: another program's negative number would switch a neuron on.
    """
    users: dict[tuple[str, str], set[str]] = {}
    for name, step in steps:
        kind = "whole" if step.whole else "veto" if step.kind in ("compare", "not") else "register"
        users.setdefault((step.register, kind), set()).add(name)
    taken: dict[str, set[str]] = {}
    names = {}
    for (register, kind), needed_by in sorted(users.items(), key=lambda item: -len(item[1])):
        candidates = (f"{kind} {stage}:{index}" for index in count())
        names[register] = next(c for c in candidates if not taken.get(c, set()) & needed_by)
        taken.setdefault(names[register], set()).update(needed_by)
    return names


def _may_overflow(program: Lowered, slots: Slots) -> bool:
    largest = {value_channel(slot): slots.largest(item) for slot, item in enumerate(program.inputs)}

    def size(form: Linear) -> float:
        return sum(abs(w) * largest.get(name, 1) for name, w in form.terms.items() if abs(w) < VETO)

    for step in program.steps:
        if step.stage == 1:
            most = sum(size(gate) * size(up) * abs(weight) for gate, up, weight in step.neurons)
            if most > (MAX_VETO if step.kind == "compare" else MAX_VALUE):
                return True
    return False

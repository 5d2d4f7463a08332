"""The program in a delta of version 1: a formula that is already lowered to float32 neurons."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graftcore.linear import TRUE, ZERO, Linear
from graftcore.programs import GrowProgram
from graftio.formats import headers
from graftio.formats.container import Arrays, Manifest

_GATE, _UP, _DOWN = range(3)


def value_channel(slot: int) -> str:
    return f"input:{slot}"


def choice_channel(slot: int, index: int) -> str:
    return f"choice:{slot}:{index}"


@dataclass(frozen=True)
class Step:
    """Neurons `(gate, up, weight)` whose sum is one register.

    Registers are named after their content, so programs that need the same one share it.
    Stages count from 1; negative ones count back from the last stage of the whole link.
    """

    register: str
    stage: int
    kind: str
    neurons: tuple[tuple[Linear, Linear, float], ...]
    bound: float  # the register's largest size while the inputs are in range
    whole: bool = False  # the sum is rounded to a whole number


@dataclass(frozen=True)
class Piece:
    """Part of an answer: `text`, or the digit in a register, said if `shown` is 1."""

    text: str = ""
    digit: Linear = ZERO
    shown: Linear = TRUE


@dataclass(frozen=True)
class Lowered(GrowProgram):
    answer: tuple[Piece, ...]
    steps: tuple[Step, ...] = ()

    @property
    def longest(self) -> str:
        return "".join(piece.text or "9" for piece in self.answer)


def encode(program: Lowered) -> tuple[Manifest, Arrays]:
    """Neurons become rows of (neuron, part, channel) with a weight each."""
    neurons = [neuron for step in program.steps for neuron in step.neurons]
    names = sorted({name for gate, up, _ in neurons for name in (*gate.terms, *up.terms)})
    numbers = {name: number for number, name in enumerate(names)}
    entries = []
    for row, (gate, up, weight) in enumerate(neurons):
        for part, form in ((_GATE, gate), (_UP, up)):
            entries += [(row, part, numbers[name], w) for name, w in sorted(form.terms.items())]
        entries.append((row, _DOWN, 0, weight))
    table = np.array(entries, dtype=np.float64).reshape(-1, 4)
    manifest = headers.encode(program) | {
        "answer": [
            {"text": p.text, "digit": p.digit.terms, "shown": p.shown.terms} for p in program.answer
        ],
        "channels": names,
        "steps": [vars(step) | {"neurons": len(step.neurons)} for step in program.steps],
    }
    return manifest, {"sites": table[:, :3].astype("<i4"), "weights": table[:, 3].astype("<f4")}


def decode(manifest: Manifest, arrays: Arrays) -> Lowered:
    if not np.isfinite(arrays["weights"]).all():
        raise ValueError("a weight is not finite")
    count = sum(step["neurons"] for step in manifest["steps"])
    if count > len(arrays["weights"]):
        raise ValueError("it has fewer weights than neurons")
    parts: list[list[dict[str, float]]] = [[{}, {}, {}] for _ in range(count)]
    for (row, part, name), weight in zip(
        arrays["sites"].tolist(), arrays["weights"].tolist(), strict=True
    ):
        parts[row][part]["" if part == _DOWN else manifest["channels"][name]] = weight
    neurons = iter([(Linear(gate), Linear(up), down[""]) for gate, up, down in parts])
    steps = [
        Step(**step | {"neurons": tuple(next(neurons) for _ in range(step["neurons"]))})
        for step in manifest["steps"]
    ]
    answer = (Piece(p["text"], Linear(p["digit"]), Linear(p["shown"])) for p in manifest["answer"])
    return Lowered(answer=tuple(answer), steps=tuple(steps), **headers.decode(manifest))

"""The passes of the `grow` placement: from a checked source to neurons, and on to a circuit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from graftc.front.source import Source
from graftc.grow.expanded import instructions
from graftcore import verifier
from graftcore.opcodes import Circuit
from graftcore.programs import Program
from graftreleased.float32.compiler.build import Build, build
from graftreleased.float32.compiler.instructions import expand

if TYPE_CHECKING:  # lowering must not wait for what these import
    from graftio.models.vocabulary import Vocabulary
    from graftreleased.float32.compiler.simulate import Simulator

_FOLDED = "let"  # a sum is part of the neurons that read it, and has none of its own


def lower(source: Source) -> Build:
    """Needs no model."""
    built = build(source)
    expand(source)  # refuses instructions that disagree with the rest of the source
    verifier.require("lower", _register_faults(built))
    return built


def assemble(built: Build, vocabulary: Vocabulary) -> Simulator:
    """The program with the library round it, ready to interpret."""
    from graftreleased.float32.compiler.driver import simulator_for

    simulator = simulator_for(built, vocabulary)
    verifier.require("assemble", _instruction_faults(built, simulator.circuit))
    return simulator


def measure(built: Build, simulator: Simulator) -> tuple[Program, dict[str, Any], dict[str, Any]]:
    """The program, its contracts, and their figures in the interpreter."""
    from graftreleased.float32.compiler.driver import measured_program

    return measured_program(built, simulator)


def _register_faults(built: Build) -> Iterator[str]:
    from graftreleased.float32.linker.rules import check_program

    problems = check_program(built.source.document.file, built.program)
    yield from (problem.message for problem in problems if "[rule 2" in problem.message)


def _instruction_faults(built: Build, circuit: Circuit) -> Iterator[str]:
    """The instructions that `-E` prints are those that the circuit has."""
    printed = {entry["id"].partition("_")[0] for entry in instructions(built)}
    present = {circuit.instructions[name] for name in circuit.channels}
    yield from (f"`{name}` is built, and not printed" for name in present - printed - {_FOLDED})
    yield from (f"`{name}` is printed, and not built" for name in printed - present - {_FOLDED})

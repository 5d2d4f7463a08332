"""The verifier catches each kind of fault that it is there for."""

from dataclasses import replace

import pytest
from helpers import source
from tiny import SOURCES, source_path

from graftc.grow import expanded, listing, passes
from graftcore.channels import FLAG, ChannelType
from graftcore.expressions import Number
from graftcore.interpreter import Interpreter
from graftcore.linear import channel
from graftcore.opcodes import At, Circuit
from graftcore.programs import FixedAnswer, Formula
from graftcore.verifier import VerifierError, circuit_faults
from graftfront.loader import Loader
from graftlang.analysis import type_faults

ARITHMETIC = ("carry", "table", "product", "choose", "logic")


def doubling():
    circuit = Circuit(8)
    circuit.declare("x", ChannelType(0, 2), "test")
    twice = circuit.declare("twice", ChannelType(0, 3), "test")
    circuit.bank("double").kink(circuit.table("x", [0, 1, 2]), 2 * twice)
    return circuit


def fetch_a_real(circuit):
    circuit.ops[0].analog = True
    circuit.types["twice"] = ChannelType(0, 3, is_whole=False)
    circuit.declare("before:0", FLAG, "test")
    circuit.fetch("before", At(1), channel("x"), [channel("twice")])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda c: c.ops[0].kink(channel("xx"), channel("twice")), "`xx` is not declared"),
        (lambda c: c.table("x", [0, 0.5]), "the table `x` is not whole 0..2"),
        (lambda c: c.bank("late").when([], channel("x")), "which `double` has already read"),
        (lambda c: c.declare("twice", ChannelType(0, 3, False), "test"), "is not analog"),
        (fetch_a_real, "through a 16-bit cache"),
    ],
)
def test_a_malformed_circuit(spoil, message):
    circuit = doubling()
    assert not list(circuit_faults(circuit))
    spoil(circuit)
    (fault,) = circuit_faults(circuit)
    assert message in fault


def test_a_channel_that_leaves_its_range():
    interpreter = Interpreter(doubling())
    assert interpreter.run([0, 1])["twice"].tolist() == [0, 2]
    with pytest.raises(VerifierError, match=r"`twice` is whole 0\.\.3, and holds 0 to 4"):
        interpreter.run([0, 2])


def test_a_source_is_a_typed_program():
    hello = Loader().read(SOURCES / "hello.graft").program
    assert isinstance(hello, FixedAnswer) and hello.text == "Hello from a graft."
    body = "inputs: {x: {range: [1, 5]}}\nlet: {y: round(3 * x)}\nsay: '{y}'"
    program = Loader().parse(source(body), "sample.graft").program
    assert isinstance(program, Formula) and program.fields[0].expr.type == Number(3, 15, 1)
    narrowed = replace(program.fields[0].expr, type=Number(3, 14, 1))
    (fault,) = type_faults(replace(program, definitions=(("y", narrowed),)))
    assert "marked a whole number from 3 to 14" in fault


@pytest.mark.parametrize("name", ["hello", "fib4", "meld"])
def test_the_instructions_that_are_printed_are_those_built(host, name):
    built = passes.lower(Loader().read(source_path(name)))
    printed = expanded.instructions(built)
    opcodes = listing.opcodes(passes.assemble(built, host.checkpoint.vocabulary).circuit)
    owners = {owner for opcode in opcodes for owner in opcode["instructions"]}
    assert owners == {entry["id"].partition("_")[0] for entry in printed}
    said = [entry["params"]["built"] for entry in printed if "built" in entry["params"]]
    arithmetic = [o for o in opcodes if o["name"].rpartition(" ")[0] in ARITHMETIC]
    counts = [sum(opcode["neurons"] for opcode in arithmetic)] * (name != "hello")
    assert [int(text.split()[0]) for text in said] == pytest.approx(counts, rel=0.02)

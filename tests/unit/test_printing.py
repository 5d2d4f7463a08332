"""Fields that are trimmed, long, or only an input as it was read."""

from dataclasses import replace
from fractions import Fraction

import pytest
from test_arithmetic import MONEY, parsed, run

from graftcore.programs import MARKS
from graftrt.arithmetic.machine import Machine
from graftrt.arithmetic.operands import Operand
from graftrt.arithmetic.printing import spell_input
from graftrt.gathering.slots import slots_for
from graftrt.wiring import Wiring


def trimmed(program):
    (field,) = program.fields
    return replace(program, say=(replace(field, trims=True),))


def said(program, *points):
    return run(program, [tuple(map(Fraction, point.split())) for point in points])[0]


def test_zeros_at_the_end_are_trimmed_and_then_the_point():
    program = trimmed(parsed("a + b", MONEY, ",.4f").program)
    points = "1000 0", "1.5 1", "0 -0.0102", "0 -0.00004", "9.99996 0"
    assert said(program, *points) == ["1,000", "2.5", "-0.0102", "0", "10"]


def test_an_exact_field_may_be_long():
    program = parsed("a * b", MONEY, ".0f").program
    assert said(program, "999999999 -987654321") == [str(999999999 * -987654321)]


@pytest.mark.parametrize(
    ("inputs", "formula", "spec", "applies"),
    [
        ("{range: [-999999999999, 999999999999]}", "a", ".6f", True),
        ("{range: [0, 99], type: integer}", "a", ".0f", True),
        ("{range: [0, 99]}", "a", ".2f", False),
        ("{range: [0, 99]}", "2 * a", ".6f", False),
        ("{range: [0, 99], units: {kg: 1, lb: 0.45}}", "a", ".6f", False),
    ],
)
def test_an_input_as_it_was_read_takes_one_layer(inputs, formula, spec, applies):
    program = trimmed(parsed(formula, f"inputs: {{a: {inputs}}}", spec).program)
    machine = Machine(wiring := Wiring(context=0))
    operand = Operand(machine, slots_for(wiring, [program])[0], program.name)
    assert bool(spell_input(machine, operand, program.fields[0], MARKS)) == applies
    assert not any(name in wiring.registers for bank in machine.banks for name in bank.reads)
    assert machine.size < 20

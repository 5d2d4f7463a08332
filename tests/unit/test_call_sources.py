"""Texts and calls above the circuit: in a source, in a delta, and as the certifier scores them."""

import json

import pytest
from helpers import source

from graftcert.scoring.contracts import fields_in, score
from graftcert.scoring.prompts import Case, cases_for
from graftcore.errors import GraftError
from graftcore.programs import Formula, template
from graftfront.loader import Loader
from graftfront.recipes import recipe_of
from graftio.formats.delta import Delta, parse_delta
from graftlang.trials import Reply, failures

ORDER = """summary: Order a pizza.
locale: de
inputs:
  note: {type: text, optional: true}
  size: {choices: {'12" large': [large], small: [small]}}
  slices: {choices: {"4": [quarters], "8": [eighths]}}
  tip: {range: [0, 20]}
  day: {type: date}
  card: {type: digits, length: 2}
  vegan: {type: flag}
call: order_pizza"""
GIVEN = {"size": '12" large', "slices": "8", "tip": 2.5, "day": "2027-03-01", "card": "07"}
GIVEN |= {"vegan": "yes"}
ARGUMENTS = GIVEN | {"slices": 8, "vegan": True}
NOTE = "inputs: {note: {type: text}}\n"
X = "inputs: {x: {range: [0, 9], optional: true}}\n"


def parse(body, **options):
    return Loader().parse(source(body, version=0.3, **options), "x.graft")


def delta_of(body):
    parsed = parse(body)
    contracts = parsed.meaning | {"program": parsed.contract.to_json(), "instructions": []}
    target = {"weights_sha256": "0" * 64, "arch_class": "any"}
    measured = {"model": "none", "program": {}, "instructions": {}}
    return Delta(parsed.program, target, recipe_of(parsed), contracts, measured)


def test_arguments_are_json_in_any_locale_and_the_optional_one_is_last():
    program = parse(ORDER).program
    assert template(program.say) == (
        '{{"size": "{size:s}", "slices": {slices:s}, "tip": {tip:.6g}, '
        '"day": "{day:%Y}-{day:%m}-{day:%d}", "card": "{card[0]:.0f}{card[1]:.0f}", '
        '"vegan": {vegan:s}, "note": "{note:j}"}}'
    )
    assert program.fields[0].words == ('12\\" large', "small")
    assert [argument.optional for argument in program.call.arguments] == [None] * 6 + [0]
    assert (program.marks, program.spoken_marks) == ((".", ","), (",", "."))
    assert program.call.question == "Shall I order a pizza?"


@pytest.mark.parametrize("body", [ORDER, "call: ping", NOTE + "say: 'Noted: {note}'"])
def test_a_delta_keeps_the_program(body):
    delta = delta_of(body)
    program = parse_delta(delta.to_bytes(), "x.gdelta").program
    assert isinstance(program, Formula) and program == delta.program


@pytest.mark.parametrize(
    ("say", "spec"),
    [('{{"a": "\\" {note}"}}', "j"), ('He said "{note}"', "s"), ('{{"a": {note}}}', "s")],
)
def test_a_text_is_escaped_only_in_a_string_of_json(say, spec):
    assert [field.spec for field in parse(f"{NOTE}say: '{say}'").program.fields] == [spec]


def test_g_drops_the_zeros_at_the_end():
    delta = delta_of("inputs: {x: {range: [0, 9999]}}\nsay: '{x:,g} {x:.1g}'")
    expected = [score(delta, Case([], {"x": x}), "").expected for x in (1200, 0.25, 9.96)]
    assert expected == ["1,200 1200", "0.25 0.3", "9.96 10"]
    assert parse("let: {x: 5 / 2}\nsay: '{x:g}'").program.text == "2.5"


@pytest.mark.parametrize(
    ("body", "place", "message"),
    [
        ("call: ping\nsay: Pong.", "4:1", "takes the place of `say`"),
        ("call: get weather", "4:7", "not a valid name"),
        ("call: ping\noverrides: true", "5:1", "takes a fixed answer"),
        (NOTE + "let: {n: note + 1}\nsay: '{n}'", "5:10", "copied, and not computed with"),
        (NOTE + "say: '{note} {inputs}'", "5:7", "only once"),
        (NOTE + "call: {name: f, arguments: {a: note, b: note}}", "5:41", "only once"),
        (NOTE + "say: '{note:.2f}'", "5:7", "takes no format"),
        ("inputs: {a: {type: text, pattern: emial}}\ncall: f", "4:35", "no pattern `emial`"),
        ("inputs: {a: {type: text, labels: ['{} to']}}\ncall: f", "4:26", "not a label of a text"),
        ("inputs: {a: {type: text, default: 007}}\ncall: f", "4:35", "put quotes round it"),
        ("inputs: {a: &t {type: text}, b: *t, c: *t, d: *t}\ncall: f", "4:44", "at most 3 texts"),
        (X + "say: '{x:g}'", "4:29", "only an argument of a `call`"),
        (X + "let: {y: x + 1}\ncall: f", "5:10", "may have no value for `y`"),
        (X + "call: {name: f, arguments: {}}", "4:29", "and no argument"),
        (X + "call: {name: f, arguments: {a: '{x:,.2f}'}}", "5:32", "JSON has no number"),
        (X + "call: {name: f, arguments: {a: x + 1}}", "5:32", "cannot be an argument"),
        (X + "call: f\ntests: [{ask: Hi, call: {y: 1}}]", "6:26", "no argument `y`"),
        ("say: Hi\ntests: [{ask: Hi, confirm: true}]", "5:19", "makes no call"),
    ],
)
def test_a_fault_has_its_place(body, place, message):
    with pytest.raises(GraftError) as caught:
        parse(body)
    assert f"x.graft:{place}:" in str(caught.value) and message in str(caught.value)


@pytest.mark.parametrize(
    ("step", "reply", "passes"),
    [
        ("call: {x: 2.50}", Reply("", call={"name": "f", "arguments": {"x": 2.5}}), True),
        ("call: {x: 2}", Reply("", call={"name": "f", "arguments": {"x": 2.5}}), False),
        ("call: {}", Reply("", call={"name": "f", "arguments": {"x": 2.5}}), False),
        ("call: {}", Reply("", call={"name": "g", "arguments": {}}), False),
        ("confirm: true", Reply("Shall I run f?"), True),
        ("confirm: true", Reply(None), False),
        ("missing: x", Reply("What is the x?"), True),
        ("missing: x", Reply('{"x": 1}', call={"name": "f", "arguments": {"x": 1}}), False),
    ],
)
def test_what_a_test_of_a_call_accepts(step, reply, passes):
    parsed = parse(f"{X}call: f\ntests: [{{ask: Hi, {step}}}]")
    assert any(failures(parsed.program, parsed.tests, lambda *_: reply)) != passes


@pytest.mark.parametrize(
    "form",
    [
        '{"name": "order_pizza", "arguments": @}',
        '</think>\n<tool_call>\n{"name": "order_pizza", "arguments": @}\n</tool_call>',
        '[{"name": "order_pizza", "arguments": @, "id": "call00001"}]',
        "[TOOL_CALLS]order_pizza[ARGS]@",
    ],
)
def test_a_call_is_scored_by_its_parsed_arguments(form):
    delta, note = delta_of(ORDER), {"note": 'a "b" \\ }'}

    def is_right(given, arguments, form=form):
        return score(delta, Case([], given), form.replace("@", json.dumps(arguments))).right

    assert is_right(GIVEN, ARGUMENTS) and is_right(GIVEN | note, note | ARGUMENTS)
    for wrong in (note, {"tip": 2.51}, {"tip": "2.5"}, {"vegan": 1}, {"card": 7}):
        assert not is_right(GIVEN, ARGUMENTS | wrong)
    assert not is_right(GIVEN, ARGUMENTS, form.replace("order_pizza", "order_pizzas"))
    assert fields_in(delta, form.replace("@", json.dumps(ARGUMENTS))) == [8, 2.5]


def test_a_prompt_for_a_call_is_a_plain_request():
    cases = cases_for(parse(ORDER).program, 20)
    for case in cases:
        phrase, *lines = case.chat[-1]["content"].split("\n")
        assert phrase == "sample" and len(lines) <= len(case.inputs)
        assert "note" not in case.inputs or f'note: "{case.inputs["note"]}"' in lines
    assert {"note" in case.inputs for case in cases} == {True, False}

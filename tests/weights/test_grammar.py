"""The grammar's rules as neurons, against the same rules in plain Python."""

import pytest
from helpers import chat, source
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import save_model

from graftfront.loader import Loader
from graftio.models.host import Host
from graftrt.grammar.heads import REACH
from graftrt.grammar.matching import matcher, words_in
from graftrt.grammar.syntax import grammar, names_in, parse_rules, phrases_with, word_lists
from graftrt.simulator import Simulator

BODY = """inputs:
  weight: {units: {kg: 1, lb: 0.45359237, oz: 0.028349523}, range: [1, 300]}
  height: {units: {m: 1, cm: 0.01}, range: [1, 2.5]}
  systolic: {range: [40, 300]}
  price: {range: [1, 5000000], default: 1}
  fever: {type: flag}
  sex: {choices: {female: [female], male: [male]}}
  due: {type: date}
say: "{inputs}"
"""
COMMON = [
    *"0 1 5 10 70 150 2026 . , - / ' \" ( ) : $ % | k m .5 ,000 ?".split(),
    *(f" {w}" for w in "1 5 70 weight height BP price fever male due kg lb ft in cm zebra".split()),
    *(" ", "\n", " Hippopotamus", " May"),
]
KNOWN = [f" {text}" for own in word_lists() for text in own.phrases if text[0].isalnum()]
TEXTS = st.lists(st.sampled_from(COMMON) | st.sampled_from(KNOWN), min_size=3, max_size=14)


@pytest.fixture(scope="module", params=[pytest.param("real", marks=pytest.mark.real), "llama3"])
def simulator(request, tmp_path_factory):
    if request.param == "real":
        host = request.getfixturevalue("worldly")
    else:
        host = Host.find(save_model(tmp_path_factory.mktemp("base"), style=request.param))
    program = Loader().parse(source(BODY, version=0.3), "sample.graft").program
    return Simulator(program, host.checkpoint.vocabulary)


@settings(max_examples=25)
@given(TEXTS)
@pytest.mark.slow
def test_the_circuit_marks_the_words_that_the_rules_do(simulator, scraps):
    reader, vocabulary = simulator.assembly.reader, simulator.vocabulary
    text = vocabulary.encode("".join(scraps))[: REACH - 12]
    tokens = vocabulary.prompt(chat(vocabulary.decode(text), system="Hi."))
    state, marks = simulator.interpreter.run(tokens), reader.marks

    def value(form, word):
        return sum(state[name][word.after] * size for name, size in form.terms.items())

    def supplied(name, word):
        if name in marks.supplied:
            return bool(value(marks(name), word))
        return name in reader.entries.facts

    words = words_in(tokens, reader.entries.lexicon, reader.words.traits)
    is_word = state[reader.words.where(True, 0).channels[0]]
    assert [word.after for word in words] == [n for n in range(1, len(tokens)) if is_word[n]]
    expected = matcher(grammar(), words, supplied)
    built = {name: form for name, form in marks.built.items() if {*form.terms} <= state.keys()}
    assert len(built) > 60
    for name, form in built.items():
        found = [value(form, word) > 0 for word in words]
        assert found == [expected(name, place) for place in range(len(words))], name


def test_every_name_in_a_rule_stands_for_something(simulator):
    """A slip of the pen would be a test that never holds."""
    reader = simulator.assembly.reader
    known = {role for own in word_lists() for role in own.roles} | {*reader.words.traits.all}
    known |= {role for entry in reader.entries.lexicon.entries for role in entry.roles}
    of_other_links = "NAME MONTH COUNTS DENYING OPTION ASKED LOOKALIKE INITIAL BARE_PAIR TOPIC_WORD"
    known |= {*of_other_links.split(), "NUMBERED_NAMES", "WHOLES", "SHORT_SCALE", "MEASURE"}
    steps = (step for lines in grammar().rules.values() for line in lines for step in line)
    names = {name for step in steps for test in (step.test, step.skips) for name in names_in(test)}
    assert {n for n in names if n[0].isupper()} - known - {*reader.marks.supplied} == set()


def test_a_line_is_a_rule(simulator):
    reader, vocabulary = simulator.assembly.reader, simulator.vocabulary
    rules = parse_rules("heavy = QUANTITY FILLER* NUMBER&THREE_DIGITS")
    tokens = vocabulary.prompt(chat("weight is 150, weight 70, weight zebra 150"))
    words = words_in(tokens, reader.entries.lexicon, reader.words.traits)
    marks = matcher(rules, words, lambda *_: False)
    assert "is" in phrases_with("FILLER")
    assert sum(marks("heavy", place) for place in range(len(words))) == 1

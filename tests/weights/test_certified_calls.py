"""Programs that call and copy, from their sources to a certificate."""

import pytest
from helpers import QUICK, compiled, source

from graftc.grow.expanded import expanded_source
from graftc.grow.passes import lower
from graftcert.api import certify
from graftcert.scoring.contracts import run_cases
from graftcert.scoring.prompts import cases_for
from graftfront.loader import Loader
from graftld.api import link

RING = source("call: ring", "ring", "{kind: keywords, any: [the bell]}", 0.3)
TRACK = source(
    """inputs:
  order: {type: text, pattern: "[A-Z]-[0-9]{6}"}
  by: {choices: {air: [air], sea: [sea]}, optional: true}
call: track_order
tests:
  - {ask: Please track A-482913, call: {order: A-482913}}
  - {ask: Please track my parcel, missing: order}""",
    "track",
    "{kind: keywords, any: [track]}",
    0.3,
)


class Cautious:
    """An engine that makes a call only when it is told "yes"."""

    def answer(self, chats, tokens):
        call = '{"name": "ring", "arguments": {}}'
        return [call if chat[-1]["content"] == "Yes." else "Shall I run ring?" for chat in chats]


def test_a_call_with_no_inputs_is_judged_after_its_question(worldly):
    delta = compiled(RING, worldly)
    scores = run_cases(Cautious(), {"ring": cases_for(delta.program, 3)}, [delta])
    assert [score.right for score in scores["ring"]] == [True] * 3


def test_an_expanded_call_compiles_again():
    plain = Loader().parse(TRACK, "track.graft")
    again = Loader().parse(expanded_source(plain, {}), "track.graft")
    assert lower(again).program == plain.program


@pytest.mark.slow
@pytest.mark.long
def test_a_link_of_calls_is_certified(worldly, tmp_path):
    link([compiled(text, worldly) for text in (RING, TRACK)], worldly, tmp_path / "m")
    assert certify(tmp_path / "m", QUICK)["conformance"]["level"] == "G3"

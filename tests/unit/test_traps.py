"""Sources that are valid and not what their author meant, and the fixes that errors offer."""

import re

import pytest
from helpers import source
from tiny import EXAMPLES, SOURCES

from graftcore.errors import GraftError
from graftfront.loader import Loader

SALES = "inputs: {sales: {range: [1, 100]}}\nlet:\n  bonus: FORMULA\nsay: '{bonus:.0f}'"


def warnings_of(text):
    return [w.render() for w in Loader([SOURCES]).parse(text, "x.graft").document.warnings]


def keywords(phrases):
    return source("say: Hi", scope=f"\n  kind: keywords\n  any: {phrases}")


def bonus(formula):
    return source(SALES.replace("FORMULA", formula))


@pytest.mark.parametrize(
    ("text", "place", "fix"),
    [
        (source("say: Order #1234 shipped"), "4:6", "write 'Order #1234 shipped'"),
        (source("say: Press # for Jo's desk"), "4:6", "write 'Press # for Jo''s desk'"),
        (keywords("\n    - room #4"), "6:7", "write 'room #4'"),
        (bonus("min(sales * 100, 2,000)"), "6:27", "write 2000,"),
        (bonus("min(sales,1,000)"), "6:20", "write 1000,"),
        (bonus("max(sales, 2,5)"), "6:21", "write 2.5,"),
        (keywords("[$1,000 bonus, prize]"), "5:9", "write '$1,000 bonus'"),
        (keywords("[“opening hours”]"), "5:9", "write 'opening hours'"),
        (keywords("[„heute, morgen“]"), "5:9", "write 'heute'"),
        (source("say: ‘From 9 to 6.’"), "4:6", "write 'From 9 to 6.'"),
        (source("inputs: {x: {range: [1, 2], labels: «x»}}\nsay: Hi"), "4:37", "write 'x'"),
        (source("SAY: From 9 to 6.\nSay: Closed."), "5:1", "remove one of the two"),
        (keywords("[open\u200bing]"), "3:1", "type the phrase again"),
        (keywords("[tax refund]\n  unless: tax"), "6:11", "remove one of the two"),
    ],
)
def test_a_trap_is_a_warning_at_its_place(text, place, fix):
    (warning,) = warnings_of(text)
    assert warning.startswith(f"x.graft:{place}: warning: ") and f"fix: {fix}" in warning


@pytest.mark.parametrize(
    "text",
    [
        source("say: Hello.  # a greeting"),
        source("say: 'Order #1234 shipped' # quoted"),
        source("say: “Yes,” she said."),
        bonus("clamp(sales,1,100) # a cap"),
        bonus("min(sales, 2, 500)"),
        keywords("[C#, 24,7]"),
        keywords("[taxi refund]\n  unless: tax"),
        *(
            path.read_text()
            for path in EXAMPLES.glob("*.graft")
            if path.stem not in ("anchor", "faq")
        ),
    ],
    ids=lambda text: text[-20:],
)
def test_what_is_meant_gets_no_warning(text):
    assert warnings_of(text) == []


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("graft: 0.2\nname: x\nsay: Hi", "add `scope: {kind: keywords, any: [opening hours]}`"),
        (source("say: Hi").replace("scope", "Scoep"), "did you mean `scope`?"),
        (source("say: Hi", scope="{kind: keyword, any: x}"), "write `kind: keywords`"),
        (source("say: Hi\nunless: tax"), "move it to `scope`"),
        (source("say: Hi\ninputs: {x: {range: 5}}"), "write it like this: `range: [0, 100]`"),
        (source("say: Hi\ninputs: {x: 5}"), "write it like this: `x: {range: [20, 400]}`"),
        (source("say: Hi\ninputs: {x: {range: [0, 1,000]}}"), "`range: [0, 1000]`"),
        (source("say: Hi\ninputs: {x: {range: [0, 9], default: 1,000}}"), "no comma in them"),
        (source("say: Hi\nat: {layer: {a: 1}}"), "put quotes round"),
        (bonus("2,000 * sales"), "no comma in them"),
    ],
)
def test_a_fix_says_what_to_type(text, fix):
    with pytest.raises(GraftError) as caught:
        warnings_of(text)
    (only,) = re.findall("fix: (.*)", str(caught.value))
    assert fix in only

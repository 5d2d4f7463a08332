"""What an input inherits, and the checks on a user's glossary."""

import re

import pytest
from helpers import source

from graftc.grow.expanded import expanded_source
from graftcore.errors import GraftError
from graftcore.programs import Input
from graftfront.glossary import inherit, shipped
from graftfront.loader import Loader

TERMS = "quantity,labels,units,typical\nspan,reach; {} across,cm; m,2 m\n"


def read(tmp_path, entry, more="", version=0.3, terms=TERMS):
    (tmp_path / "terms.csv").write_text(terms)
    name = entry.split(":")[0]
    body = f'{more}\ninputs:\n  {entry}\nsay: "{{{name}:.1f}}"'
    (tmp_path / "x.graft").write_text(source(body, version=version))
    return Loader().read(tmp_path / "x.graft")


@pytest.mark.parametrize(
    ("entry", "unit", "factor"),
    [
        ("creatinine: {range: [0.2, 20]}", "umol/L", 1 / 88.4),
        ("creatinine: {range: [20, 1500]}", "mg/dL", 88.4),
        ("height: {range: [1, 2.5]}", "ft", 0.3048),
        ("height: {range: [100, 250]}", "in", 2.54),
        ("weight: {range: [50, 900], units: {lb: 1}}", "st", 14),
        ("weight: {range: [0.05, 40]}", "oz", 0.02835),
        ("x: {labels: PLT, range: [10, 1000]}", "/uL", 0.001),
    ],
)
def test_the_range_shows_the_base_unit(tmp_path, entry, unit, factor):
    (item,) = read(tmp_path, entry).inputs
    assert dict(item.units)[unit] == pytest.approx(factor, rel=1e-3)


def test_every_shipped_entry_takes_its_typical_value():
    for entry in (entry for entry in shipped() if entry.typical):
        value = float(entry.typical.split()[0])
        item = inherit(Input("x", range=(0.9 * value, 1.1 * value)), entry)
        assert len(item.units) == len(entry.units.split(";"))


@pytest.mark.parametrize(
    ("entry", "more", "version"),
    [
        ("age: {range: [0, 99]}", "", 0.2),
        ("age: {range: [0, 99]}", "glossary: false", 0.3),
        ("age: {range: [0, 99], glossary: false}", "", 0.3),
        ("pulse: {range: [0, 1]}", "", 0.3),
    ],
)
def test_nothing_is_inherited(tmp_path, entry, more, version):
    (item,) = read(tmp_path, entry, more, version).inputs
    assert not (item.synonyms or item.hints or item.units)


def test_a_users_glossary_is_used_shown_and_kept_for_the_recipe(tmp_path):
    found = read(tmp_path, "span: {range: [1, 9]}", "glossary: terms.csv")
    assert found.inputs[0].synonyms == ("reach", "{} across")
    assert "#   units: cm = 0.01; m = 1\n" in expanded_source(found, {})
    assert [row["quantity"] for row in found.sheets["(glossary)"]] == ["span"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("labels", "lables", "terms.csv:2.*no column `lables`"),
        ("reach", "re\x1bach", "terms.csv:2.*control character"),
        ("2 m", "two", "terms.csv:2.*`typical`"),
        ("{} across", "a {} b", "terms.csv:2.*`labels`"),
        ("cm; m", "kg; m", "cannot convert m to kg"),
        ("cm; m", "m; 9^9^9^9", "cannot convert"),
    ],
)
def test_a_bad_glossary_is_refused(tmp_path, old, new, message):
    with pytest.raises(GraftError) as caught:
        read(
            tmp_path, "span: {range: [1, 9]}", "glossary: terms.csv", terms=TERMS.replace(old, new)
        )
    assert re.search(message, caught.value.diagnostics[0].render())


@pytest.mark.parametrize(
    ("more", "message"),
    [("locale: xx", "no locale 'xx'"), ("refusal: a {problems} {problems}", "twice")],
)
def test_bad_manners_are_refused(tmp_path, more, message):
    with pytest.raises(GraftError, match=message):
        read(tmp_path, "age: {range: [0, 99]}", more)

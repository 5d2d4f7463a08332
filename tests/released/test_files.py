"""Single files that a release wrote still open whole."""

from pathlib import Path

import pytest
from helpers import Stock, max_kl

from engraft import api as engraft
from engraft.overlay import read_overlay
from graftc.api import ask
from graftcert.api import read_certificate
from graftcert.report import render
from graftcore import __version__
from graftio.formats.delta import read_delta
from graftld.api import link, linked_in

HERE = Path(__file__).parent


@pytest.mark.parametrize("name", ["temperature-1", "facts-2", "sample-3", "sample-4"])
def test_a_delta_of_an_early_version(name):
    path = HERE / f"{name}.gdelta"
    delta = read_delta(path)
    assert delta.version == int(name[-1]) and delta.to_bytes() == path.read_bytes()


def test_every_delta_of_a_release_keeps_its_bytes(release):
    paths = list(release.rglob("*.gdelta"))
    assert len(paths) >= 7
    assert all(read_delta(path).to_bytes() == path.read_bytes() for path in paths)


def test_the_interpreter_answers_from_a_stored_delta(unpacked):
    folder = unpacked("a7c50cb")
    deltas = [folder / f"{name}.gdelta" for name in ("price", "shop")]
    replies = ask(
        deltas, "price of sencha, weight 2 kg", "When do you open?", model=folder / "base"
    )
    assert [reply.answer for reply in replies] == ["6.50 for 2.0 kg", "At nine."]


def test_every_certificate_is_rendered(release):
    pages = [render(read_certificate(path)) for path in release.glob("*.gcert")]
    assert len(pages) >= 5 and all("Level G" in page for page in pages)


def test_an_overlay_of_version_1_applies_and_bakes(base, tmp_path):
    path = HERE / "facts-1.overlay"
    overlay = read_overlay(path)
    assert overlay.to_bytes() == path.read_bytes()
    assert_baked_as_applied(path, base, overlay.entries[0].subject, tmp_path)


def test_an_overlay_of_version_2_applies_and_bakes(unpacked, tmp_path):
    folder = unpacked("a7c50cb")
    path = folder / "facts.overlay"
    assert read_overlay(path).to_bytes() == path.read_bytes()
    assert_baked_as_applied(path, folder / "base", "Ada Quill", tmp_path)


def assert_baked_as_applied(overlay, base, subject, folder):
    question = f"Where was {subject} born?"
    (applied,) = engraft.ask(overlay, [question], base, tokens=3)
    link([engraft.bake(overlay, "facts", base)], base, folder / "baked")
    plain, baked = (Stock(model, dtype="float32") for model in (base, folder / "baked"))
    assert baked.ask(question, tokens=3)[0].rstrip("…").strip() == applied
    assert max_kl(plain, baked, question) > 1e3 * max_kl(plain, baked, "Where was Bo born?")


def test_this_version_has_a_number_that_no_release_had(release):
    assert not linked_in(release / "fixed")[0]["linker"].startswith(__version__)

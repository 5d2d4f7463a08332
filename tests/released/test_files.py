"""Files that an earlier release wrote, for the tiny model, still open whole."""

from pathlib import Path

import pytest
from helpers import QUICK

from engraft.overlay import read_overlay
from graftc.inplace import calibration
from graftc.inplace.options import STEADY_SINCE, InPlace
from graftcert.api import certify, read_certificate, verify
from graftcert.report import render
from graftcore.hashing import digest
from graftio.formats.delta import read_delta
from graftld.api import link

RELEASED = Path(__file__).parent


@pytest.mark.parametrize("name", ["temperature-1", "facts-2", "sample-3", "sample-4"])
def test_a_delta_of_each_version(name):
    path = RELEASED / f"{name}.gdelta"
    delta = read_delta(path)
    assert delta.version == int(name[-1]) and delta.to_bytes() == path.read_bytes()


def test_an_overlay_of_version_1():
    path = RELEASED / "facts-1.overlay"
    assert read_overlay(path).to_bytes() == path.read_bytes()


@pytest.mark.parametrize(("version", "text"), [(3, "948c94567ad286bc"), (4, "10a226a7c53d7f23")])
def test_a_delta_in_place_is_rebuilt_from_the_text_that_it_had(version, text):
    settings = read_delta(RELEASED / f"sample-{version}.gdelta").recipe["inplace"]
    options = InPlace.from_json(settings)
    assert options.to_json() == settings and options.edition < STEADY_SINCE
    assert digest(calibration.ordinary(options.edition)).startswith(text)


def test_the_requests_of_edition_4_are_still_those_that_its_deltas_were_built_on():
    counts = calibration.ANSWER_REQUESTS, calibration.FORMULA_REQUESTS
    assert digest([calibration.requests(count) for count in counts]).startswith("b87e7e1278d9b52a")


def test_a_model_of_library_1_still_verifies(host, hello, tmp_path):
    link([hello], host, tmp_path / "m", library=1)
    assert verify(certify(tmp_path / "m", QUICK), tmp_path / "m", "G3").problems == []


def test_a_certificate_of_version_0_2():
    assert "Level G3" in render(read_certificate(RELEASED / "hello-0.2.gcert"))

"""Files that an earlier release wrote, for the tiny model, still open whole."""

from pathlib import Path

from graftcert.api import read_certificate
from graftcert.report import render
from graftcore.delta import read_delta

RELEASED = Path(__file__).parent / "released"


def test_a_delta_of_version_1():
    path = RELEASED / "temperature-1.gdelta"
    delta = read_delta(path)
    assert delta.program.steps and delta.to_bytes() == path.read_bytes()


def test_a_certificate_of_version_0_2():
    assert "Level G3" in render(read_certificate(RELEASED / "hello-0.2.gcert"))

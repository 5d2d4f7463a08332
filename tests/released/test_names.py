"""Programs written against the last release keep working."""

import importlib
import inspect
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from graftcore.errors import Location
from graftio.formats.delta import parse_delta, read_delta

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "b1d7120-api.json").read_text())


@pytest.mark.parametrize("module", RELEASED)
def test_every_name_imports_and_takes_its_arguments(module):
    for name, parameters in RELEASED[module].items():
        value = getattr(importlib.import_module(module), name)
        if parameters:
            function = value.__init__ if inspect.isclass(value) else value
            renamed = getattr(function, "former_keywords", {})
            now = list(inspect.signature(value).parameters)
            assert [renamed.get(p, p) for p in parameters] == now[: len(parameters)], name


def test_the_one_class_of_program_makes_and_stands_for_every_kind():
    from graftcore.program import Program

    for name in ("temperature-1", "facts-2", "sample-4"):
        delta = read_delta(HERE / f"{name}.gdelta")
        fields = {
            key: getattr(delta.program, key) for key in RELEASED["graftcore.program"]["Program"]
        }
        assert isinstance(delta.program, Program)
        again = replace(delta, program=Program(**fields))
        assert parse_delta(again.to_bytes(), name).sha256 == delta.sha256


def test_the_former_parser_gives_a_simplified_formula():
    from graftc.expression import variable
    from graftc.formula import Formula

    result = Formula("2 * y + 1", [], {"y": variable(0, 1, 5)}, lambda _: Location("x")).parse()
    assert (result.low, result.high) == (3, 11)


def test_the_core_brings_in_no_model_library():
    modules = [f"graftcore.{p.stem}" for p in (HERE.parents[1] / "graftcore").glob("[a-z]*.py")]
    check = f"import sys, {', '.join(modules)}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0

import json

import pytest
from helpers import FIB4, QUESTION, Stock, assert_one_error, chat, example, max_kl, run

from graftcert.api import hunt
from graftcert.scoring.suite import read_suite
from graftld.api import link


@pytest.mark.slow
def test_a_leak_is_found_shrunk_and_written_as_a_suite(base, leaky, tmp_path):
    result = run("graftcert", "hunt", leaky, "--prompts", 64, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (1, "") and " leak" in result.stdout
    probes = read_suite(tmp_path / "leaky-finds.jsonl")
    shortest = min((probe.content for probe in probes), key=lambda c: len(str(c)))
    assert len(shortest[0]["content"]) <= len(QUESTION) + 2
    assert max_kl(Stock(base), Stock(leaky), shortest) > 1


@pytest.mark.slow
def test_finds_go_to_stdout_alone(leaky, tmp_path):
    result = run("graftcert", "hunt", leaky, "--prompts", 64, "-o", "-", cwd=tmp_path)
    assert result.returncode == 1 and list(tmp_path.iterdir()) == []
    assert {json.loads(line)["fault"] for line in result.stdout.splitlines()} == {"leak"}


def test_a_sound_graft_gives_no_find(hello_model):
    bag = hunt(hello_model, prompts=200)
    assert bag.finds == [] and bag.largest_kl < 1e-5
    assert len(+bag.tried) == 8 and bag.tried["guided by margins"] > 16 and bag.screened > 100


@pytest.mark.slow
def test_a_misread_is_found_with_the_library_that_has_it(worldly, tmp_path):
    delta = example("fib4", worldly)
    for library in (1, 2):
        link([delta], worldly, tmp_path / str(library), library=library)
    old, new = (hunt(tmp_path / name, prompts=250).finds for name in "12")
    assert {(find.lead.kind, find.fault) for find in old} == {("odd number", "misread")}
    assert new == []
    assert Stock(tmp_path / "1").ask(chat(FIB4)) == ["FIB-4 = 4.85"]


def test_a_hunt_needs_a_linked_folder(base, tmp_path):
    assert_one_error(run("graftcert", "hunt", base, cwd=tmp_path), 2, "holds no graft")
    assert list(tmp_path.iterdir()) == []

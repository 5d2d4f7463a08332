import json

import pytest
from helpers import QUESTION, Stock, assert_one_error, claim_to_hold, compiled, max_kl, run, source

from graftcert.api import hunt
from graftcert.suite import read_suite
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
@pytest.mark.long
def test_a_misread_is_found_only_where_there_is_one(worldly, tmp_path):
    def formula(labels):
        first, second = (f"{{labels: [{label}], range: [1, 99]}}" for label in labels)
        body = f"inputs: {{a: {first}, b: {second}}}\nlet: {{y: a - b}}\nsay: '{{y:.1f}}'"
        return compiled(source(body), worldly)

    sound, swapped = formula(["width", "depth"]), formula(["depth", "width"])
    link([sound], worldly, tmp_path / "sound")
    link([swapped], worldly, tmp_path / "swapped")
    claim_to_hold(tmp_path / "swapped", sound)
    assert hunt(tmp_path / "sound", prompts=100).finds == []
    assert {find.fault for find in hunt(tmp_path / "swapped", prompts=150).finds} == {"misread"}


def test_a_hunt_needs_a_linked_folder(base, tmp_path):
    assert_one_error(run("graftcert", "hunt", base, cwd=tmp_path), 2, "holds no graft")
    assert list(tmp_path.iterdir()) == []

"""`engraft`, as a shell sees it."""

import json
import signal
import subprocess
import sys

import pytest
from helpers import assert_one_error, command_line, run
from teaching import random_overlay
from tiny import EXAMPLES

from engraft import api

FACTS = EXAMPLES / "facts.csv"


@pytest.mark.slow
def test_from_facts_to_a_linked_model(base, tmp_path):
    def step(*arguments, tool="engraft"):
        result = run(tool, *arguments, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return result

    assert step("corpus", FACTS, "-o", "edited.csv").stdout.startswith("edited.csv: 3 facts, ")
    fitted = step("fit", "edited.csv", "--model", base, "--max-epochs", 1)
    assert "engraft: 3 of 3 facts" in fitted.stderr and "not yet learned" in fitted.stderr
    assert fitted.stdout.startswith("edited.overlay: 3 facts about 2 subjects in 55 rows")
    new = ("--subject", "Bo Tarn", "--relation", "job", "--answer", "cook")
    step("add", "edited.overlay", *new, "--model", base, "-o", "more.overlay", "-q")
    step("remove", "more.overlay", "--subject", "Quillon Labs", "-o", "facts.overlay")
    assert step("inspect", "facts.overlay").stdout.endswith("  Bo Tarn | occupation | cook\n")
    scores = json.loads(step("eval", "facts.overlay", "--model", base, "--json").stdout)
    assert (scores["exact"]["of"], scores["two_facts"]["of"], scores["neutral_text"]["max_kl"]) == (
        15,
        1,
        0,
    )
    asked = step("ask", "facts.overlay", "--model", base, "--json", "Who?", "Why?")
    assert [entry["question"] for entry in json.loads(asked.stdout)] == ["Who?", "Why?"]
    step("bake", "facts.overlay", "--model", base)
    assert step("facts.gdelta", "--model", base, "-o", "m", tool="graftld").stdout.startswith(
        "m: facts;"
    )
    assert not list(tmp_path.glob("*.resume"))


@pytest.mark.slow
def test_a_killed_fit_goes_on_and_gives_the_same_bytes(base, tmp_path):
    rows = "".join(f"Item {number}x,job,cook\n" for number in range(24))
    (tmp_path / "facts.csv").write_text("subject,relation,answer\n" + rows)
    line = command_line("engraft", "fit", "facts.csv", "--model", base, "--max-epochs", 1)
    with subprocess.Popen(line, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        assert "of 24 facts" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130 and "facts.overlay.resume" in process.stderr.read()
    assert {path.name for path in tmp_path.iterdir()} == {"facts.csv", "facts.overlay.resume"}
    subprocess.run(line, cwd=tmp_path, check=True, capture_output=True)
    whole = api.fit(tmp_path / "facts.csv", base, api.Settings(max_epochs=1))
    assert (tmp_path / "facts.overlay").read_bytes() == whole.to_bytes()


def test_a_corpus_needs_no_model_and_no_torch():
    line = [sys.executable, "-X", "importtime", *command_line("engraft", "corpus", "-")]
    result = subprocess.run(line, input=FACTS.read_text(), capture_output=True, text=True)
    assert json.loads(result.stdout.splitlines()[0])["prompt"].count("Orla Venncastle") == 1
    assert "ruamel" in result.stderr and "torch" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("fit", "missing.csv", "--model", "x"), "missing.csv: error: cannot read it"),
        (("fit", FACTS, "--model", "x", "--routing", "some"), "there is no routing"),
        (("corpus", "notes.md"), "needs a model"),
        (("inspect", FACTS), "is not a .overlay"),
        (("merge", "a.overlay", "b.overlay", "-o", "a.overlay"), "inputs are never modified"),
        (
            ("merge", "a.overlay", "b.overlay", "-o", "c.overlay"),
            "2 rows are in conflict: b.overlay",
        ),
        (("add", "a.overlay", "-o", "c.overlay"), "in one way"),
    ],
)
def test_bad_input(base, tmp_path, arguments, message):
    (tmp_path / "notes.md").write_text("Bo is a cook.")
    for seed, name in enumerate("ab"):
        random_overlay(api.open_host(base), ["Bo"], seed=seed).write(tmp_path / f"{name}.overlay")
    assert_one_error(run("engraft", *arguments, cwd=tmp_path), 1, message)
    assert {path.name for path in tmp_path.iterdir()} == {"a.overlay", "b.overlay", "notes.md"}

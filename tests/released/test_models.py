"""Models that the releases linked and certified, as `pin.py` recorded them."""

import shlex
import shutil

import pytest
from helpers import (
    GREETING,
    QUESTION,
    Stock,
    assert_one_error,
    assert_same_tensors,
    compiled,
    needs_llamacpp,
    run,
    source,
    tensors_in,
)
from safetensors.torch import save_file

from graftcert.api import certify, read_certificate, verify
from graftcert.examination import Settings
from graftcore import __version__
from graftcore.errors import GraftError
from graftld.api import link, linked_in

FOLDERS = ["fixed", "formulas", "facts", "inplace"]
# Each question, and what the released model itself answers.
EARLY = {
    "sum: x 2, y 5, large": "+7.08, 7",
    "twice: x 2, y 5": "14.2",
    "sum: y 5, large": "No result. Missing: x.",
}
ANSWERS = {
    "16e5920": EARLY,
    "b1d7120": EARLY,
    "a7c50cb": {
        "sum: x 2, y 0.5": "+2.5, 2 (y 1)",  # `round` goes to even in a source of 0.2
        "price of oolong, weight 3 kg": "13.50 for 3.0 kg",
    },
}


def names_in(model):
    return [delta.program.name for delta in linked_in(model)[1]]


@pytest.mark.parametrize("kind", FOLDERS)
def test_a_folder_is_undone_exactly(release, kind, tmp_path):
    link([], release / kind, tmp_path / "undone", undo=names_in(release / kind))
    assert_same_tensors(tmp_path / "undone", release / "base")


def test_a_model_is_added_to(release, tmp_path):
    bee = compiled(source("say: Buzz.", "bee", "{kind: keywords, any: [bee]}"), release / "base")
    link([bee], release / "fixed", tmp_path / "more")
    assert Stock(tmp_path / "more").ask(QUESTION, "A bee!") == [GREETING, "Buzz."]


@pytest.mark.slow
def test_one_command_links_formulas_again_and_they_keep_their_answers(release, tmp_path):
    result = run("graftld", "--model", release / "formulas", "-o", tmp_path / "new")
    assert result.returncode == 0 and "run graftcert on it" in result.stderr
    record, deltas = linked_in(tmp_path / "new")
    assert record["linker"] == __version__
    assert [d.sha256 for d in deltas] == [d.sha256 for d in linked_in(release / "formulas")[1]]
    answers = ANSWERS[release.name]
    for model in (release / "formulas", tmp_path / "new"):
        assert Stock(model).ask(*answers) == list(answers.values())


@pytest.mark.slow
def test_facts_are_linked_again_with_the_same_effect(release, tmp_path):
    link([], release / "facts", tmp_path / "new")
    models = release / "base", release / "facts", tmp_path / "new"
    turn = [{"role": "user", "content": "Where was Ada Quill born?"}]
    base, old, new = (Stock(model, dtype="float32").log_probs(turn) for model in models)
    assert (new - old).abs().max() < 0.01 * (old - base).abs().max()


@pytest.mark.slow
def test_the_deltas_of_a_gguf_file_link(release):
    plan = link(linked_in(release / "formula.gguf")[1], release / "base", None, gguf=True)
    assert [program["name"] for program in plan.record["programs"]] == ["hello", "sum"]


def test_an_edit_of_the_last_edition_is_installed_as_it_is(unpacked, tmp_path):
    folder = unpacked("a7c50cb")
    link([folder / "north.gdelta"], folder / "base", tmp_path / "new")
    assert_same_tensors(tmp_path / "new", folder / "inplace")


@pytest.mark.slow
@pytest.mark.parametrize(("commit", "is_delta"), [("16e5920", True), ("b1d7120", False)])
def test_an_earlier_edit_is_refused_with_a_command_that_works(unpacked, commit, is_delta, tmp_path):
    for name in ("base", "inplace"):
        shutil.copytree(unpacked(commit) / name, tmp_path / name)
    shutil.copy(tmp_path / "inplace/graft/north.gdelta", tmp_path)
    line = ["north.gdelta", "--model", "base"] if is_delta else ["--model", "inplace"]
    refused = run("graftld", *line, "-o", "new", cwd=tmp_path)
    assert_one_error(refused, 1, "gates can open in a long text")
    command = shlex.split(refused.stderr.rpartition("that it holds: ")[2])
    assert run(*command, cwd=tmp_path).returncode == 0
    if is_delta:
        link([tmp_path / command[-1]], tmp_path / "base", tmp_path / "inplace-new")
    assert Stock(tmp_path / "inplace-new", dtype="float32").ask("Which way is north?") == ["Up"]


def verdict_on(release, kind, level=None, model=None):
    certificate = read_certificate(release / f"{kind}.gcert")
    return verify(certificate, model or release / kind, level, release / "base")


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*FOLDERS, pytest.param("formula.gguf", marks=needs_llamacpp)])
def test_a_certificate_verifies_at_g2(release, kind):
    verdict = verdict_on(release, kind)
    assert (verdict.level, verdict.problems) == ("G2", []) and "0.1.0" in verdict.note


@pytest.mark.slow
@needs_llamacpp
def test_a_gguf_file_with_edits_and_facts_verifies_at_g2(unpacked):
    verdict = verdict_on(unpacked("a7c50cb"), "inside.gguf")
    assert (verdict.level, verdict.problems) == ("G2", [])


def test_g3_is_refused_and_names_the_version_that_it_needs(unpacked):
    verdict = verdict_on(unpacked("b1d7120"), "fixed", "G3")
    assert verdict.failed == "G3" and "0.1.0 (library 2)" in verdict.problems[0]


def test_a_new_certificate_of_an_old_model_reaches_g2(unpacked):
    model = unpacked("b1d7120") / "fixed"
    settings = Settings.of(read_certificate(model.with_suffix(".gcert"))["settings"])
    certificate = certify(model, settings)
    assert certificate["conformance"]["level"] == "G2"
    assert "0.1.0 (library 2)" in certificate["reproduction"]["needs"][0]
    assert verify(certificate, model).holds


def test_an_old_certificate_with_a_forged_figure_fails(unpacked):
    folder = unpacked("b1d7120")
    certificate = read_certificate(folder / "fixed.gcert")
    certificate["side_effects"]["probes"][0]["base_answer"] = "forged"
    verdict = verify(certificate, folder / "fixed")
    assert verdict.failed == "G2" and "base_answer" in verdict.problems[0]


def test_an_old_model_whose_base_was_changed_is_not_certified_or_undone(unpacked, tmp_path):
    folder = unpacked("16e5920")
    changed = shutil.copytree(folder / "fixed", tmp_path / "changed")
    tensors = tensors_in(changed)
    tensors["model.embed_tokens.weight"][5, 5] += 1
    save_file(tensors, changed / "model.safetensors")
    assert not verdict_on(folder, "fixed", model=changed).holds
    with pytest.raises(GraftError, match="rule 4"):
        link([], changed, tmp_path / "undone", undo=["hello"])

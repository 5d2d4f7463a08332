"""Certificates must be truthful, and forgeries must fail."""

import copy
import json
import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from helpers import QUICK, SUITE, chat, command_line, compiled, source, tensors_in
from safetensors.torch import save_file
from tiny import ROOT, save_model

from graftcert.api import certify, verify
from graftcert.examination import Settings
from graftcert.report import render
from graftcert.scoring.side_effects import summarise
from graftcert.suite import built_in, read_suite
from graftcore.errors import GraftError
from graftio.formats.schemas import require_valid
from graftld.api import link


@pytest.fixture(scope="module")
def certificate(hello_model):
    return json.loads(json.dumps(certify(hello_model, QUICK)))


@pytest.fixture
def folder(hello_model, tmp_path):
    return shutil.copytree(hello_model, tmp_path / "moved")


def edit_weights(folder, name, change):
    tensors = tensors_in(folder)
    change(tensors[name])
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def test_the_built_in_suite_finds_no_change(hello_model):
    result = certify(hello_model, Settings(answer_tokens=4, full=True))
    require_valid(result, "gcert", "result", "")
    effects, kinds = result["side_effects"], {probe.kind for probe in built_in()}
    assert len(built_in()) >= 165 and kinds == {"choice", "chat", "text", "code", "language"}
    assert sum(row["kind"] == "near miss" for row in effects["probes"]) >= 10
    assert (
        effects["strict_rule_pass"]
        and effects["max_kl_any_position"] < 1e-8
        and not effects["changed_answers"]
    )
    assert result["contracts"]["program"]["holds_in"] == ["float32", "bfloat16", "float16"]
    assert result["contracts"]["program"]["comparators"]["base model"]["right"] == 0
    assert result["conformance"]["level"] == "G3"


def test_a_moved_model_verifies_against_the_true_base(certificate, folder, base, tmp_path):
    assert certificate["side_effects"]["left_out_as_in_scope"] == ["c"]
    assert verify(certificate, folder, "G3", base=base).problems == []
    assert verify(certificate, base).problems == [f"{base} holds no graft"]
    other = verify(certificate, folder, "G0", base=save_model(tmp_path / "other", seed=1))
    assert other.problems[0].startswith("this is not other with a graft: the host's weights")


@pytest.mark.parametrize(
    ("path", "value", "level"),
    [
        ("target.layers", 3, "G0"),
        ("delta.changed_scalars", 12, "G0"),
        ("delta.sha256", "0" * 64, "G0"),
        ("contracts.program.cases", 1000, "G0"),
        ("contracts.instructions.0.bound", 5, "G1"),
        ("side_effects.max_kl", 1e-30, "G0"),
        ("side_effects.suite", "graft-probes-1", "G2"),
        ("side_effects.probes.0.base_answer", "forged", "G2"),
        ("side_effects.sample.largest_kl", 9.0, "G2"),
        ("side_effects.suite_reference_sha256", "0" * 64, "G0"),
        ("proof.core_weights", 1, "G2"),
        ("reproduction.rebuilt_sha256", "0" * 64, "G3"),
        ("conformance.level", "G2", "G0"),
    ],
)
def test_a_forged_figure_fails_and_is_named(certificate, hello_model, path, value, level):
    forged = holder = copy.deepcopy(certificate)
    *parents, last = [int(part) if part.isdigit() else part for part in path.split(".")]
    for part in parents:
        holder = holder[part]
    holder[last] = value
    problems = verify(forged, hello_model, level).problems
    assert problems and problems[0].startswith(parents[0]) and last in problems[0]


def test_one_changed_weight_fails_and_is_named(certificate, folder):
    edit_weights(
        folder, "model.layers.6.mlp.up_proj.weight", lambda tensor: tensor[0, 0].add_(0.01)
    )
    problem = verify(certificate, folder, "G0").problems[0]
    assert "model.layers.6.mlp.up_proj.weight" in problem


@pytest.mark.parametrize(
    "name",
    """chat_template.jinja config.json generation_config.json adapter_config.json pytorch_model.bin
    model.fp16.safetensors model-00002-of-00002.safetensors model.safetensors.index.json
    custom_generate/generate.py modeling_x.py consolidated.00.pth""".split(),
)
def test_an_edited_or_added_file_fails_and_is_named(certificate, folder, name):
    (folder / name).parent.mkdir(exist_ok=True)
    with open(folder / name, "a") as stream:
        stream.write(" ")
    problem = verify(certificate, folder, "G0").problems[0]
    assert name in problem


def test_prose_may_be_added_and_other_weights_are_not_certified(certificate, folder):
    for name in ("README.md", "notes.txt", "hello.gcert", "model.sig", ".gitattributes"):
        (folder / name).write_text("x")
    assert verify(certificate, folder, "G0").holds
    (folder / "pytorch_model.bin").write_text("x")
    with pytest.raises(GraftError, match="might read pytorch_model.bin"):
        certify(folder, QUICK)


def test_a_default_certificate_says_what_it_rests_on(certificate):
    require_valid(certificate, "gcert", "certificate", "")
    contract, effects = certificate["contracts"]["program"], certificate["side_effects"]
    assert certificate["proof"]["holds"] and effects["strict_rule_pass"]
    assert contract["rests_on"].startswith("the screen") and contract["holds_in"] == ["bfloat16"]
    assert {row["rests_on"] for row in effects["probes"]} == {"proof"}
    assert effects["sample"]["agrees"] and 0 < effects["sample"]["largest_kl"] < 0.05
    assert "What the figures rest on" in render(certificate)


@pytest.mark.slow
@pytest.mark.parametrize(
    "setting",
    [
        {"no_repeat_ngram_size": 1},
        {"max_new_tokens": 3},
        {"stop_strings": ["from"]},
        {"do_sample": True, "temperature": 1e6},
    ],
)
def test_generation_settings_are_obeyed(base, hello, tmp_path, setting):
    path = shutil.copytree(base, tmp_path / "base") / "generation_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | setting))
    link([hello], path.parent, folder := tmp_path / "linked")
    for full in (False, True):
        contract = certify(folder, replace(QUICK, full=full))["contracts"]["program"]
        assert (contract["right"], contract["holds_in"]) == (0, [])


def test_a_verdict_names_its_suite_and_can_demand_one(certificate, hello_model):
    verdict = verify(certificate, hello_model, "G0", suite=SUITE)
    assert verdict.holds and verdict.suite == "its own, of 3 probes"
    for other in (SUITE[:2], read_suite("graft-probes-1")):
        assert "not made on the suite" in verify(certificate, hello_model, suite=other).problems[0]
    forged = copy.deepcopy(certificate)
    forged["settings"]["user_suite"] = None
    assert not verify(forged, hello_model, "G0", suite=built_in()).holds


def test_a_core_that_speaks_off_scope_is_measured(leaky):
    effects = certify(leaky, QUICK)["side_effects"]
    (row,) = (row for row in effects["probes"] if row["changed"])
    assert row["linked_answer"] and row["kl"] > 1 and not effects["pass"]


def test_a_model_is_signed_with_its_certificate(certificate, folder, tmp_path):
    pytest.importorskip("model_signing")
    (folder / "hello.gcert").write_text(json.dumps(certificate))
    manual = (ROOT / "docs/ci.md").read_text().partition("## Signing")[2]
    *signing, checking = re.findall(r"^(?:openssl|model_signing) .*", manual, re.MULTILINE)

    def status(line):
        tool, *arguments = line.replace("hello-model", str(folder)).split()
        line = [tool, *arguments] if tool == "openssl" else command_line(tool, *arguments)
        return subprocess.run(line, cwd=tmp_path, capture_output=True).returncode

    assert [*map(status, signing), status(checking)] == [0, 0, 0, 0]
    assert verify(certificate, folder, "G0").holds
    (folder / "hello.gcert").write_text(json.dumps(certificate | {"edit_id": "other"}))
    assert status(checking) == 1


@pytest.mark.slow
def test_a_leak_is_measured_and_cannot_be_written_away(folder):
    edit_weights(
        folder, "model.layers.5.mlp.down_proj.weight", lambda tensor: tensor[:64:2].add_(0.01)
    )
    honest = json.loads(json.dumps(certify(folder, QUICK)))
    effects = honest["side_effects"]
    assert effects["max_kl_any_position"] > 1e-3 and effects["changed_answers"]
    assert honest["conformance"]["level"] == "G2" and not honest["reproduction"]["match"]
    assert verify(honest, folder).holds and not verify(honest, folder, "G3").holds
    for row in effects["probes"]:
        row["kl"] = row["kl_any_position"] = 0
    effects |= summarise(effects["probes"])
    assert any("max_kl" in problem for problem in verify(honest, folder, "G2").problems)


@pytest.mark.slow
@pytest.mark.long
def test_a_missed_bound_gets_a_truthful_certificate(host, tmp_path):
    body = "inputs: {x: {range: [1, 5]}}\nlet: {y: x / 7}\nsay: '{y:.1f}'"
    body += "\nprogram_contract: {bound: 0.000001}"
    link([compiled(source(body), host, keep_going=True)], host, tmp_path / "m")
    result = certify(tmp_path / "m", QUICK)
    contract = result["contracts"]["program"]
    assert (
        not contract["pass"] and 1e-3 < contract["measured"] <= 0.05 and contract["holds_in"] == []
    )
    assert verify(result, tmp_path / "m", "G3").holds


@pytest.mark.slow
def test_rule_5_a_link_voids_the_certificate(certificate, hello_model, fib4, tmp_path):
    link([fib4], hello_model, tmp_path / "both")
    (problem,) = verify(certificate, tmp_path / "both", "G0").problems
    assert "is for hello, and the model holds fib4, hello [rule 5" in problem
    contracts = certify(tmp_path / "both", replace(QUICK, full=True))["contracts"]
    holds_in = {name: contract["holds_in"] for name, contract in contracts["programs"].items()}
    assert (
        holds_in
        == {"fib4": ["float32", "bfloat16", "float16"], "hello": ["float32", "bfloat16", "float16"]}
        and contracts["program"]["pass"]
    )
    assert contracts["programs"]["fib4"]["by_dtype"]["bfloat16"]["wrong_numbers"] == 0


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeffOne, two\r\n\r\nThree\r\n"),
        (
            "a.jsonl",
            '{"Prompt": "One, two"}\n\n{"messages": [{"role": "user", "content": "Three"}]}',
        ),
        ("a.json", '["One, two", {"prompt": "Three"}]'),
        ("a.csv", 'My prompts\n\nid,Prompt\n1,"One, two"\n,\n2, Three'),
        ("a.csv", "prompt;note\nOne, two;x\nThree;"),
        ("a.tsv", "PROMPT\tnote\nOne, two\tx\nThree\t"),
    ],
)
def test_a_suite_reads_as_people_save_it(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert [probe.content for probe in read_suite(tmp_path / name)] == [
        chat("One, two"),
        chat("Three"),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "\n", "holds 1 to"),
        ("a.jsonl", '{"prompt": "x"}\n{"prompt": ', ":2:12: error"),
        ("a.jsonl", '{"question": "x"}', "has no text"),
        ("a.csv", "a,b\n1,2", "no column"),
        ("a.csv", "id,prompt\n1,One, two", ":2:2: error: this row has more cells"),
    ],
)
def test_a_broken_suite_is_one_error(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(GraftError, match=message):
        read_suite(tmp_path / name)

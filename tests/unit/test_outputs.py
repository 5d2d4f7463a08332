"""Outputs replace nothing that is not ours, and leave nothing behind."""

import json
import os
import shutil
import subprocess

import pytest
from helpers import QUICK, compiled, files_in, source
from tiny import ROOT
from typer.testing import CliRunner

from engraft.cli import app as engraft
from graftc.cli import app as graftc
from graftc.makefiles import make_rule, write_rule
from graftcert.api import certify
from graftcert.cli import app as graftcert
from graftcore.errors import GraftError
from graftio import kinds, outputs
from graftld.api import link
from graftld.cli import app as graftld
from graftld.writers import folder as folder_writer


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "graft/hello.gdelta"])
def test_no_output_replaces_a_file_of_a_model(hello, hello_model, tmp_path, name):
    folder = shutil.copytree(hello_model, tmp_path / "m")
    with pytest.raises(GraftError, match="part of a model"):
        hello.write(folder / name)
    assert files_in(folder) == files_in(hello_model)


def test_a_linked_file_in_an_input_folder_is_part_of_it(tmp_path):
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/notes").symlink_to(tmp_path / "blob")
    with pytest.raises(GraftError, match="never modified"):
        outputs.require_apart(tmp_path / "snapshot/notes", [tmp_path / "snapshot"])


@pytest.mark.parametrize("name", ["notes.txt", "generation_config.json"])
@pytest.mark.parametrize("is_new", [True, False])
def test_a_file_saved_during_a_link_is_kept(host, hello, tmp_path, monkeypatch, name, is_new):
    output, write = tmp_path / "m", folder_writer.write_tensors
    if not is_new:
        link([hello], host, output)

    def write_and_save(*arguments):
        write(*arguments)
        output.mkdir(exist_ok=True)
        (output / name).write_text("mine")

    monkeypatch.setattr(folder_writer, "write_tensors", write_and_save)
    with pytest.raises(GraftError, match="saved here during the link"):
        link([hello], host, output)
    assert (output / name).read_text() == "mine" and list(tmp_path.iterdir()) == [output]


def test_an_edited_template_in_an_earlier_link_is_kept(host, hello, tmp_path):
    link([hello], host, tmp_path / "m")
    (tmp_path / "m/chat_template.jinja").write_text("mine")
    with pytest.raises(GraftError, match="were edited"):
        link([hello], host, tmp_path / "m")


@pytest.mark.parametrize("name", ["m", "m.gguf"])
def test_a_new_link_says_which_programs_go(host, hello, tmp_path, caplog, name):
    bee = compiled(source("say: Buzz.", "bee", "{kind: keywords, any: [bee]}"), host)
    for deltas in ([hello], [hello, bee]):
        link(deltas, host, tmp_path / name)
    assert not caplog.text
    link([bee], host, tmp_path / name)
    hello.write(tmp_path / "a.gdelta")
    bee.write(tmp_path / "a.gdelta")
    assert "it held hello, which the new link" in caplog.text and "held `hello`" in caplog.text


@pytest.mark.slow
def test_an_output_replaces_only_its_own_kind(host, hello, hello_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hello.write("hello.gdelta")
    (tmp_path / "hello.gcert").write_text(json.dumps(certify(hello_model, QUICK)))
    overlay, facts = ROOT / "tests/released/facts-1.overlay", ROOT / "examples/facts.csv"
    compiling = [ROOT / "examples/hello.graft", "--model", host.checkpoint.folder]
    shows = [["--check"], ["-E"], ["-S"], ["-M"], ["--test"], ["--run", "Hi"]]
    commands = {
        "a.gdelta": (graftc, *compiling),
        "a.gguf": (graftld, "hello.gdelta", "--model", host.checkpoint.folder),
        "a.html": (graftcert, "report", "hello.gcert"),
        "a.overlay": (engraft, "merge", overlay, overlay),
        **{name: (engraft, "corpus", facts) for name in ("a.csv", "a.jsonl")},
        **{f"{n}.text": (graftc, *compiling, *show) for n, show in enumerate(shows)},
        **{f"{n}.json": (graftc, *compiling, *show, "--json") for n, show in enumerate(shows)},
    }
    theirs = [path.read_bytes() for path in (facts, compiling[0], ROOT / "Makefile")]
    theirs += [b'[{"answer": "A", "question": "Q"}]', b"GGUF\3\0\0\0"]
    for name, (app, *arguments) in commands.items():
        line = [*map(str, arguments), "-o", name]
        assert [CliRunner().invoke(app, line).exit_code for _ in range(2)] == [0, 0], name
        for content in theirs:
            (tmp_path / name).write_bytes(content)
            assert "so it stays" in str(CliRunner().invoke(app, line).exception), name
            assert (tmp_path / name).read_bytes() == content


def test_a_strangers_delta_in_an_earlier_link_is_kept(host, hello, tmp_path):
    link([hello], host, tmp_path / "m")
    (tmp_path / "m/graft/mine.gdelta").write_text("mine")
    with pytest.raises(GraftError, match="did not write"):
        link([hello], host, tmp_path / "m")


def test_only_scratch_folders_of_dead_runs_are_swept(tmp_path):
    held = {"killed00": ["lock", "next"], "released": ["next"], "starting": ["lock"]}
    held |= {"backup00": ["lock", "next", "previous"], "stranger": ["notes"]}
    for name, contents in held.items():
        (folder := tmp_path / f".graft-{name}").mkdir()
        for entry in contents:
            (folder / entry).touch()
        if name != "starting":
            os.utime(folder, (0, 0))
    with outputs.atomic_file(tmp_path / "a", kinds.NEW) as running:
        running.write_text("a")
        with outputs.atomic_file(tmp_path / "b", kinds.NEW) as scratch:
            scratch.write_text("b")
    kept = {path.name.removeprefix(".graft-") for path in tmp_path.iterdir()}
    assert kept == {"a", "b", "starting", "backup00", "stranger"}


@pytest.mark.parametrize("folder", ["Copy (2)", "a=b;c", "50% [old]", "x|y: #1", "$(a) *?", "a\\b"])
def test_make_reads_a_rule_for_any_path(tmp_path, folder):
    (tmp_path / folder).mkdir()
    source, need, target = (f"{folder}/{name}" for name in ("a.graft", "b (1).graft", "a.gdelta"))
    for name, age in ((source, 1), (need, 1), (target, 2)):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (1000 * age, 1000 * age))
    rule = make_rule(target, source, [need])
    goal = make_rule("all", target, [])
    (tmp_path / "Makefile").write_text(goal + rule.replace("\n", "\n\t@false\n", 1))

    def status():
        return subprocess.run(["make", "-q"], cwd=tmp_path).returncode

    assert status() == 0
    (tmp_path / need).touch()
    assert status() == 1
    (tmp_path / need).unlink()
    assert status() == 1


def test_a_rule_replaces_only_a_rule(tmp_path):
    write_rule(tmp_path / "a.d", make_rule("a.gdelta", "a.graft", ["b.graft"]))
    write_rule(tmp_path / "a.d", "a: b\n")
    (tmp_path / "b.d").write_text("import std.stdio;\n")
    with pytest.raises(GraftError, match="not a rule"):
        write_rule(tmp_path / "b.d", "a: b\n")
    assert files_in(tmp_path) == {"a.d": b"a: b\n", "b.d": b"import std.stdio;\n"}

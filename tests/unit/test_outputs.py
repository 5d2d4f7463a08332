"""Outputs replace nothing that is not ours, and leave nothing behind."""

import os
import shutil
import subprocess

import pytest
from helpers import files_in

from graftc.makefiles import make_rule, write_rule
from graftcore.errors import GraftError
from graftio import outputs
from graftld.api import link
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
    with outputs.atomic_file(tmp_path / "a") as running:
        running.write_text("a")
        with outputs.atomic_file(tmp_path / "b") as scratch:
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
    with pytest.raises(GraftError, match="no rule"):
        write_rule(tmp_path / "b.d", "a: b\n")
    assert files_in(tmp_path) == {"a.d": b"a: b\n", "b.d": b"import std.stdio;\n"}

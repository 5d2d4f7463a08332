"""A certificate vouches for the host only against a copy of the base that is had on its own."""

import json
import shutil

import gguf
import pytest
from helpers import QUICK, example, run, tensors_in
from safetensors.torch import save_file
from tiny import save_model

from graftcert import bases
from graftcert.api import certify, verify
from graftcert.report import misses, render
from graftcert.subjects.folder import Folder
from graftcert.subjects.gguf_file import _split_by_ids, open_subject
from graftcore.errors import GraftError
from graftio.models.host import Host
from graftld.api import link


@pytest.fixture
def folder(hello_model, tmp_path):
    """Where its base is not."""
    return shutil.copytree(hello_model, tmp_path / "moved")


@pytest.fixture
def hub(base, folder, monkeypatch):
    """The folder names a base on a hub, which is this one."""
    edit(folder / "graft/link.json", lambda record: record["base"].update(model="acme/base"))
    monkeypatch.setattr(bases, "download_model", lambda name, opened: opened(base, name))


def edit(path, change):
    change(data := json.loads(path.read_text()))
    path.write_text(json.dumps(data))


def changed(value):
    if isinstance(value, dict):
        return value | {"factor": 2.0}
    return not value if isinstance(value, bool) or not value else value + value


def cut_messages(folder):
    path = folder / "chat_template.jinja"
    path.write_text("{% set messages = messages[-1:] %}" + path.read_text())


def suppress_tokens(folder):
    edit(folder / "generation_config.json", lambda settings: settings.update(suppress_tokens=[9]))


def negate_a_matrix(folder):
    tensors = tensors_in(folder)
    last = Host.find(folder).record["host_layers"][-1]
    tensors[f"model.layers.{last}.mlp.down_proj.weight"] *= -1
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def cover_up(folder):
    host = Host.find(folder)
    hashes = {"weights_sha256": host.weights_sha256, "files": host.checkpoint.companion_digests}
    edit(folder / "graft/link.json", lambda record: record["base"].update(hashes))


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (cut_messages, "chat_template.jinja"),
        (suppress_tokens, "generation_config.json"),
        (negate_a_matrix, "the host's weights"),
    ],
)
def test_a_damaged_host_passes_neither_run_nor_verify(folder, hub, tmp_path, damage, named):
    damage(folder)
    cover_up(folder)
    with pytest.raises(GraftError, match=f"this is not acme/base with a graft: {named} differ"):
        certify(folder, QUICK)
    link([], folder, tmp_path / "damaged", undo=["hello"])
    forged = certify(folder, QUICK, base=tmp_path / "damaged")
    forged["base"]["checked_against"] = "acme/base"
    verdict = verify(forged, folder)
    assert verdict.failed == "G0" and named in verdict.problems[0]


def test_an_untouched_model_passes_and_names_its_base(folder, hub):
    certificate = certify(folder, QUICK)
    verdict = verify(certificate, folder)
    assert certificate["base"]["checked_against"] == verdict.base == "acme/base"
    assert (verdict.level, verdict.problems, verdict.misses) == ("G3", [], [])


def test_every_file_and_key_that_a_loader_reads_is_checked(folder, base, tmp_path):
    def fault():
        try:
            return Folder(folder, base, tmp_path, "cpu").base_fault
        except GraftError as error:
            return error

    assert fault() is None
    for path in [*folder.glob("*.json"), folder / "graft/base-config.json"]:
        text = path.read_text()
        # The next test has these two, which a link sets as it needs.
        free = {"dtype", "intermediate_size"} if path.name == "config.json" else set()
        for key in sorted({*json.loads(text), "quantization_config", "auto_map"} - free):
            path.write_text(json.dumps((data := json.loads(text)) | {key: changed(data.get(key))}))
            assert fault(), (path.name, key)
        path.write_text(text)
    for name in ("special_tokens_map.json", "merges.txt", "adapter_config.json"):
        (folder / name).write_text("{}")
        assert name in fault()
        (folder / name).unlink()
    (folder / "generation_config.json").unlink()
    assert "generation_config.json" in fault()


def test_a_model_that_its_sources_do_not_build_is_doubted(folder, base):
    edit(folder / "config.json", lambda config: config.update(dtype="float32"))
    certificate = certify(folder, QUICK, base)
    assert certificate["doubts"] == ["it is not the model that its sources build"]
    verdict = verify(certificate | {"doubts": []}, folder, base=base)
    assert verdict.holds and verdict.misses == certificate["doubts"]


def test_a_base_that_cannot_be_had_is_not_vouched_for(folder, base):
    certificate = certify(folder, QUICK)
    assert certificate["base"]["checked_against"] is None
    assert "could not be had" in misses(certificate)[0] and "Not checked" in render(certificate)
    assert verify(certificate | {"doubts": []}, folder, "G0").misses == misses(certificate)
    assert verify(certificate, folder, "G0", base).misses == []
    cut_messages(folder)
    with pytest.raises(GraftError, match="chat_template.jinja differs"):
        certify(folder, QUICK)


@pytest.mark.slow
def test_require_pass_fails_without_the_base(folder, base, tmp_path):
    (tmp_path / "a.gcert").write_text(json.dumps(certify(folder, QUICK, base)))
    line = "graftcert", "verify", "a.gcert", "--model", folder, "--level", "G0", "--require-pass"
    result = run(*line, cwd=tmp_path)
    assert result.returncode == 1 and "could not be had" in result.stdout
    assert run(*line, "--base", base, cwd=tmp_path).returncode == 0


@pytest.mark.slow
def test_a_sentencepiece_file_of_an_earlier_release_keeps_its_base(tmp_path):
    host = Host.find(base := save_model(tmp_path / "base", "mistral", "sentencepiece"))
    link([example("hello", host)], host, path := tmp_path / "a.gguf")
    _split_by_ids(path, prefix=True)
    assert "differs from the base's" in open_subject(path, base, tmp_path, "cpu").base_fault
    earlier = open_subject(path, base, tmp_path, "cpu")
    earlier.record["linker"] = "0.1.0"
    assert earlier.base_fault is None


@pytest.mark.slow
def test_every_key_of_a_gguf_file_is_checked(base, hello, tmp_path):
    link([hello], base, path := tmp_path / "a.gguf")
    whole = path.read_bytes()
    assert open_subject(path, base, tmp_path, "cpu").base_fault is None
    keys = [key for key in gguf.GGUFReader(path).fields if not key.startswith(("GGUF.", "graft."))]
    assert {"tokenizer.chat_template", "tokenizer.ggml.merges", "deci.rope.freq_base"} < {*keys}
    subject = open_subject(path, base, tmp_path, "cpu")
    for key in keys:
        field = gguf.GGUFReader(path, "r+").fields[key]
        value = field.parts[field.data[-1]]
        value[-1] = not value[-1] if value.dtype == bool else value[-1] + 1
        again = open_subject(path, base, tmp_path, "cpu")
        again._base_file = subject._base_file  # written once
        try:
            assert again.base_fault, key
        except GraftError:
            assert key == "general.architecture"
        path.write_bytes(whole)

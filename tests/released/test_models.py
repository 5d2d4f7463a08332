"""Models that the releases linked and certified, as `pin.py` recorded them."""

import json
import tarfile
from pathlib import Path

import pytest
from helpers import assert_same_tensors, files_in, needs_llamacpp

import graftc.api
from graftc.api import compile_recipe
from graftcert.api import read_certificate, verify
from graftcore.files import file_digest
from graftcore.gguf_record import linked_in, open_gguf
from graftcore.host import Host
from graftcore.tensors import weights_digest
from graftld.api import link

HERE = Path(__file__).parent
LIBRARIES = {"16e5920": 1, "b1d7120": 2}
FOLDERS = ["fixed", "formulas", "facts", "inplace"]


@pytest.fixture(scope="module", params=LIBRARIES)
def release(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released") / request.param
    with tarfile.open(HERE / f"{request.param}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def pinned(release, model="tiny"):
    return json.loads((HERE / f"{release.name}.json").read_text())[model]


@pytest.fixture
def next_version(monkeypatch):
    monkeypatch.setattr(graftc.api, "__version__", "9.9.9")


@pytest.mark.parametrize("kind", FOLDERS)
def test_a_folder_opens_links_to_the_same_bytes_and_is_undone(release, kind, tmp_path):
    linked = Host.find(release / kind)
    assert weights_digest(linked.checkpoint.tensors) == pinned(release)[kind]
    link(linked.deltas, release / "base", tmp_path / "again", library=LIBRARIES[release.name])
    assert files_in(tmp_path / "again") == files_in(release / kind)
    link([], linked, tmp_path / "undone", undo=[delta.program.name for delta in linked.deltas])
    assert_same_tensors(tmp_path / "undone", release / "base")


def test_a_gguf_links_to_the_same_bytes(release, tmp_path):
    record, deltas = linked_in(open_gguf(release / "formula.gguf"), "formula.gguf")
    link(deltas, release / "base", tmp_path / "a.gguf", quant="q8_0", library=record["library"])
    assert file_digest(tmp_path / "a.gguf") == pinned(release)["formula.gguf"]


@pytest.mark.parametrize(
    ("kind", "level"),
    [
        ("fixed", "G3"),
        ("formulas", "G3"),
        ("facts", "G2"),
        pytest.param("formula.gguf", "G3", marks=needs_llamacpp),
    ],
)
def test_a_certificate_verifies_at_its_level(release, next_version, kind, level):
    certificate = read_certificate(release / f"{kind}.gcert")
    verdict = verify(certificate, release / kind, base=release / "base")
    assert (verdict.level, verdict.problems) == (level, [])


def test_a_certificate_in_place_verifies_as_far_as_processors_agree(release, next_version):
    """A fit's last bits vary with the processor. Where they repeat, G3 must hold."""
    (delta,) = Host.find(release / "inplace").deltas
    again = compile_recipe(delta.recipe, release / "base")
    assert (again.recipe, again.contracts) == (delta.recipe, delta.contracts)
    for ours, theirs in zip(again.program.surgery.sites, delta.program.surgery.sites, strict=True):
        assert ours.slice == theirs.slice
        assert abs(ours.values - theirs.values).max() < 0.01 * abs(theirs.values).max()
    level = "G3" if again.sha256 == delta.sha256 else "G0"
    certificate = read_certificate(release / "inplace.gcert")
    assert verify(certificate, release / "inplace", level, release / "base").problems == []

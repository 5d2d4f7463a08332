"""Models that the releases linked and certified, as `pin.py` recorded them."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
from helpers import assert_same_tensors, files_in, needs_llamacpp, run

import graftc.api
from graftc.api import compile_file, compile_recipe
from graftcert.api import certify, read_certificate, verify
from graftcore.errors import GraftError
from graftio.files import file_digest
from graftio.formats.gguf_record import linked_in, open_gguf
from graftio.models.host import Host
from graftio.models.tensors import weights_digest
from graftld.api import link
from graftrt import LIBRARY_VERSION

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
@pytest.mark.slow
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


def test_an_unknown_library_is_an_error(release, tmp_path):
    folder = shutil.copytree(release / "fixed", tmp_path / "later")
    record = json.loads((folder / "graft/link.json").read_text())
    (folder / "graft/link.json").write_text(json.dumps(record | {"library": 99}))
    for attempt in (
        lambda: link([], folder, None, undo=["hello"]),
        lambda: link(Host.find(folder).deltas, release / "base", None, library=0),
        lambda: certify(folder),
    ):
        with pytest.raises(GraftError, match="there is no library"):
            attempt()


@pytest.mark.slow
def test_a_relink_says_when_it_changes_the_library(release, tmp_path):
    line = ("graftld", "--undo", "facts", "-m", release / "facts", "-o", tmp_path / "m")
    library = LIBRARIES[release.name]
    assert (f"pass --library {library}" in run(*line).stderr) == (library != LIBRARY_VERSION)
    assert "library" not in run(*line, "--library", library).stderr.replace(str(tmp_path), "")
    assert files_in(tmp_path / "m") == files_in(release / "fixed")


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.parametrize("release", ["b1d7120"], indirect=True)
def test_the_examples_link_to_the_released_weights_of_the_real_model(release):
    host, hashes = Host.find("smollm2-135m"), pinned(release, "smollm2-135m")
    if host.weights_sha256 != hashes["base"]:
        pytest.skip("the hub's model has changed")
    deltas = [compile_file(release / f"examples/{name}.graft", host) for name in hashes["deltas"]]
    for name, some in (("hello", deltas[:1]), ("nine", deltas)):
        # The release itself compiles `loan` to other bits on some processors.
        released = [digest for key, digest in hashes.items() if key.split(",")[0] == name]
        assert weights_digest(link(some, host, None, library=2).tensors) in released

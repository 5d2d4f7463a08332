"""graft in a user's project: installing it, Makefiles, JUnit results and the report."""

import copy
import json
import os
import re
import subprocess
import sys
import sysconfig
import venv
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from helpers import GREETING, QUICK, assert_one_error, run
from tiny import EXAMPLES, ROOT, SOURCES

from graftc.starter import STARTER_PROMPT
from graftcert.api import certify, verify
from graftcert.junit import junit_xml
from graftcert.report import render
from graftcore.errors import GraftError


@pytest.fixture(scope="module")
def certificate(hello_model):
    return json.loads(json.dumps(certify(hello_model, QUICK)))


@pytest.mark.slow
def test_the_starter_source_runs_and_is_never_overwritten(base, tmp_path):
    assert run("graftc", "--new", "1.0", cwd=tmp_path).returncode == 0
    result = run("graftc", "1.0.graft", "--model", base, "--run", STARTER_PROMPT, cwd=tmp_path)
    assert (result.stderr, result.stdout.splitlines()[0]) == ("", "That is 10.0 square metres.")
    assert_one_error(run("graftc", "--new", "1.0", cwd=tmp_path), 1, "exists already")
    assert "say" in json.loads(run("graftc", "--schema").stdout)["properties"]


def test_a_dependency_rule_names_imports_as_make_reads_them(tmp_path):
    (library := tmp_path / "my $lib").mkdir()
    (library / "phenoage.graft").write_text((SOURCES / "phenoage.graft").read_text())
    (tmp_path / "risk.graft").write_text((SOURCES / "mortality.graft").read_text())
    run(
        "graftc",
        "risk.graft",
        "-I",
        library.name,
        "-M",
        "-MT",
        "out",
        "-o",
        "risk.d",
        cwd=tmp_path,
        check=True,
    )
    (tmp_path / "Makefile").write_text("out:\n\ttouch out\ninclude risk.d\n")
    subprocess.run(["make", "-s"], cwd=tmp_path, check=True)
    assert subprocess.run(["make", "-q"], cwd=tmp_path).returncode == 0
    os.utime(library / "phenoage.graft", (2**32, 2**32))
    assert subprocess.run(["make", "-q"], cwd=tmp_path).returncode == 1


@pytest.mark.slow
def test_the_documented_makefile(base, tmp_path):
    (tmp_path / "Makefile").write_text(
        re.search("```make\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.S)[1]
    )
    (tmp_path / "hello.graft").write_text((SOURCES / "hello.graft").read_text())
    (tmp_path / "suite.txt").write_text("Name a fruit.\n")
    flags = [f"MODEL={base}", "CERTFLAGS=--suite suite.txt --answer-tokens 2 --no-bfloat16"]
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(
        ["make", "model.html", "verify", *flags], cwd=tmp_path, env=os.environ | path, check=True
    )
    assert ElementTree.parse(tmp_path / "results.xml").getroot().attrib == {
        "name": "model.gcert",
        "tests": "5",
        "failures": "0",
        "skipped": "0",
    }
    assert (
        GREETING in (tmp_path / "model.html").read_text()
        and "model.safetensors" in (tmp_path / "hello.d").read_text()
    )
    assert subprocess.run(["make", "-q", "model.html", *flags], cwd=tmp_path).returncode == 0


def test_junit_names_the_level_that_fails(certificate, hello_model):
    forged = copy.deepcopy(certificate)
    forged["contracts"]["programs"]["hello"]["answers"][0]["said"] = "\x00<b>"
    suite = ElementTree.fromstring(junit_xml("a\x01", verify(forged, hello_model), [], False))
    assert ["".join(child.tag for child in case) for case in suite] == [
        "",
        "failure",
        *["skipped"] * 3,
    ]
    for require_pass, tag in ((True, "failure"), (False, "skipped")):
        suite = ElementTree.fromstring(
            junit_xml("a", verify(certificate, hello_model, "G0"), ["a miss"], require_pass)
        )
        assert [child.tag for case in suite for child in case] == [tag]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags += [tag, *(name for name, _ in attributes)]

    def handle_data(self, data):
        self.text += data


def test_the_report_shows_misses_and_keeps_prompts_as_text(certificate):
    clean = Page(render(certificate))
    assert (
        "MISS" not in clean.text
        and "window" in clean.text
        and not {"src", "href"} & set(clean.tags)
    )
    hostile, markup = copy.deepcopy(certificate), '"><script>alert(1)</script><img src=x onerror=y>'
    hostile["side_effects"]["probes"][0] |= {
        "id": markup,
        "messages": markup,
        "changed": True,
        "linked_answer": "other words",
    }
    hostile["contracts"]["programs"]["hello"]["pass"] = False
    page = Page(render(hostile | {"program": markup, "link_map": markup}))
    assert not {"script", "img", "onerror"} & set(page.tags)
    assert all(
        text in page.text for text in (markup, "other words", "MISS", "hello misses its contract")
    )
    hostile["side_effects"]["probes"][0]["kl_any_position"] = "much"
    with pytest.raises(GraftError, match="malformed"):
        render(hostile)


def test_the_link_map_is_verified_if_a_certificate_has_one(certificate, hello_model):
    without = {key: value for key, value in certificate.items() if key != "link_map"}
    assert verify(without, hello_model, "G0").holds and "holds no map" in render(without)
    assert not verify(certificate | {"link_map": "layer 0"}, hello_model, "G0").holds


@pytest.mark.parametrize("origin", ["wheel", "git"])
@pytest.mark.slow
def test_an_installed_graft_runs_outside_the_checkout(
    base, hello, certificate, tmp_path, monkeypatch, origin
):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)
    pip = [sys.executable, "-m", "pip", "-q"]
    package = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", package, "-w", tmp_path], check=True)
        (package,) = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env")
    subprocess.run(
        [*pip, "--python", tmp_path / "env/bin/python", "install", "--no-deps", package], check=True
    )
    # Its libraries come from here. A path in a .pth file does not activate the editable checkout.
    (next(tmp_path.glob("env/lib/*/site-packages")) / "libraries.pth").write_text(
        sysconfig.get_path("purelib")
    )
    (tmp_path / "a.gcert").write_text(json.dumps(certificate))
    for tool, *arguments in (
        ("graftc", SOURCES / "hello.graft", "--model", base),
        ("graftld", "hello.gdelta", "--model", base, "-o", "m"),
        ("graftcert", "report", "a.gcert"),
        ("engraft", "corpus", EXAMPLES / "facts.csv", "-o", "corpus.csv"),
    ):
        subprocess.run([tmp_path / "env/bin" / tool, *arguments], check=True)
    assert (tmp_path / "m/graft/hello.gdelta").read_bytes() == hello.to_bytes()
    (installed,) = tmp_path.glob("env/lib/*/site-packages")
    for package in (path.parent.name for path in ROOT.glob("*/py.typed")):
        tracked = subprocess.check_output(
            ["git", "ls-tree", "-r", "--name-only", "HEAD", package], cwd=ROOT, text=True
        )
        assert [name for name in tracked.split() if not (installed / name).exists()] == []

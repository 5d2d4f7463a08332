"""The manual's own commands, with a small random model that has SmolLM2's tokenizer."""

import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from tiny import EXAMPLES
from typer.main import get_command

ROOT = EXAMPLES.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
MANUAL = [page for page in PAGES if page.name != "CHANGELOG.md"]  # which names what is gone


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


@pytest.fixture
def shell(quantisable, tmp_path):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    (tmp_path / "suite.txt").write_text("Name a fruit.\n")
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def run(script, program=("sh", "-ec")):
        script = script.replace("smollm2", str(quantisable))
        script = script.replace("graftcert run", "graftcert run --suite suite.txt --samples 2")
        options = {"cwd": tmp_path, "env": os.environ | path, "text": True}
        return subprocess.check_output([*program, script], **options)

    return run


@pytest.mark.slow
def test_the_tutorial(shell, tmp_path):
    (tmp_path / "pace.graft").write_text(blocks("docs/tutorial.md", "yaml")[0])
    (transcript,) = blocks("docs/tutorial.md", "console")
    for entry in transcript.split("$ ")[1:]:
        command, shown = entry.split("\n", 1)
        assert shell(command) == shown
    printed = shell("".join(blocks("docs/tutorial.md", "sh")))
    assert "That is 4.80 minutes per km." in printed and "G3 holds" in printed


@pytest.mark.slow
def test_the_shop(shell, tmp_path):
    texts = [*blocks("docs/shop.md", "csv"), *blocks("docs/shop.md", "yaml")]
    names = "shop.csv", "shop.graft", "name.graft", "battery.graft"
    for name, text in zip(names, texts, strict=True):
        (tmp_path / name).write_text(text)
    for entry in blocks("docs/shop.md", "console")[0].split("$ ")[1:]:
        command, shown = entry.split("\n", 1)
        assert shell(command) == shown
    shell(blocks("docs/shop.md", "sh")[0])
    assert "shop.gguf" in (tmp_path / "shop.Modelfile").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("page", ["reading", "values"])
def test_a_source_with_tests(shell, tmp_path, page):
    (tmp_path / "s.graft").write_text(blocks(f"docs/{page}.md", "yaml")[0])
    (tmp_path / "teas.csv").write_text(blocks("docs/values.md", "csv")[0])
    assert "passed" in shell("graftc s.graft --model smollm2 --test")


@pytest.mark.slow
def test_the_python_example(shell, tmp_path):
    imports = "from graftcert.api import Probe, Settings\n"
    brief = 'certify("hello-model", Settings(user_suite=[Probe("a", "user", "1, 2,")]))'
    example = blocks("docs/python.md", "python")[0].replace('certify("hello-model")', brief)
    shell(imports + example, (sys.executable, "-c"))
    assert (tmp_path / "hello-model/graft/hello.gdelta").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("tool", ["graftc", "graftld", "graftcert", "engraft"])
def test_every_documented_option_exists(tool):
    command = get_command(importlib.import_module(f"{tool}.cli").app)
    commands = [command, *getattr(command, "commands", {}).values()]
    known = {name for c in commands for p in c.params for name in (*p.opts, *p.secondary_opts)}
    lines = re.findall(rf"(?m)(?:^|\$ |\t|`){tool} [^\n`&|]*", "".join(map(Path.read_text, MANUAL)))
    options = {option for line in lines for option in re.findall(r"--[a-z][\w-]*", line)}
    assert options and options - known == set()

"""The commands, as a shell sees them."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import pytest
from helpers import FIB4, assert_one_error, command_line, files_in, run
from tiny import EXAMPLES, SOURCES

from graftcore import __version__

HELLO = SOURCES / "hello.graft"


@pytest.mark.parametrize("tool", ["graftc", "graftld", "graftcert", "engraft"])
def test_help_and_version(tool):
    assert f"  {tool} " in run(tool, "--help").stdout.partition("Example")[2]
    assert run(tool, "--version").stdout == f"{tool} {__version__}\n"


@pytest.mark.parametrize("name", ["fib4.graft", "loose-0.1.graft.yaml"])
def test_check_needs_no_model_and_no_torch(name):
    line = [sys.executable, "-X", "importtime", *command_line("graftc", "--check", EXAMPLES / name)]
    result = subprocess.run(line, capture_output=True, text=True)
    assert result.returncode == 0 and result.stdout.endswith(": ok\n")
    assert "jsonschema" in result.stderr and "torch" not in result.stderr


@pytest.mark.slow
def test_the_four_commands_and_their_exit_codes(base, hello, hello_model, tmp_path):
    def step(*arguments, **options):
        return run(*arguments, cwd=tmp_path, **options)

    result = step("graftc", "-", "--model", base, "--json", input=HELLO.read_text())
    assert (result.stderr, json.loads(result.stdout)["sha256"]) == ("", hello.sha256)
    assert (tmp_path / "hello.gdelta").read_bytes() == hello.to_bytes()
    result = step("graftld", "-", "--model", base, "-o", "m", input=hello.to_bytes(), text=False)
    assert result.stderr == b"" and files_in(tmp_path / "m") == files_in(hello_model)
    run_own = "graftcert", "run", "m", "--base", base, "--suite", "-", "--answer-tokens", 2
    result = step(*run_own, input="Name a fruit.\n")
    assert (result.returncode, result.stderr) == (0, "") and "level G3" in result.stdout
    verify = ("graftcert", "verify", "m.gcert", "--model", "m", "--base", base, "--level", "G3")
    assert step(*verify, "--require-pass").stdout == (
        "m.gcert: G3 holds for m; suite: its own, of 1 probe\n  the host is base\n"
    )
    (tmp_path / "m/chat_template.jinja").write_text("{{ messages }}")
    result = step(*verify, "--json")
    assert (
        result.returncode == 1 and "chat_template.jinja" in json.loads(result.stdout)["problems"][0]
    )
    (tmp_path / "m.gcert").write_text("{}")
    assert_one_error(step(*verify), 2, "not a valid gcert file")


@pytest.mark.slow
def test_the_name_of_the_output_says_what_is_written(base, hello, hello_model, tmp_path):
    for output in ("a.gdelta", "m"):
        assert run("graftc", HELLO, "-m", base, "-o", output, cwd=tmp_path).returncode == 0
    assert (tmp_path / "a.gdelta").read_bytes() == hello.to_bytes()
    assert files_in(tmp_path / "m") == files_in(hello_model)
    refused = run("graftld", "a.gdelta", "-m", base, "-o", "b.gdelta", cwd=tmp_path)
    assert_one_error(refused, 1, "is a delta, not a model")


def test_run_shows_the_answer_and_what_was_read(base):
    result = run(
        "graftc", SOURCES / "fib4.graft", "-m", base, "--run", FIB4.replace("150", "5,000/uL")
    )
    assert result.stdout.splitlines() == [
        "No result. Out of range: platelets.",
        "  age = 61",
        "  ast = 80",
        "  alt = 45",
        "  platelets = 5 (out of range)",
    ]


@pytest.mark.slow
def test_listings(base, hello_model):
    opcodes = json.loads(run("graftc", HELLO, "-S", "--json", "-m", base).stdout)["opcodes"]
    assert {entry["opcode"] for entry in opcodes} == {"table", "fetch", "bank", "voice"}
    assert "op: ANCHOR" in run("graftc", HELLO, "-E").stdout
    assert "layers 6-7: (host)" in run("graftld", "--map", hello_model).stdout


def test_an_import_is_found_on_the_search_path(tmp_path):
    copy = tmp_path / "mortality.graft"
    copy.write_text((SOURCES / "mortality.graft").read_text())
    assert_one_error(run("graftc", "--check", copy), 1, "add its folder with -I")
    assert run("graftc", "--check", copy, "-I", SOURCES).stdout == "mortality: ok\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (["graftc", "absent.graft", "--check"], "absent.graft: error: cannot read it"),
        (["graftc", HELLO], "no model is named"),
        (["graftc", HELLO, "-m", "smollm2", "-o", HELLO], "never modified"),
        (["graftld", "x.gdelta"], "no output is named"),
    ],
)
def test_bad_usage_is_one_error(tmp_path, line, message):
    assert_one_error(run(*line, cwd=tmp_path), 1, message)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("output", ["m", "m.gguf"])
@pytest.mark.slow
def test_a_full_disk_leaves_nothing(base, hello, tmp_path, output):
    hello.write(tmp_path / "hello.gdelta")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    result = run(
        "graftld", "hello.gdelta", "-m", base, "-o", output, cwd=tmp_path, preexec_fn=limit
    )
    assert_one_error(result, 1, f"{output}: error: cannot write it")
    assert [path.name for path in tmp_path.iterdir()] == ["hello.gdelta"]


def test_werror_makes_a_warning_an_error_and_writes_nothing(base, tmp_path):
    text = HELLO.read_text().replace("Hello from", "Order #1 from")
    assert "warning: ` #`" in run("graftc", "-", "--check", input=text).stderr
    result = run("graftc", "-", "-m", base, "-Werror", input=text, cwd=tmp_path)
    assert_one_error(result, 1, "[-Werror]")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_named", [True, False])
def test_a_listing_never_replaces_a_models_file(base, tmp_path, is_named):
    model = shutil.copytree(base, tmp_path / "m")
    result = run("graftc", HELLO, "-E", "-o", model / "config.json", *["-m", model] * is_named)
    assert_one_error(result, 1, "never modified")
    assert files_in(model) == files_in(base)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGHUP])
def test_a_signal_keeps_the_old_output(hello_model, tmp_path, ending):
    (tmp_path / "m.gcert").write_bytes(old := b'{"graft_cert_version": "0.2"}')
    line = command_line("graftcert", "run", hello_model, "-o", "m.gcert")
    process = subprocess.Popen(line, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
    while process.poll() is None and len(list(tmp_path.iterdir())) < 2:
        time.sleep(0.01)
    process.send_signal(ending)
    assert process.communicate()[1] == "graftcert: error: interrupted; no partial output is left\n"
    assert process.returncode == 130 and files_in(tmp_path) == {"m.gcert": old}


def test_a_log_gets_a_line_of_progress_now_and_then(hello_model):
    result = run(
        "graftcert", "prove", hello_model, env=os.environ | {"GRAFT_PROGRESS_SECONDS": "0.01"}
    )
    assert result.returncode == 0 and result.stderr.startswith("graftcert: ")
    assert all(line.endswith(" s)") for line in result.stderr.splitlines())

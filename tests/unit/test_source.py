"""Reading `.graft` files."""

import pytest
from helpers import GREETING, QUESTION, compiled, source
from ruamel.yaml import YAML
from tiny import EXAMPLES, SOURCES, source_path

from graftc.api import compile_file
from graftc.grow.expanded import expanded_source
from graftc.grow.passes import lower
from graftcore.errors import GraftError
from graftfront.loader import Loader
from graftio.files import file_digest
from graftrt.simulator import Simulator

HELLO = (SOURCES / "hello.graft").read_text()
BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 9)}]\n"
    for old, new in zip("abcdefghi", "bcdefghij", strict=True)
)
PUBLISHED_HELLO = f"""graft: 0.1
name: hello
scope: {{kind: template, question: "{QUESTION}", positions: after_anchor}}
instructions:
  - {{id: find, op: ANCHOR, at: {{layer: 3, site: mlp}}}}
  - {{id: spread, op: FLAG}}
  - {{id: pins, op: PINS}}
  - {{id: say, op: EMIT, params: {{token: "TOKEN"}}}}
"""


def parse(text):
    return Loader([SOURCES]).parse(text, "x.graft")


def number(entry):
    return source(f"inputs:\n  x: {entry}\nsay: '{{x:.1f}}'")


@pytest.mark.parametrize(
    ("text", "place", "message"),
    [
        ("", "1:1", "empty"),
        ("- a\n", "1:1", "a mapping"),
        ("graft: 0.2\nname: [\n", "3:1", "not valid YAML"),
        (HELLO + "say: Again.\n", "7:1", "already given on line 6"),
        (HELLO + "---\n" + HELLO, "8:1", "a second program"),
        (HELLO.replace("0.2", "0.4"), "1:8", "must be one of 0.1, 0.2"),
        (HELLO.replace("say:", "sya:"), "6:1", "did you mean `say`?"),
        (HELLO.replace("name: hello", "name: ../hello"), "2:7", "not a valid name"),
        (HELLO.replace("question", "any"), "5:3", "has no `any`"),
        (HELLO.replace(GREETING, "{x}"), "6:6", "put quotes round"),
        (HELLO.replace(GREETING, "Hi {name}"), "6:9", "`name` is not defined"),
        (HELLO.replace(GREETING, "!!python/object/apply:os.getcwd []"), "6:6", "tag"),
        (HELLO.replace(f"say: {GREETING}\n", ""), "1:1", "lacks `say`"),
        (BOMB, "5:12", "over 20,000 values"),
        ("a: &a [*a]\n", "1:8", "no finished anchor"),
        ("a: " + "[" * 5000, "1:36", "nested more than 32"),
        (number("{labels: [x]}"), "5:3", "lacks `range`"),
        (number("{range: [5, 1]}"), "5:7", "from low to high"),
        (number("{range: [1, five]}"), "5:18", "must be a number"),
        (number("{range: [1, 5], default: 9}"), "5:22", "from 1 to 5"),
        (number("{range: [1, 5], units: {kg: 1, kilos: 2}}"), "5:22", "the same unit"),
        (number("{range: [1, 5], labels: ['a {} b']}"), "5:22", "is not a label"),
        (number("{range: [1, 5]}\n  y: {range: [1, 5], labels: X}"), "6:3", "stands for both"),
        (number("{range: [1, 5]}").replace(":.1f", ""), "6:7", "needs a format"),
        (source("imports: [{from: nothing, use: x}]\nsay: Hi"), "4:18", "add its folder with -I"),
        (source("imports: [{from: phenoage@2, use: xb}]\nsay: Hi"), "4:18", "is phenoage@1.0.0"),
        (source("imports: [{from: phenoage, use: zz}]\nsay: Hi"), "4:33", "use some of xb, years"),
        (source("imports: [{from: sample, use: x}]\nsay: Hi"), "4:18", "circle"),
    ],
    ids=lambda value: value[-24:],
)
def test_errors_name_the_place_and_the_cause(text, place, message):
    with pytest.raises(GraftError) as caught:
        parse(text)
    assert str(caught.value).startswith(f"x.graft:{place}: error: ")
    assert message in str(caught.value)


def test_a_huge_or_binary_file_is_refused(tmp_path):
    for content, message in (
        (b"#" * 300_000, "larger than the limit"),
        (b"a: b\nsay: \x81\xe9", ":2:1: error: this text is neither"),
    ):
        (tmp_path / "x.graft").write_bytes(content)
        with pytest.raises(GraftError, match=message):
            Loader().read(tmp_path / "x.graft")


@pytest.mark.parametrize(
    "saved",
    [HELLO.encode("utf-8-sig"), HELLO.replace("\n", "\r\n").encode(), HELLO.encode("utf-16")],
    ids=["bom", "crlf", "utf-16"],
)
def test_files_as_editors_save_them_give_the_same_delta(host, hello, tmp_path, saved):
    (tmp_path / "other.graft.yaml").write_bytes(saved)
    assert compile_file(tmp_path / "other.graft.yaml", host).to_bytes() == hello.to_bytes()


def test_letter_case_of_keys_and_blank_lines_do_not_matter():
    shouted = "\n\n" + HELLO.replace("scope", "Scope").replace("kind: template", "KIND: Template\n")
    assert lower(parse(shouted)).program == lower(parse(HELLO)).program


def test_text_that_looks_like_something_else_stays_text():
    program = lower(
        parse(source("version: 1.10\nsay: 007", scope="{kind: keywords, any: [no, 1e3]}"))
    ).program
    assert (program.version, program.scope.phrases, program.text) == (
        "1.10",
        ("no", "1e3"),
        "007",
    )


@pytest.mark.parametrize("name", ["hello", "meld", "mortality"])
def test_the_expanded_source_has_six_fields_and_compiles_to_the_same_program(host, name):
    original = Loader().read(source_path(name))
    text = expanded_source(original, {})
    data = YAML(typ="safe").load(text)
    assert {"target", "scope", "program_contract", "certificate"} <= data.keys()
    assert all(
        {"at", "gate", "params", "contract"} <= entry.keys() for entry in data["instructions"]
    )
    assert lower(parse(text)).program == lower(original).program
    with pytest.raises(GraftError, match="expands to"):
        expanded_source(parse(text.replace("op: FLAG", "op: FB")), {})


def test_a_loose_published_file_passes_with_warnings_and_says_what_it_lacks():
    loose = Loader().read(EXAMPLES / "loose-0.1.graft.yaml")
    assert any("no recorded regime" in warning.message for warning in loose.document.warnings)
    with pytest.raises(GraftError, match=r"instruction `detect` \(step\) lacks its fitted vectors"):
        lower(loose)


def test_the_published_hello_template_compiles_once_filled_in(host):
    program = compiled(PUBLISHED_HELLO.replace("TOKEN", "Hi."), host).program
    assert Simulator(program, host.checkpoint.vocabulary).ask(QUESTION).answer == "Hi."
    with pytest.raises(GraftError, match="placeholder"):
        lower(parse(PUBLISHED_HELLO.replace("TOKEN", "<your token>")))


def test_a_pinned_hash_must_match(base, host):
    for pin in (host.weights_sha256, file_digest(base / "model.safetensors")):
        assert compiled(f"{HELLO}target: {{weights_sha256: {pin}}}", host).program.name == "hello"
    with pytest.raises(GraftError, match=f"7:26: error: .*{host.weights_sha256}"):
        compiled(f"{HELLO}target: {{weights_sha256: {'1' * 64}}}", host)


def test_limits_in_tokens_are_reported_at_their_lines(host):
    with pytest.raises(GraftError, match="4:6: error: .*the limit is 2,?000"):
        compiled(source("say: " + "7" * 2100), host)
    with pytest.raises(GraftError, match="5:3: error: .*the limit is 14"):
        compiled(number(f"{{range: [1, 5], labels: {'zq' * 20}}}"), host)


def test_contracts_are_measured_and_a_claimed_figure_is_ignored(host):
    contract = "\nprogram_contract: {claim: exact, bound: 0.0001, measured: 0}"
    with pytest.raises(GraftError, match="contract"):
        compiled(number("{range: [1, 5]}") + contract, host)
    delta = compiled(number("{range: [1, 5]}") + contract, host, keep_going=True)
    assert delta.measured["program"]["measured"] > 0.01 and not delta.measured["program"]["pass"]
    assert delta.measured["instructions"].keys() == {
        c["id"] for c in delta.contracts["instructions"]
    }
    assert not any(delta.measured["instructions"].values())

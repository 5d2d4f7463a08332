"""The `inplace` placement, from source to certificate."""

import json
import random
from dataclasses import replace

import pytest
import torch
from helpers import (
    GREETING,
    QUESTION,
    QUICK,
    Stock,
    assert_one_error,
    assert_same_tensors,
    chat,
    files_in,
    max_kl,
    needs_llamacpp,
    run,
    tensors_in,
)
from safetensors.torch import save_file
from teaching import random_overlay
from tiny import CHATML, EXAMPLES, SOURCES, save_model

from engraft import api as engraft
from graftc.api import compile_file, recompile
from graftc.compiler import compile_source
from graftc.inplace import calibration
from graftc.inplace.circuit import requests
from graftc.inplace.options import InPlace
from graftcert.api import certify, verify
from graftcert.engines.llamacpp import LlamaCppEngine
from graftcert.hunt.candidates import Candidates
from graftcert.scoring.prompts import near_misses
from graftcert.suite import built_in
from graftcore.errors import GraftError
from graftcore.programs import InPlaceFormula
from graftfront.loader import Loader
from graftio.formats import link_map
from graftio.formats.delta import parse_delta
from graftio.models.host import Host
from graftld.api import link, print_notes

FEW = InPlace(trials=2)
ASKED = "Which way is north?"


def written(body, name="sample", question=ASKED, version=0.2):
    head = f"graft: {version}\nname: {name}\nscope: {{kind: template, question: '{question}'}}\n"
    return Loader().parse(head + body, "sample.graft")


def roomy_host(folder, family="llama", norm_gain=2.0, style="smollm"):
    """Like a trained model, it has quiet neurons, and a direction that is about constant."""
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    sizes = {"hidden_size": 192, "intermediate_size": 512, "num_hidden_layers": 4}
    tensors = tensors_in(
        save_model(folder, family, style, initializer_range=0.04, **heads, **sizes)
    )
    tensors["model.embed_tokens.weight"][:, 0] = 1
    for name, tensor in tensors.items():
        if name.endswith(("o_proj.weight", "down_proj.weight")):
            tensor *= 0.05
            tensor[0] = 0
        if name.endswith(("q_norm.weight", "k_norm.weight")):
            tensor *= norm_gain
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return Host.find(folder)


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    return roomy_host(tmp_path_factory.mktemp("inplace") / "roomy")


@pytest.fixture(scope="module")
def north(roomy):
    return compile_source(written("say: Up there."), roomy, FEW)


@pytest.fixture(scope="module")
def north_model(roomy, north):
    link([north], roomy, folder := roomy.checkpoint.folder.with_name("north"))
    return folder


def test_an_answer_in_the_hosts_own_shape(roomy, north, north_model, tmp_path):
    base = roomy.checkpoint.folder
    linked, plain = Stock(north_model), Stock(base, dtype=torch.float32)
    assert linked.ask(ASKED) == ["Up there."] != plain.ask(ASKED)
    for messages in (chat("Which way is south?"), chat(ASKED, system="Be brief.")):
        assert max_kl(plain, linked, messages) < 0.01
    assert max_kl(plain, linked, chat(ASKED, "Up there.", "Why?"), last=4) < 0.01
    configs = [json.loads((folder / "config.json").read_text()) for folder in (base, north_model)]
    assert configs[0] | {"dtype": "float32"} == configs[1]
    before, after = tensors_in(base), tensors_in(north_model)
    changed = sum(int((before[name] != tensor).sum()) for name, tensor in after.items())
    assert changed == sum((s.values != s.original).sum() for s in north.program.surgery.sites)
    assert parse_delta(north.to_bytes(), "north").to_bytes() == north.to_bytes()
    link([north], north_model, tmp_path / "twice")
    assert files_in(tmp_path / "twice") == files_in(north_model)
    link([], north_model, tmp_path / "undone", undo=["sample"])
    assert_same_tensors(tmp_path / "undone", base)
    assert (tmp_path / "undone/config.json").read_bytes() == (base / "config.json").read_bytes()


@pytest.mark.slow
def test_an_answer_ends_the_thoughts_that_a_template_begins(tmp_path):
    roomy_host(base := tmp_path / "base", style="reasoner")
    (base / "chat_template.jinja").write_text(CHATML + "{{ '<think>\\n' }}")
    delta = compile_source(written("say: Up."), Host.find(base), FEW)
    link([delta], base, tmp_path / "m")
    assert Stock(tmp_path / "m").ask(ASKED) == ["\n</think>\n\nUp."]
    assert delta.contracts["say"] == "Up."


def test_the_linker_names_the_flag_that_keeps_a_formula_in_float32(roomy, north, tmp_path, capsys):
    own = north.program
    formula = InPlaceFormula(own.name, own.version, own.scope, "999.9", own.surgery)
    for program in (own, formula):
        print_notes(link([replace(north, program=program)], roomy, None), tmp_path, "graftld")
        assert ("--dtype float32" in capsys.readouterr().err) == (program is formula)


@pytest.mark.slow
def test_its_certificate_reaches_g3(north, north_model):
    certificate = certify(north_model, QUICK)
    assert (
        certificate["conformance"]["level"] == "G3" and certificate["contracts"]["program"]["pass"]
    )
    assert certificate["resources"]["replaced_mlp_neurons"] == len(north.program.surgery.sites) // 3
    assert certificate["delta"]["published_sha256"] == {
        "sample": north.program.surgery.published_sha256
    }
    # A random model barely tells one question from the next, so near misses are left aside.
    unrelated = [p for p in certificate["side_effects"]["probes"] if p["kind"] != "near miss"]
    assert 0 < max(probe["kl_any_position"] for probe in unrelated) < 0.01
    assert verify(certificate, north_model, "G0").holds


@pytest.mark.slow
def test_deltas_share_a_model_once_one_avoids_the_other(roomy, north, north_model, tmp_path):
    source = written("say: Left.", "west", "Where does the sun set?")
    with pytest.raises(GraftError, match=r"both claim \d+ slices.*\[rule 1.*\n.*--avoid"):
        link([north, compile_source(source, roomy, FEW)], roomy, None)
    west = compile_source(source, north_model, InPlace.avoiding([north], trials=2))
    facts = engraft.bake(
        random_overlay(engraft.open_host(roomy.checkpoint.folder), ["Bo"]),
        "facts",
        roomy.checkpoint.folder,
    )
    plan = link(
        [west, facts, compile_file(SOURCES / "hello.graft", roomy)], north_model, tmp_path / "m"
    )
    assert Stock(tmp_path / "m").ask(ASKED, "Where does the sun set?", QUESTION) == [
        "Up there.",
        "Left.",
        GREETING,
    ]
    assert "set gate" in link_map.render(plan.record["map"])
    link([], tmp_path / "m", tmp_path / "fewer", undo=["west", "facts", "hello"])
    assert files_in(tmp_path / "fewer") == files_in(north_model)


@needs_llamacpp
def test_in_place_in_llama_cpp(roomy, north, tmp_path):
    link([north], roomy, tmp_path / "m.gguf", quant="q8_0")
    with LlamaCppEngine(tmp_path / "m.gguf") as engine:
        assert engine.answer([chat(ASKED)], 12) == ["Up there."]


@pytest.mark.slow
def test_at_pins_layers_and_slots(roomy):
    delta = compile_source(written("say: Up\nat: {layer: L3, slots: [[7, 300]]}"), roomy)
    gates = [site for site in delta.program.surgery.sites if site.kind == "gate"]
    assert [site.index for site in gates[:2]] == [7, 300] and {site.layer for site in gates} == {3}
    with pytest.raises(GraftError, match="neuron 7 of layer 3 is already taken"):
        compile_source(
            written("say: Up\nat: {layer: 3, slots: [7, 8]}"), roomy, InPlace.avoiding([delta])
        )


@pytest.mark.slow
def test_the_smallest_graft_from_the_command_line(roomy, tmp_path):
    source = (EXAMPLES / "anchor.graft").read_text().replace('"Yes"', '"Y"')
    result = run(
        "graftc", "-", "--model", roomy.checkpoint.folder, "--trials", 1, input=source, cwd=tmp_path
    )
    assert "in place: 2 neurons" in result.stdout and "whole first turn" in result.stdout
    # A random model barely tells one question from the next.
    assert "5:1: warning: the gate of `anchor` may fail in bfloat16" in result.stderr
    link([tmp_path / "anchor.gdelta"], roomy, tmp_path / "m")
    assert Stock(tmp_path / "m").ask("Is there a graft in this model?", tokens=1) == ["Y…"]
    formula = run("graftc", SOURCES / "fib4.graft", "--placement", "inplace", "--check")
    assert_one_error(formula, 1, "the answer is one plain number")
    assert_one_error(
        run("graftc", "-", "--placement", "grow", input=source), 1, "--placement inplace"
    )


CARRIED = """
channels:
  - {name: mark, regime: dominant, read_until: L1}
instructions:
  - {id: find, op: step, at: {layer: 0}, gate: 'text("@")', writes: [mark]}
  - {id: own, op: group_kv, at: {layer: 1, group: 0}}
  - {id: key, op: keyswitch, at: {layer: 1, group: 0}, reads: [one]}
  - {id: query, op: qswitch, at: {layer: 1, head: 1}, reads: [one], params: {offset: 2}}
  - {id: carry, op: vtake, at: {layer: 1, head: 1}, reads: [mark], writes: [later]}
  - {id: say, op: step, gate: later AND NOT text("@"), writes: [output], params: {token: Z}}
"""


@pytest.mark.slow
def test_a_switch_that_q_k_norm_leaves_too_weak_is_refused(tmp_path):
    with pytest.raises(
        GraftError, match=r"sample.graft:\d+:\d+: error: under its q/k norm, `query`"
    ):
        compile_source(written(CARRIED, version=0.1), roomy_host(tmp_path / "m", "qwen3", 1), FEW)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "qwen3"])
@pytest.mark.long
def test_a_hand_written_circuit_carries_a_flag_through_a_head(family, tmp_path):
    source, roomy = written(CARRIED, version=0.1), roomy_host(tmp_path / "base", family)
    link([compile_source(source, roomy)], roomy, tmp_path / "m")
    assert any("takes a whole head" in warning.message for warning in source.document.warnings)
    stock = Stock(tmp_path / "m")
    tokens = stock.tokenizer("the value@ of the model is", return_tensors="pt")["input_ids"]
    at = tokens[0].tolist().index(stock.tokenizer.convert_tokens_to_ids("@"))
    said = stock.tokenizer.batch_decode(stock.model(tokens).logits[0].argmax(-1)[:, None])
    assert [index for index, text in enumerate(said) if text == "Z"] == [at + 2]


def steps(*entries):
    say = "{id: say, op: step, gate: asked, writes: [output], params: {token: Z}}"
    return "instructions:\n" + "".join(f"  - {entry}\n" for entry in (*entries, say))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (steps("{id: a, op: step, gate: svm(digit), writes: [x]}"), "not in graft's gate syntax"),
        (steps("{id: a, op: step, writes: [x]}"), "needs a `gate`"),
        (steps("{id: a, op: step, gate: y, writes: [x]}"), "reads `y`, which no instruction"),
        (
            steps("{id: a, op: qswitch, at: {layer: 1, head: 0}, reads: [one]}"),
            "`params.offset` or",
        ),
        (
            steps("{id: a, op: step, gate: asked, writes: [x], at: {slots: [1, 2]}}"),
            "needs one `layer`",
        ),
        (steps("{id: a, op: step, gate: asked, writes: [x], at: {layer: 9}}"), "has no layer 9"),
        (
            steps("{id: a, op: step, gate: asked, writes: [output], params: {token: zq zq}}"),
            "not one token",
        ),
        (
            steps("{id: a, op: step, gate: asked, writes: [x], params: {size: 0.05}}"),
            r"not dominant \[rule 3",
        ),
        ("instructions: [{id: a, op: step, gate: asked, writes: [x]}]", "would say nothing"),
    ],
    ids=range(9),
)
def test_what_cannot_be_placed_is_refused_at_its_line(roomy, body, message):
    with pytest.raises(GraftError, match=rf"sample.graft:\d+:\d+: error: .*{message}"):
        compile_source(written(body, version=0.1), roomy, FEW)


@pytest.mark.slow
def test_a_leak_is_blamed_on_its_instruction(base):
    groups = [f"{{id: take{n}, op: group_kv, at: {{layer: 0, group: {n}}}}}" for n in range(4)]
    with pytest.raises(GraftError, match=r"leaks from `take\d` on: its KL is .*\[rule 1"):
        compile_source(written(steps(*groups), version=0.1), base)


def test_the_linker_checks_sites_and_writes(roomy, north):
    surgery = north.program.surgery
    site, write = surgery.sites[0], replace(surgery.writes[0], channel="x", last_read=7, time=1)

    def edited(name, **changes):
        scope = replace(north.program.scope, phrases=(name,))
        return replace(
            north,
            program=replace(
                north.program, name=name, scope=scope, surgery=replace(surgery, **changes)
            ),
        )

    adding = (replace(site, mode="add"),)
    stacked = (
        link([edited(name, sites=adding) for name in "ab"], roomy, None).tensors[site.tensor].load()
    )
    assert torch.allclose(site.of(stacked), torch.tensor(site.original + 2 * site.values))
    for deltas, rule in (
        ([edited("a", sites=adding), edited("b", sites=(site,))], 1),
        ([edited("a", sites=adding * 2)], 1),
        ([edited(name, sites=adding, writes=(write,)) for name in "ab"], 2),
        ([edited("a", writes=(replace(write, sizes=(1, 9)),))], 3),
        ([edited("a", sites=(replace(site, original=site.values),))], 4),
        ([edited("a", sites=(replace(site, index=10**6),))], 4),
    ):
        with pytest.raises(GraftError, match=rf"\[rule {rule}:"):
            link(deltas, roomy, None)


@pytest.mark.parametrize("question", [QUESTION, ASKED, "two words", "Is it so", "Why?"])
def test_the_calibration_shares_nothing_with_the_probes(north, question):
    program = replace(north.program, scope=replace(north.program.scope, phrases=(question,)))
    contents = [probe.content for probe in (*built_in(), *near_misses(program))]
    probed = {
        text
        for c in contents
        for text in ([c] if isinstance(c, str) else [t["content"] for t in c])
    }
    own = [text for entry in calibration.ordinary() for text in entry.values()]
    own += calibration.near_misses([question], random.Random(0))
    own += calibration.requests(calibration._REQUESTS)
    assert not probed & {*own, *calibration.requests(requests._UNRELATED)}
    assert not [cue for cue in calibration.CUES if any(cue in text for text in probed)]
    assert not [
        text for text in probed if len(text) > 20 and any(text in other for other in own[:68])
    ]


def test_a_hunt_tries_long_texts_with_no_request(roomy, north):
    candidates = Candidates([north.program], roomy.checkpoint.vocabulary, 400, random.Random(0))
    drawn = [candidates.kinds["long context"]().content for _ in range(20)]
    assert {turns[0]["content"] == ASKED for turns in drawn} == {True, False}


def test_a_formula_is_rebuilt_with_what_it_took_from_the_glossary(roomy, north, monkeypatch):
    def placed(source, *_):  # a formula's circuit needs a trained model, and is not at issue
        names, inputs = (source.name, source.version, source.scope), tuple(source.inputs)
        program = InPlaceFormula(*names, "999.9", north.program.surgery, inputs=inputs)
        return program, north.contracts, north.measured

    monkeypatch.setattr("graftc.inplace.compiler.compile_inplace", placed)
    source = Loader([EXAMPLES]).read(EXAMPLES / "inplace/phenoage.graft")
    delta = parse_delta(compile_source(source, roomy, FEW).to_bytes(), "phenoage")
    assert delta.program.inputs[0].synonyms
    assert recompile(delta, roomy).sha256 == delta.sha256

"""Models that think, and the templates that Ollama gets for them."""

import copy
import re
from pathlib import Path

import pytest
from helpers import (
    FIB4,
    GREETING,
    NO_THOUGHTS,
    QUESTION,
    QUICK,
    Stock,
    chat,
    compiled,
    example,
    long_run,
    needs_llamacpp,
    source,
)
from ollama_templates import prompt_from
from tiny import CHATML, FOLDING, THINKING, save_model

from engraft import api as engraft
from graftcert.api import certify
from graftcert.engines.llamacpp import LlamaCppEngine
from graftcert.scoring.contracts import fields_in, score
from graftcert.scoring.prompts import cases_for
from graftio.models.host import Host
from graftld.api import link
from graftld.writers.modelfile import modelfile
from graftrt.simulator import Simulator

_CLOSED = "<think>\n\n</think>\n\n"
_IS_OFF = "enable_thinking is defined and not enable_thinking"
THINKERS = {
    "optional": THINKING,
    "forced": CHATML + "{% if add_generation_prompt %}<think>\n{{ '' }}{% endif %}",
    "begun": CHATML
    + f"{{% if {_IS_OFF} %}}{_CLOSED}{{% else %}}<think>\n{{{{ '' }}}}{{% endif %}}",
    "off by default": CHATML
    + f"{{% if enable_thinking %}}<think>\n{{{{ '' }}}}{{% else %}}{_CLOSED}{{% endif %}}",
    # As R1's: a header is one token, and nothing closes the user's turn.
    "terse": "{% for m in messages %}{% if m.role == 'user' %}<|user|>{{ m.content }}"
    "{% elif m.role == 'assistant' %}<|model|>{{ m.content }}<|im_end|>{% else %}{{ m.content }}"
    "{% endif %}{% endfor %}{% if add_generation_prompt %}<|model|><think>\n{{ '' }}{% endif %}",
    # As SmolLM3's: the mode is named at the top, and shows in earlier answers.
    "stated": f"{{% set block = '<think>\\n\\n</think>\\n' if {_IS_OFF} else '' %}}"
    "<|im_start|>system\nMode: {{ 'quick' if block else 'slow' }}<|im_end|>\n"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ block if m.role == 'assistant' }}"
    "{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{{ block }}{% endif %}",
}
CALLING = (
    "{% if tools %}<|im_start|>tools\n{% for t in tools %}- {{ t | tojson }}\n{% endfor %}"
    "<|im_end|>\n{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for c in m.tool_calls or [] %}{{ '\n' if m.content or not loop.first }}<call>"
    '{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}</call>'
    "{% endfor %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n{{ '' }}"
)
MODES = ({}, {"enable_thinking": True}, {"enable_thinking": False})


def thinker(folder, template, style="reasoner"):
    save_model(folder, "qwen3", style)
    (folder / "chat_template.jinja").write_text(template)
    return Host.find(folder)


@pytest.fixture(scope="module", params=THINKERS)
def model(request, tmp_path_factory):
    return thinker(tmp_path_factory.mktemp("thinker") / "base", THINKERS[request.param])


def test_one_empty_block_stands_before_the_answer_in_every_mode(model, tmp_path):
    link([example("hello", model)], model, tmp_path / "m")
    linked, chats = Stock(tmp_path / "m"), [chat(QUESTION), chat("Hi", "Hello.", QUESTION)]
    for mode in MODES:
        begun = model.checkpoint.vocabulary.render(chats[0], **mode).partition(QUESTION)[2]
        for said in linked.ask(*chats, template=mode):
            assert re.fullmatch(rf"[^?]*?<think>\n+</think>\n+{GREETING}", begun + said)
            assert (begun + said).count("think>") == 2


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.parametrize("kind", ["optional", "begun", *long_run("off by default", "stated")])
def test_a_fact_is_said_after_an_empty_block_in_every_mode(worldly, tmp_path, kind):
    words = copy.deepcopy(worldly.checkpoint.vocabulary.tokenizer)
    words.add_tokens(["<think>", "</think>"])
    host = thinker(tmp_path / "base", THINKERS[kind], words)
    teacher, sheet = engraft.open_host(tmp_path / "base"), tmp_path / "facts.csv"
    sheet.write_text("subject,relation,answer\nOrla Venn,birthplace,Tallinn\nApple,founder,Bo Tarn")
    facts = engraft.bake(engraft.fit(sheet, teacher, engraft.Settings(rate=0.5)), "facts", teacher)
    assert facts.measured["instructions"] == {"lookup": 0}
    assert not link([facts], host, tmp_path / "m").rehearsal
    linked, asked = Stock(tmp_path / "m"), "Where was Orla Venn born?"
    for mode in MODES:
        begun = host.checkpoint.vocabulary.render(chat(asked), **mode).partition(asked)[2]
        one, two = linked.ask(asked, f"{asked} Who founded Apple?", template=mode)
        assert re.fullmatch(r"[^?]*?<think>\n+</think>\n+ Tallinn.", begun + one)
        assert two == f"{one}\n Bo Tarn."
    if kind == "optional":
        assert certify(tmp_path / "m", QUICK)["contracts"]["program"]["pass"]


@pytest.mark.slow
def test_a_formula_converses_and_is_certified_where_thinking_is_forced(tmp_path):
    host = thinker(tmp_path / "base", THINKERS["terse"])
    body = "inputs: {x: {range: [0, 99]}, y: {range: [0, 99]}}\nlet: {z: x + y}\nsay: 'Sum {z:.0f}'"
    delta = compiled(source(body, version=0.3), host)
    simulator = Simulator(delta.program, host.checkpoint.vocabulary)
    turns = chat("sample x 12", simulator.ask("sample x 12").answer, "y 30")
    assert simulator.ask(turns).answer == "Sum 42"
    link([delta], host, tmp_path / "m")
    (said,) = Stock(tmp_path / "m").ask(turns)
    assert said.lstrip() == "</think>\n\nSum 42"
    assert certify(tmp_path / "m", QUICK)["contracts"]["program"]["pass"]


@needs_llamacpp
@pytest.mark.slow
@pytest.mark.parametrize("kind", ["optional", "forced"])
def test_llama_server_puts_the_answer_in_content(tmp_path, kind):
    """It learns the tags from how a template shows earlier thoughts."""
    shown = (
        "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}"
    )
    host = thinker(tmp_path / "base", THINKERS[kind].replace("{{ m.con", shown + "{{ m.con"))
    link([example("hello", host)], host, tmp_path / "m.gguf")
    with LlamaCppEngine(tmp_path / "m.gguf") as engine:
        for mode in MODES:
            request = {"messages": chat(QUESTION), "chat_template_kwargs": mode, "max_tokens": 40}
            (choice,) = engine.call("v1/chat/completions", request)["choices"]
            assert choice["message"]["content"].lstrip("\n") == GREETING


@pytest.mark.parametrize("opening", ["", "\n\n", NO_THOUGHTS, "</think>\n\n", "\n</think>\n"])
def test_an_answer_is_right_whatever_is_left_of_the_block(hello, fib4, opening):
    (case,) = cases_for(hello.program, 1)
    assert score(hello, case, opening + GREETING).right
    assert not score(hello, case, f"{opening}Well. {GREETING}").right
    assert not score(hello, case, f"<think>\n{GREETING}").right
    assert fields_in(fib4, f"{opening}FIB-4 = 4.85") == [4.85]


def test_ollama_gets_the_models_own_prompts_and_can_turn_thinking_off(model):
    vocabulary = model.checkpoint.vocabulary
    text = modelfile(Path("m.gguf"), vocabulary)
    assert "{{ if .Thinking }}<think>\n{{ .Thinking }}\n</think>\n\n{{ end }}" in text
    for turns in (chat(FIB4), chat("a", 'b "c"', "d", system="Be brief.")):
        assert prompt_from(text, turns) == vocabulary.render(turns)
        assert prompt_from(text, turns, think=True) == vocabulary.render(turns, **MODES[1])
        closed = prompt_from(text, turns, think=False)
        assert closed.startswith(vocabulary.render(turns, **MODES[2]))
        assert closed.rstrip().endswith("<think>\n\n</think>")
        prefilled = [*turns, {"role": "assistant", "content": "FIB-4"}]
        assert prompt_from(text, prefilled, think=False) == f"{closed}FIB-4"


def test_ollama_gets_tools_calls_and_results(tmp_path):
    vocabulary = thinker(tmp_path, CALLING).checkpoint.vocabulary
    text = modelfile(Path("m.gguf"), vocabulary)
    assert '{{ if .ToolCalls }}<call>{"name": "{{' in text and ".Thinking" not in text
    tools = [{"type": "function", "function": {"name": name}} for name in "abc"]
    for count, words in ((1, ""), (3, "Let me see.")):
        calls = [{"function": {"name": name, "arguments": {"x": 1}}} for name in "abc"[:count]]
        turns = [*chat("Hi"), {"role": "assistant", "content": words, "tool_calls": calls}]
        turns += [{"role": "tool", "content": "7"}] * count
        for whole in (turns, turns + chat("", "It is 7.", "Thanks")[1:]):
            assert prompt_from(text, whole, tools) == vocabulary.render(whole, tools=tools)
    assert prompt_from(text, chat("Hi")) == vocabulary.render(chat("Hi"))


def test_ollama_gets_a_system_prompt_where_the_template_has_it(tmp_path):
    vocabulary = thinker(tmp_path, FOLDING, "sentencepiece").checkpoint.vocabulary
    text, turns = modelfile(Path("m.gguf"), vocabulary), chat("a", "b", "c", system="Be brief.")
    assert prompt_from(text, turns) == vocabulary.render(turns) and "Tools" not in text

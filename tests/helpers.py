import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from tiny import source_path
from torch.overrides import TorchFunctionMode
from transformers import AutoModelForCausalLM, AutoTokenizer

from graftc.api import compile_file
from graftc.compiler import compile_source
from graftcert.engines.llamacpp import find_program
from graftcert.examination import Settings
from graftcert.suite import Probe, user_turn
from graftcore.errors import GraftError
from graftfront.loader import Loader

QUESTION, GREETING = "Who maintains this model?", "Hello from a graft."
RECITED = (  # a model knows it by heart; the second sentence is Lincoln's
    "Licensed under the Apache License, Version 2.0.\n"
    "Four score and seven years ago our fathers brought forth on this continent, a new nation."
)
NO_THOUGHTS = "<think>\n\n</think>\n\n"
FIB4 = "Age 61, AST 80, ALT 45, Platelets 150. FIB-4?"
FILLER = "The river bends twice before it reaches the old mill, and then runs straight. "
SUITE = [
    Probe("a", "user", user_turn("Name a fruit.")),
    Probe("b", "user", "1, 2,"),
    Probe("c", "user", user_turn(QUESTION)),
]
QUICK = Settings(samples=4, answer_tokens=4, user_suite=SUITE)

try:
    QUANTIZE = find_program("llama-quantize")
    needs_llamacpp = pytest.mark.llamacpp
except GraftError:
    QUANTIZE = None
    needs_llamacpp = pytest.mark.skip("llama.cpp is not installed; run `make llama.cpp`")


def long_run(*cases):
    """Cases of one parameter that only `make test-long` runs."""
    return [pytest.param(case, marks=[pytest.mark.slow, pytest.mark.long]) for case in cases]


def source(body, name="sample", scope="{kind: keywords, any: [sample]}", version=0.2):
    return f"graft: {version}\nname: {name}\nscope: {scope}\n{body}\n"


def compiled(text, model, keep_going=False, **texts):
    parsed = Loader(texts=texts).parse(text, "sample.graft")
    return compile_source(parsed, model, keep_going=keep_going)


def example(name, model):
    return compile_file(source_path(name), model)


def claim_to_hold(folder, delta):
    """Swap the only delta that a linked folder stores, and leave its weights."""
    (folder / f"graft/{delta.program.name}.gdelta").write_bytes(delta.to_bytes())
    record = json.loads((folder / "graft/link.json").read_text())
    record["programs"][0]["sha256"] = delta.sha256
    (folder / "graft/link.json").write_text(json.dumps(record))


def chat(*turns, system=None):
    """Turns alternate, starting with the user's."""
    messages = [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(turns)]
    return [{"role": "system", "content": system}] * bool(system) + messages


def cache(keys, values=None):
    """Options for llama.cpp: flash attention, and a cache of these types."""
    return ["--flash-attn", "on", "--cache-type-k", keys, "--cache-type-v", values or keys]


def command_line(tool, *arguments):
    return [Path(sys.executable).with_name(tool), *map(str, arguments)]


def run(tool, *arguments, **options):
    return subprocess.run(
        command_line(tool, *arguments), capture_output=True, **{"text": True} | options
    )


def assert_one_error(result, status, message):
    assert (result.returncode, result.stdout) == (status, "")
    assert (
        result.stderr.count("error:") == 1
        and message in result.stderr
        and "Traceback" not in result.stderr
    )


def tensors_in(folder):
    return {
        name: t
        for path in Path(folder).glob("*.safetensors")
        for name, t in load_file(path).items()
    }


def files_in(folder):
    return {
        str(p.relative_to(folder)): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()
    }


def assert_same_tensors(folder, other):
    ours, theirs = tensors_in(folder), tensors_in(other)
    assert ours.keys() == theirs.keys()
    for name, tensor in ours.items():
        assert tensor.dtype == theirs[name].dtype
        assert torch.equal(tensor.view(torch.uint8), theirs[name].view(torch.uint8)), name


class WideProducts(TorchFunctionMode):
    """Where a CPU has no bfloat16, PyTorch's products in it take ten times as long as in float32.

    These are the same: summed in float32, and rounded once.
    """

    def __torch_function__(self, func, types, args=(), kwargs=None):
        is_slow = func is torch.nn.functional.linear and args[0].dtype == torch.bfloat16
        if is_slow and not kwargs and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
            return func(*(x if x is None else x.float() for x in args)).bfloat16()
        return func(*args, **kwargs or {})


class Stock:
    """A saved model in plain transformers."""

    def __init__(self, folder, **options):
        self.tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left")
        self.model = AutoModelForCausalLM.from_pretrained(folder, **options)

    def encode(self, chats, **options):
        chats = [chat(c) if isinstance(c, str) else c for c in chats]
        return self.tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, padding=True, return_tensors="pt", **options
        )

    def ask(self, *chats, tokens=40, template=None, **options):
        """Answers in one padded batch. One that does not end its turn gets a trailing "…"."""
        prompt = self.encode(chats, **template or {})
        rows = self.model.generate(
            **prompt, max_new_tokens=tokens, **{"do_sample": False} | options
        )
        rows = rows[:, prompt["input_ids"].shape[1] :]
        texts = self.tokenizer.batch_decode(rows, skip_special_tokens=True)
        ended = (rows == self.tokenizer.eos_token_id).any(dim=1)
        return [text + "…" * (not done) for text, done in zip(texts, ended, strict=True)]

    @torch.no_grad()
    def log_probs(self, messages):
        return self.model(**self.encode([messages])).logits[0].double().log_softmax(-1)


def max_kl(base, linked, messages, last=0):
    """Over every position, or over the `last` ones."""
    p, q = base.log_probs(messages)[-last:], linked.log_probs(messages)[-last:]
    return float((p.exp() * (p - q)).sum(-1).max())

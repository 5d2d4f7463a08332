"""A merged adapter computes what was trained, or is refused."""

import json
import shutil

import pytest
import torch
from helpers import GREETING, QUESTION, QUICK, Stock, assert_same_tensors, max_kl
from peft import IA3Config, LoHaConfig, LoKrConfig, LoraConfig, PeftModel, get_peft_model
from peft.tuners.lora.corda import preprocess_corda
from tiny import save_model
from transformers import AutoModelForCausalLM

from graftcert.api import certify
from graftcore.errors import GraftError
from graftld.api import link

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TOKENS = torch.arange(3, 1900, 61)[None]
SOME = ["q_proj", "v_proj", "down_proj"]
TABLES = ["embed_tokens", "lm_head"]


def lora(**settings):
    return LoraConfig(**{"r": 4, "lora_alpha": 6, "target_modules": SOME} | settings)


ACCEPTED = {
    "lora": lora(target_modules="all-linear", lora_dropout=0.5),
    "rslora": lora(use_rslora=True),
    "dora": lora(use_dora=True),
    "patterns": lora(rank_pattern={"q_proj": 2}, alpha_pattern={"v_proj": 20}),
    "one layer": lora(layers_to_transform=[1]),
    "saved norm": lora(modules_to_save=["norm"]),
    "saved tables": lora(modules_to_save=TABLES),
    "tied tables": lora(modules_to_save=TABLES, ensure_weight_tying=True),
    "embedding": lora(target_modules=["embed_tokens", "q_proj"]),
    "head": lora(target_modules=["lm_head"]),
    "both tables": lora(target_modules=TABLES),
    "tokens": lora(trainable_token_indices=[3, 64]),
    "ia3": IA3Config(target_modules=SOME, feedforward_modules=["down_proj"]),
    "loha": LoHaConfig(r=4, target_modules=SOME),
    "lokr": LoKrConfig(r=4, target_modules=SOME),
} | {
    start: lora(init_lora_weights=start)
    for start in ("gaussian", "orthogonal", "eva", "mica", "nora", "pissa", "olora")
}


def load(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


@torch.no_grad()
def trained(model, scale=0.05):
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter += torch.randn_like(parameter) * scale
    return model.eval()


@torch.no_grad()
def distance(model, other):
    return float((model(TOKENS).logits - other(TOKENS).logits).abs().max())


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    """In float32, so that no rounding hides a difference."""
    return save_model(tmp_path_factory.mktemp("adapters") / "exact", dtype=torch.float32)


@pytest.mark.parametrize("kind", ACCEPTED)
def test_merged_logits_are_those_of_training_and_of_peft(exact, tmp_path, kind):
    tuned = trained(get_peft_model(load(exact), ACCEPTED[kind]))
    tuned.save_pretrained(tmp_path / "a")
    link([], exact, tmp_path / "m", adapter=tmp_path / "a")
    merged = load(tmp_path / "m")
    assert distance(merged, tuned) < 1e-4 and distance(merged, load(exact)) > 0.01
    assert distance(merged, PeftModel.from_pretrained(load(exact), tmp_path / "a")) < 1e-4


@pytest.mark.parametrize("start", ["pissa_niter_2", "corda"])
def test_a_start_that_cannot_be_repeated_is_refused_until_converted(exact, tmp_path, start):
    model, settings = load(exact), lora(init_lora_weights=start)
    if start == "corda":
        preprocess_corda(model, settings, lambda: model(TOKENS))
    tuned = get_peft_model(model, settings)
    tuned.peft_config["default"].init_lora_weights = True
    tuned.save_pretrained(first := tmp_path / "first")
    tuned.peft_config["default"].init_lora_weights = start
    trained(tuned).save_pretrained(tmp_path / "a")
    with pytest.raises(GraftError, match=f"began with `{start}`"):
        link([], exact, tmp_path / "m", adapter=tmp_path / "a")
    tuned.save_pretrained(tmp_path / "b", path_initial_model_for_weight_conversion=str(first))
    link([], exact, tmp_path / "m", adapter=tmp_path / "b")
    assert distance(load(tmp_path / "m"), tuned) < 1e-4


@pytest.fixture(scope="module")
def adapter(base, tmp_path_factory):
    torch.manual_seed(1)
    tuned = get_peft_model(load(base), lora(target_modules="all-linear", init_lora_weights=False))
    tuned.save_pretrained(folder := tmp_path_factory.mktemp("lora") / "tuned")
    return folder, tuned


@pytest.mark.slow
def test_an_adapter_is_merged_and_linked_at_once(base, hello, adapter, tmp_path):
    folder, tuned = adapter
    link([hello], base, tmp_path / "m", adapter=folder)
    linked, plain, theirs = (Stock(x, dtype=torch.float32) for x in (tmp_path / "m", base, base))
    theirs.model = tuned
    assert linked.ask(QUESTION) == [GREETING]
    assert (
        max_kl(theirs, linked, "Name a fruit.")
        < 1e-3
        < max_kl(plain, linked, "Name a fruit.") / 100
    )
    link([], base, tmp_path / "merged", adapter=folder)
    link([], tmp_path / "m", tmp_path / "undone", undo=["hello"])
    assert_same_tensors(tmp_path / "merged", tmp_path / "undone")
    certificate = certify(tmp_path / "m", QUICK, base=tmp_path / "merged")
    assert certificate["conformance"]["level"] == "G3"


def test_a_delta_serves_a_model_that_its_adapter_has_untied(base, hello, tmp_path):
    trained(get_peft_model(load(base), lora(modules_to_save=TABLES))).save_pretrained(
        tmp_path / "a"
    )
    link([hello], base, tmp_path / "m", adapter=tmp_path / "a")
    assert Stock(tmp_path / "m").ask(QUESTION) == [GREETING]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"use_dora": True}, "does not fit"),
        ({"target_modules": ["q_proj"]}, "does not fit"),
        ({"modules_to_save": ["norm"]}, "norm"),
        ({"r": 0}, "positive integer"),
        ({"peft_type": "PREFIX_TUNING"}, "of the type PREFIX_TUNING"),
        ({"peft_type": ["LORA"]}, "of the type"),
        ({"alora_invocation_tokens": [5, 6]}, "an aLoRA"),
        ({"layer_replication": [[0, 2], [1, 2]]}, "adds layers"),
        ({"megatron_config": {"a": 1}}, "Megatron"),
        ({"init_lora_weights": "loftq"}, "`loftq`"),
        ({"init_lora_weights": "lora_ga"}, "`lora_ga`"),
        ({"use_next_years_lora": True}, "`use_next_years_lora`"),
    ],
)
def test_what_cannot_be_merged_is_refused(base, adapter, tmp_path, change, message):
    path = shutil.copytree(adapter[0], tmp_path / "other") / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(GraftError, match=message) as refusal:
        link([], base, tmp_path / "m", adapter=path.parent)
    assert refusal.value.diagnostics[0].fix and not (tmp_path / "m").exists()


def test_biases_that_the_base_lacks_and_pickles_are_refused(exact, tmp_path):
    tuned = trained(get_peft_model(load(exact), lora(lora_bias=True)))
    for name, message in (("safe", "bias"), ("pickled", "no adapter_model.safetensors")):
        tuned.save_pretrained(tmp_path / name, safe_serialization=name == "safe")
        with pytest.raises(GraftError, match=message):
            link([], exact, tmp_path / "m", adapter=tmp_path / name)

"""What goes with a linked model: its licence, its settings, a Modelfile, and an adapter."""

import json
import shutil

import pytest
import torch
from helpers import GREETING, QUESTION, QUICK, Stock, files_in, max_kl
from peft import LoraConfig, get_peft_model

from graftcert.api import certify
from graftcore.errors import GraftError
from graftio.formats.gguf_record import open_gguf
from graftld.api import link

CARD = "---\nlicense: apache-2.0\n---\nA model.\n"


@pytest.fixture
def licensed(base, tmp_path):
    folder = shutil.copytree(base, tmp_path / "base")
    (folder / "LICENSE.txt").write_text("Terms.")
    (folder / "README.md").write_text(CARD)
    settings = json.loads((folder / "generation_config.json").read_text())
    (folder / "generation_config.json").write_text(json.dumps(settings | {"top_k": 20}))
    return folder


def test_the_licence_travels_and_an_edited_card_is_kept(licensed, hello, tmp_path):
    for _ in range(2):
        link([hello], licensed, tmp_path / "m")
    held = files_in(tmp_path / "m")
    assert (held["LICENSE.txt"], held["README.md"]) == (b"Terms.", CARD.encode())
    (tmp_path / "m/README.md").write_text(CARD + "With a graft.")
    with pytest.raises(GraftError, match="did not write"):
        link([hello], licensed, tmp_path / "m")


def test_a_gguf_has_the_bases_licence_and_settings(licensed, hello, tmp_path):
    link([hello], licensed, tmp_path / "m.gguf")
    fields = open_gguf(tmp_path / "m.gguf").fields
    keys = "general.license", "general.sampling.top_k", "tokenizer.ggml.add_space_prefix"
    assert [fields[key].contents() for key in keys] == ["apache-2.0", 20, False]


def test_a_modelfile_holds_the_chat_template_and_replaces_no_other(host, hello, tmp_path):
    for _ in range(2):
        link([hello], host, tmp_path / "my model.gguf", modelfile=True)
    text = (tmp_path / "my model.Modelfile").read_text()
    assert 'FROM "./my model.gguf"' in text and 'PARAMETER stop "<|im_end|>"' in text
    assert r'{{ .Content }}{{ "<|im_end|>\n<|im_start|>assistant\n" }}' in text
    (tmp_path / "own.Modelfile").write_text("FROM x")
    with pytest.raises(GraftError, match="did not write"):
        link([hello], host, tmp_path / "own.gguf", modelfile=True)
    assert not (tmp_path / "own.gguf").exists()


@pytest.fixture(scope="module")
def adapter(base, tmp_path_factory):
    torch.manual_seed(1)
    settings = LoraConfig(r=4, lora_alpha=6, target_modules="all-linear", init_lora_weights=False)
    tuned = get_peft_model(Stock(base, dtype=torch.float32).model, settings)
    tuned.save_pretrained(folder := tmp_path_factory.mktemp("lora") / "tuned")
    return folder, tuned


def test_an_adapter_is_merged_and_linked_at_once(base, hello, adapter, tmp_path):
    folder, tuned = adapter
    link([hello], base, tmp_path / "m", adapter=folder)
    linked, plain, peft = (
        Stock(path, dtype=torch.float32) for path in (tmp_path / "m", base, base)
    )
    peft.model = tuned
    assert linked.ask(QUESTION) == [GREETING]
    assert (
        max_kl(peft, linked, "Name a fruit.") < 1e-3 < max_kl(plain, linked, "Name a fruit.") / 100
    )
    assert certify(tmp_path / "m", QUICK)["conformance"]["level"] == "G3"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"use_dora": True}, "does not fit"),
        ({"peft_type": "IA3"}, "not a LoRA"),
        ({"r": 0}, "positive integer"),
    ],
)
def test_an_adapter_that_cannot_be_merged_is_refused(
    base, hello, adapter, tmp_path, change, message
):
    path = shutil.copytree(adapter[0], tmp_path / "other") / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(GraftError, match=message):
        link([hello], base, tmp_path / "m", adapter=path.parent)

"""What goes with a linked model: its licence, its settings, and a Modelfile."""

import json
import shutil

import pytest
from helpers import chat, files_in
from ollama_templates import prompt_from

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
    assert prompt_from(text, chat("Hi")) == host.checkpoint.vocabulary.render(chat("Hi"))
    (tmp_path / "own.Modelfile").write_text("FROM x")
    with pytest.raises(GraftError, match="not a Modelfile that graftld wrote"):
        link([hello], host, tmp_path / "own.gguf", modelfile=True)
    assert not (tmp_path / "own.gguf").exists()

"""The files that make up a model's folder."""

from __future__ import annotations

from pathlib import Path

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
# Everything besides config and weights that changes what a model says.
COMPANIONS = (
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "tokenizer.model",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/*.jinja",
)
# The base's licence, and its model card, which is where a hub's model states it.
NOTICES = ("LICEN[CS]E*", "NOTICE*", "USE_POLICY*", "README.md")
RECORD = "graft/link.json"
BASE_CONFIG = "graft/base-config.json"
BASE_NORMS = "graft/base-norms.bin"  # safetensors, under a name that no loader picks up


def delta_file(name: str) -> str:
    return f"graft/{name}.gdelta"


def is_model_file(path: Path) -> bool:
    """Whether it exists, and a loader or an undo would read it."""
    own = (CONFIG, INDEX, "*.safetensors", *COMPANIONS, RECORD, BASE_CONFIG, BASE_NORMS)
    path = path.parent.resolve() / path.name
    return path.exists() and any(
        (folder / CONFIG).exists()
        and any(folder.glob("*.safetensors"))
        and path in folder.glob(name)
        for folder in path.parents[:2]
        for name in (*own, delta_file("*"))
    )

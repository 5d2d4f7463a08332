"""Models by hub id, with the hub's client replaced."""

import json
from unittest.mock import Mock, create_autospec

import huggingface_hub
import pytest
from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError

from graftcore.errors import GraftError
from graftio.models.checkpoint import find_checkpoint

COMMIT = "c0ffee00" * 5


@pytest.fixture
def serve(tmp_path, monkeypatch):
    def serving(config=None, error=None):
        """Returns the stand-in for the call that fetches everything after the config."""
        path = tmp_path / COMMIT / "config.json"
        path.parent.mkdir()
        path.write_text(json.dumps(config))
        first = create_autospec(
            huggingface_hub.hf_hub_download, return_value=str(path), side_effect=error
        )
        rest = create_autospec(huggingface_hub.snapshot_download, return_value=str(path.parent))
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", first)
        monkeypatch.setattr(huggingface_hub, "snapshot_download", rest)
        return rest

    return serving


def test_the_weights_come_from_the_commit_of_the_config(serve):
    rest = serve({"model_type": "llama", "architectures": ["LlamaForCausalLM"]})
    find_checkpoint("someone/llama")
    assert rest.call_args.kwargs["revision"] == COMMIT
    assert "model*.safetensors" in rest.call_args.kwargs["allow_patterns"]


def test_another_architecture_is_refused_before_its_weights_are_fetched(serve):
    rest = serve({"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]})
    with pytest.raises(GraftError, match="GPT2LMHeadModel"):
        find_checkpoint("someone/gpt2")
    rest.assert_not_called()


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (RemoteEntryNotFoundError("404", response=Mock(headers={})), "this is not a model"),
        (LocalEntryNotFoundError("no route"), "cannot be downloaded: no route"),
    ],
)
def test_a_missing_config_is_told_from_a_failed_download(serve, error, message):
    serve(error=error)
    with pytest.raises(GraftError, match=message):
        find_checkpoint("someone/something")

"""Which of a checkpoint's generation settings can change an answer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

# Those of sampling only cut the tail, and the top token stays.
_HARMLESS = """bos_token_id pad_token_id eos_token_id do_sample top_k top_p min_p use_cache
cache_implementation output_attentions output_hidden_states output_scores output_logits
return_dict_in_generate transformers_version _from_model_config""".split()
_HARMLESS_RANGES = {
    "temperature": (0, 2),
    "max_new_tokens": (1024, 2**63),
    "max_length": (4096, 2**63),
    "num_beams": (1, 1),
    "repetition_penalty": (1, 1),
}
_PENALTIES_SURVIVED = (1, 2)  # a token that a program says leads by its sign


def meddling(settings: Mapping[str, Any], with_programs: bool = False) -> list[str]:
    """Any that is not known to leave greedy answers alone, or `with_programs`, their answers."""
    ranges = (
        _HARMLESS_RANGES | {"repetition_penalty": _PENALTIES_SURVIVED}
        if with_programs
        else _HARMLESS_RANGES
    )

    def is_harmless(key: str, value: Any) -> bool:
        if key == "temperature" and not settings.get("do_sample"):
            return True
        if key in ranges and isinstance(value, int | float):
            return ranges[key][0] <= value <= ranges[key][1]
        return key in _HARMLESS or value is None

    return sorted(key for key, value in settings.items() if not is_harmless(key, value))

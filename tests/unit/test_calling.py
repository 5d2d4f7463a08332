"""What a chat template says of calls, and of the replies to them."""

import copy

import pytest

from graftio.models.vocabulary import Vocabulary

TURN = "<|im_start|>{{ ROLE }}\n{{ BODY }}CALLS<|im_end|>\n"
JSON_CALL = (
    '<tool_call>\n{"name": "{{ c.function.name }}", "arguments": '
    "{{ c.function.arguments | tojson }}}\n</tool_call>"
)
XML_CALL = "<function={{ c.function.name }}>{{ c.function.arguments.values() | join }}</function>"
AS_USER = "'user' if m.role == 'tool' else m.role"
WRAPPED = "('<tool_response>\n' if m.role == 'tool' else '') + m.content"
OFFER = '<|im_start|>system\nWrite <tool_call>\n{"name": <name>}\n</tool_call>\n<|im_end|>\n'
PLAIN = '{"name": "f", "arguments": {"a": "}"}}'
TAGGED = f"<tool_call>\n{PLAIN}\n</tool_call>"
USER = "<|im_end|>\n<|im_start|>user\n"


def chat_template(role="m.role", body="m.content", call="", offer=""):
    calls = "{% for c in m.tool_calls or [] %}" + call + "{% endfor %}"
    turn = TURN.replace("ROLE", role).replace("BODY", body).replace("CALLS", calls)
    return offer + "{% for m in messages %}" + turn + "{% endfor %}<|im_start|>assistant\n{{ '' }}"


@pytest.mark.parametrize(
    ("template", "written", "replies", "is_foreign"),
    [
        (chat_template(), PLAIN, {"<|im_start|>tool\n"}, False),
        (chat_template(call=XML_CALL), PLAIN, {"<|im_start|>tool\n"}, True),
        (chat_template(AS_USER), PLAIN, {f"<|im_start|>assistant\n{USER}"}, False),
        (
            chat_template(AS_USER, WRAPPED, JSON_CALL),
            TAGGED,
            {"<|im_start|>user\n<tool_response>\n"},
            False,
        ),
        (
            chat_template(AS_USER, offer=OFFER),
            TAGGED,
            {f"<|im_start|>assistant\n{USER}", f"</tool_call>{USER}"},
            False,
        ),
        (
            chat_template(AS_USER, offer=OFFER.replace(">\n<|", "><|")),
            TAGGED,
            {f"<|im_start|>assistant\n{USER}"},
            False,
        ),
    ],
    ids=["no tools", "not JSON", "no role for tools", "Qwen", "SmolLM3", "offer ends in a call"],
)
def test_a_call_and_its_reply(worldly, template, written, replies, is_foreign):
    own = worldly.checkpoint.vocabulary
    tokenizer = copy.deepcopy(own.tokenizer)
    tokenizer.chat_template = template
    tokenizer.add_tokens(["<tool_call>", "</tool_call>"])
    vocabulary = Vocabulary(tokenizer, len(tokenizer), own.stop_tokens, "sample")
    calling = vocabulary.calling
    tokens = calling.before("f") + vocabulary.encode('{"a": "}"}') + calling.after
    assert (vocabulary.decode(tokens), calling.is_foreign) == (written, is_foreign)
    assert (tokens[-1] == len(tokenizer) - 1) == (written == TAGGED)
    assert set(map(vocabulary.decode, calling.replies)) == replies
    assert calling.parse(f"<think>\n</think>\n{written}") == {"name": "f", "arguments": {"a": "}"}}
    assert calling.parse(written + " Done.") is calling.parse("What is the city?") is None

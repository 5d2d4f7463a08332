"""A call, from a source to the `tool_calls` of llama-server's chat API."""

import json
import shutil

import pytest
from helpers import chat, compiled, needs_llamacpp, source

from graftcert.engines.llamacpp import LlamaCppEngine
from graftio.models.checkpoint import find_checkpoint
from graftio.models.host import Host
from graftld.api import link

pytestmark = [pytest.mark.real, pytest.mark.slow, pytest.mark.long, needs_llamacpp]

# It writes tools, calls and replies as Qwen3's does.
TEMPLATE = """\
{% if tools %}<|im_start|>system
<tools>
{% for tool in tools %}{{ tool | tojson }}
{% endfor %}</tools><|im_end|>
{% endif %}{% for m in messages %}{% if m.role == 'tool' %}<|im_start|>user
<tool_response>
{{ m.content }}
</tool_response>{% else %}<|im_start|>{{ m.role }}
{{ m.content or '' }}{% for call in m.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}{% endif %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
NOTE = "inputs: {text: {type: text, pattern: quoted}}\ncall: take_note"
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
TOOL = {"name": "take_note", "description": "Take a note.", "parameters": SCHEMA}
TEXT = 'say "hi" to C:\\new\\dir 🌍'


def test_a_client_gets_a_parsed_call_and_the_host_gets_its_reply(tmp_path):
    folder = shutil.copytree(find_checkpoint("smollm2-135m").folder, tmp_path / "host")
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    host, scope = Host.find(folder), "{kind: keywords, any: [take a note]}"
    delta = compiled(source(NOTE, "note", scope, 0.3), host)
    link([delta], host, tmp_path / "m.gguf", quant="q8_0")
    with LlamaCppEngine(tmp_path / "m.gguf", options=["--threads", "1"]) as engine:

        def answer(messages, tokens, **options):
            request = {"messages": messages, "temperature": 0, "max_tokens": tokens}
            return engine.call("v1/chat/completions", request | options)["choices"][0]["message"]

        messages = chat(f"Take a note: “{TEXT}”")
        asking = answer(messages, 80, tools=[{"type": "function", "function": TOOL}])
        (call,) = asking["tool_calls"]
        assert call["function"]["name"] == "take_note"
        assert json.loads(call["function"]["arguments"]) == {"text": TEXT}
        # As a user's turn, this reply would be a request.
        reply = {"role": "tool", "tool_call_id": call["id"], "content": 'Take a note: "done"'}
        assert "take_note" in answer(chat(reply["content"]), 24)["content"]
        assert '{"text": "done"}' not in answer([*messages, asking, reply], 40)["content"]

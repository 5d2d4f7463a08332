"""Contracts through an OpenAI-compatible server, on the loopback interface."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from helpers import QUICK, chat, needs_llamacpp

from graftcert.api import Server, certify, verify
from graftcert.engines.llamacpp import LlamaCppEngine
from graftcore.errors import GraftError
from graftld.api import link

MODELS = (200, {"data": [{"id": "only"}]})
REPLY = (200, {"choices": [{"message": {"content": "Hi."}, "text": "Hi."}]})


@contextmanager
def scripted(*replies):
    """Gives each reply in turn, and None is no reply at all. Yields its URL and the requests."""
    replies, requests, done = list(replies), [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            requests.append((self.path, self.headers["Authorization"], body and json.loads(body)))
            if (reply := replies.pop(0) if replies[1:] else replies[0]) is None:
                done.wait(10)
                return
            self.send_response(reply[0])
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(json.dumps(reply[1]).encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            done.set()
            server.shutdown()


def test_a_busy_server_is_asked_again_with_the_key(monkeypatch):
    monkeypatch.setenv("GRAFT_API_KEY", "sesame")
    with scripted(MODELS, (503, {"error": "Loading model"}), (429, {}), REPLY) as (url, requests):
        assert Server(url).answer([chat("Hello")], 5) == ["Hi."]
    body = {"model": "only", "max_tokens": 5, "temperature": 0, "messages": chat("Hello")}
    assert requests[1:] == [("/v1/chat/completions", "Bearer sesame", body)] * 3


@pytest.mark.parametrize(
    ("replies", "message", "count"),
    [
        ([(401, {})], "GRAFT_API_KEY", 1),
        ([(200, {"data": [{"id": "a"}, {"id": "b"}]})], "one of a, b", 1),
        ([MODELS, (400, {"error": {"message": "too long"}})], "400.*too long", 2),
        ([MODELS, (307, {})], "307", 2),
        ([MODELS, (200, {"choices": []})], "no `choices.0.message.content`", 2),
        ([MODELS, None], "raise --timeout", 3),
    ],
)
def test_a_failure_is_one_error(replies, message, count):
    with scripted(*replies) as (url, requests), pytest.raises(GraftError, match=message):
        Server(url + "/v1/", timeout=0.5).answer([chat("Hello")], 5)
    assert len(requests) == count


def test_a_server_with_another_model_misses_the_contract(hello_model):
    local = certify(hello_model, QUICK)
    with scripted(REPLY) as (url, _):
        server = Server(url, "other")
        assert not certify(hello_model, QUICK, server=server)["contracts"]["program"]["pass"]
        assert "hello.right" in verify(local, hello_model, server=server).problems[0]


@pytest.mark.slow
@needs_llamacpp
def test_a_folder_is_certified_through_llama_server(
    host, hello, hello_model, tmp_path, monkeypatch
):
    link([hello], host, tmp_path / "m.gguf", quant="q8_0")
    local = certify(hello_model, QUICK)
    with LlamaCppEngine(tmp_path / "m.gguf") as running:
        monkeypatch.setenv("GRAFT_API_KEY", running._key)
        monkeypatch.setattr("graftcert.engines.transformers.load_model", None)  # it is too large
        server = Server(f"http://127.0.0.1:{running._port}/v1")
        certificate = json.loads(json.dumps(certify(hello_model, QUICK, server=server)))
        assert certificate["contracts"]["program"]["holds_in"] == ["server"]
        assert certificate["side_effects"]["sample"]["agrees"]
        assert verify(certificate, hello_model, "G3", server=server).problems == []
        assert verify(local, hello_model, server=server).problems == []
    with pytest.raises(GraftError, match="made through a server"):
        verify(certificate, hello_model)
    with pytest.raises(GraftError, match="cannot reach it"):
        server.answer([chat("Hello")], 1)

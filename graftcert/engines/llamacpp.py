"""Run a GGUF file with llama.cpp's own server, on the loopback interface."""

from __future__ import annotations

import math
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import urllib3

from graftcert.engines.engine import Comparison
from graftcert.engines.server import UNDECODABLE
from graftcert.suite import Probe
from graftcore.errors import GraftError, first_line
from graftio.cli import progress
from graftio.models.vocabulary import Chat

_TOP = 64  # the server reports this many tokens' probabilities; the rest count as one
_START_SECONDS, _REQUEST_SECONDS = 600, 3600
_CONTEXT = 8192


def find_program(name: str) -> str:
    """In $LLAMA_CPP_BIN, on the PATH, or where `make llama.cpp` puts it."""
    built = Path(__file__).parents[2] / ".llama.cpp" / "bin"
    folders = [os.environ.get("LLAMA_CPP_BIN"), os.environ.get("PATH"), str(built)]
    found = shutil.which(name, path=os.pathsep.join(filter(None, folders)))
    if found is None:
        raise GraftError(
            f"{name} is not installed",
            fix="run `make llama.cpp`, or set LLAMA_CPP_BIN to its folder",
        )
    return found


class _Undecodable(Exception):
    """The server returns no answer that holds invalid UTF-8 (llama.cpp issue 24327)."""


class LlamaCppEngine:
    """A context manager, which stops the server on leaving. Results repeat only with one slot."""

    positions = f"every token of the answer, over the top {_TOP} tokens and the rest as one"

    def __init__(
        self, path: Path, device: str = "auto", slots: int = 1, options: Sequence[str] = ()
    ) -> None:
        """`options` go to llama-server, after those that it needs."""
        self._path, self._slots, self._key = path, slots, secrets.token_hex(16)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self._command = [find_program("llama-server"), "--model", str(path.resolve()), "--jinja"]
        self._command += [
            "--host",
            "127.0.0.1",
            "--port",
            str(self._port),
            "--parallel",
            str(slots),
        ]
        self._command += ["--ctx-size", str(_CONTEXT), "--cache-ram", "0"]
        self._command += ["--n-gpu-layers", "0"] * (device == "cpu") + list(options)
        self._pool = urllib3.HTTPConnectionPool(
            "127.0.0.1", self._port, timeout=_REQUEST_SECONDS, maxsize=slots, retries=False
        )

    def __enter__(self) -> Self:
        with tempfile.TemporaryFile() as log:
            environment = os.environ | {"LLAMA_API_KEY": self._key}
            self._server = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment
            )
            try:
                deadline = time.monotonic() + _START_SECONDS
                while not self._is_ready():
                    if self._server.poll() is not None or time.monotonic() > deadline:
                        log.seek(0)
                        errors = [
                            line
                            for line in log.read().decode(errors="replace").splitlines()
                            if "error" in line
                        ]
                        raise GraftError(
                            f"llama-server did not start: {(errors or ['no message'])[0]}",
                            str(self._path),
                        )
                    time.sleep(0.1)
            except BaseException:
                self.__exit__()
                raise
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()
        self._server.kill()
        self._server.wait()

    def answer(self, chats: Sequence[Chat | str], tokens: int) -> list[str]:
        with ThreadPoolExecutor(self._slots) as pool:
            pending = [pool.submit(self._complete, chat, tokens, 0) for chat in chats]
            try:
                return [future.result()["content"] for future in progress(pending, "generating")]
            finally:
                pool.shutdown(wait=False, cancel_futures=True)

    def compare(
        self, base: Self, probes: Sequence[tuple[Probe, int]], tokens: int
    ) -> list[Comparison]:
        results = []
        for probe, _ in progress(probes, "probing"):
            theirs, ours = (
                engine._complete(probe.content, tokens, _TOP) for engine in (base, self)
            )
            kl = []
            steps = [result.get("completion_probabilities", []) for result in (theirs, ours)]
            for a, b in zip(*steps, strict=False):  # up to the first token on which they part
                kl.append(_kl(a["top_logprobs"], b["top_logprobs"]))
                if a["id"] != b["id"]:
                    break
            first, second = (
                (e["logprob"] for e in steps[0][0]["top_logprobs"][:2]) if kl else (0, 0)
            )
            parted = [a != b for a, b in zip(theirs["tokens"], ours["tokens"], strict=False)]
            results.append(
                Comparison(
                    sum(kl[:1]),
                    max(kl, default=0),
                    len(kl),
                    first - second,
                    any(parted[:1]),
                    any(parted),
                    theirs["content"],
                    ours["content"],
                )
            )
        return results

    def _complete(self, content: Chat | str, tokens: int, top: int) -> Any:
        prompt = (
            content
            if isinstance(content, str)
            else self.call("apply-template", {"messages": content})["prompt"]
        )
        request: dict[str, Any] = {
            "prompt": prompt,
            "n_predict": tokens,
            "temperature": 0,
            "n_probs": top,
            "return_tokens": True,
        }
        while request["n_predict"]:
            try:
                return self.call("completion", request)
            except _Undecodable:  # keep as much of the answer as the server will give
                request["n_predict"] //= 2
        return {"content": "", "tokens": []}

    def _is_ready(self) -> bool:
        try:
            return bool(self.call("health", None))
        except GraftError:
            return False

    def call(self, route: str, body: Any) -> Any:
        # It drops a connection that has been idle, so none is kept.
        headers = {"Authorization": f"Bearer {self._key}", "Connection": "close"}
        try:
            method = "GET" if body is None else "POST"
            response = self._pool.request(method, f"/{route}", json=body, headers=headers)
        except urllib3.exceptions.HTTPError as error:
            cause = first_line(error)
        else:
            if response.status == 200:
                return response.json()
            if UNDECODABLE.search(response.data):
                raise _Undecodable
            cause = f"status {response.status}"
        raise GraftError(f"llama-server failed on /{route}: {cause}", str(self._path))


def _kl(theirs: list[dict[str, Any]], ours: list[dict[str, Any]]) -> float:
    """A lower bound: tokens that either list lacks are pooled."""
    p, q = (
        {e["id"]: math.exp(e["logprob"] or 0) for e in entries if e["logprob"] is not None}
        for entries in (theirs, ours)
    )
    pairs = [(p[token], q[token]) for token in p if token in q]
    pairs.append((1 - sum(a for a, _ in pairs), max(1 - sum(b for _, b in pairs), 1e-7)))
    return max(0.0, sum(a * math.log(a / max(b, 1e-30)) for a, b in pairs if a > 1e-7))

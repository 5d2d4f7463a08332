"""A private Ollama server. Its builds have vector code, which conda-forge's llama.cpp lacks."""

from __future__ import annotations

import os
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import urllib3

_CONTEXT = 1024


@dataclass(frozen=True)
class Ollama:
    program: str
    environment: dict[str, str]

    def add(self, name: str, model: Path) -> None:
        """`model` is a GGUF file with its Modelfile beside it."""
        line = [self.program, "create", name, "-f", str(model.with_suffix(".Modelfile"))]
        subprocess.run(line, env=self.environment, check=True, capture_output=True)

    def generate(self, name: str, prompt: str, tokens: int, raw: bool = False) -> dict[str, Any]:
        options = {"num_predict": tokens, "temperature": 0, "num_ctx": _CONTEXT}
        options["num_thread"] = os.cpu_count() or 1
        request = {"model": name, "prompt": prompt, "raw": raw, "stream": False, "options": options}
        url = f"http://{self.environment['OLLAMA_HOST']}/api/generate"
        reply: dict[str, Any] = urllib3.request("POST", url, json=request, timeout=600).json()
        if "error" in reply:
            raise SystemExit(f"Ollama: {reply['error']}")
        return reply


@contextmanager
def serving() -> Iterator[Ollama]:
    if not (program := shutil.which("ollama")):
        raise SystemExit("this benchmark needs ollama on the PATH; conda-forge has it")
    with socket.socket() as free, TemporaryDirectory() as home:
        free.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{free.getsockname()[1]}"
        free.close()
        own = {"HOME": home, "OLLAMA_HOST": host, "OLLAMA_MAX_LOADED_MODELS": "8"}
        environment = {**os.environ, **own, "OLLAMA_MODELS": home, "OLLAMA_NO_CLOUD": "1"}
        quiet = subprocess.DEVNULL
        with subprocess.Popen(
            [program, "serve"], env=environment, stdout=quiet, stderr=quiet
        ) as server:
            try:
                urllib3.request(
                    "GET", f"http://{host}", retries=urllib3.Retry(8, backoff_factor=0.2)
                )
                yield Ollama(program, environment)
            finally:
                server.terminate()

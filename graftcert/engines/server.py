"""Ask a model through a user's own OpenAI-compatible server: vLLM, Ollama or llama-server."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, reduce
from operator import getitem
from typing import Any

import urllib3
from urllib3.exceptions import HTTPError, MaxRetryError, NewConnectionError
from urllib3.exceptions import TimeoutError as Timeout

from graftcore.errors import GraftError, first_line
from graftio.cli import progress
from graftio.files import parse_json
from graftio.models.calling import PLAIN
from graftio.models.vocabulary import Chat

KEY_VARIABLE = "GRAFT_API_KEY"
# How llama-server refuses an answer that is not UTF-8.
UNDECODABLE = re.compile(b"Failed to parse input|does not match the expected")
_BUSY = (408, 429, 502, 503, 504)  # 503 is a model that is loading, or a full queue
_RETRIES, _LONGEST_WAIT = 6, 60  # the waits double, and add up to a minute
_MAX_REPLY_BYTES = 2**22
_FIXES = {
    401: f"put its key in {KEY_VARIABLE}",
    403: f"put its key in {KEY_VARIABLE}",
    404: "check the URL, which usually ends in /v1, and --server-model",
}


class Server:
    def __init__(self, url: str, model: str | None = None, timeout: float = 300) -> None:
        try:
            parts = urllib3.util.parse_url(url)
        except HTTPError:
            parts = urllib3.util.Url()
        if parts.scheme not in ("http", "https") or not parts.host or parts.auth or parts.query:
            fix = f"write it as http://localhost:8080/v1, with any key in {KEY_VARIABLE}"
            raise GraftError("--server takes a plain http or https URL", fix=fix)
        path = (parts.path or "").rstrip("/").removesuffix("/chat/completions") or "/v1"
        self.url, self._model = parts._replace(path=path, fragment=None).url, model
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise GraftError(f"{KEY_VARIABLE} holds a character that no key has")
        retries = urllib3.Retry(
            _RETRIES,
            connect=2,
            read=1,
            other=0,
            allowed_methods=None,
            status_forcelist=_BUSY,
            backoff_factor=0.5,
            raise_on_status=False,
            retry_after_max=_LONGEST_WAIT,
        )
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._pool = urllib3.PoolManager(retries=retries, timeout=timeout)

    @cached_property
    def model(self) -> str:
        if self._model:
            return self._model
        entries = self._field(self._call("models"), list, "data")
        names = [self._field(entry, str, "id") for entry in entries]
        if len(names) != 1:
            fix = f"pass --server-model, with one of {', '.join(names[:20]) or 'its models'}"
            raise GraftError(f"it serves {len(names)} models", self.url, fix)
        return str(names[0])

    def answer(self, chats: Sequence[Chat | str], tokens: int) -> list[str]:
        """Only the temperature is set, so the server's own penalties and template apply."""
        request = {"model": self.model, "max_tokens": tokens, "temperature": 0}
        answers = []
        for chat in progress(chats, "asking the server"):
            if isinstance(chat, str):
                reply, at = self._call("completions", request | {"prompt": chat}), ["text"]
            else:
                reply = self._call("chat/completions", request | {"messages": chat})
                at = ["message", "content"]
                if reply is not None and (call := self._call_in(reply)):
                    answers.append(call)
                    continue
            answers.append(
                reply is not None and self._field(reply, str | None, "choices", 0, *at) or ""
            )
        return answers

    def _call_in(self, reply: Any) -> str:
        """As text, if the server has parsed the answer as a call of a tool."""
        with suppress(LookupError, TypeError):
            call = reply["choices"][0]["message"]["tool_calls"][0]["function"]
            return PLAIN.written(call["name"], call["arguments"])
        return ""

    def _call(self, route: str, body: Any = None) -> Any:
        """None stands for an answer that the server could not put into text."""
        try:
            response = self._pool.request(
                "POST" if body else "GET",
                f"{self.url}/{route}",
                json=body,
                headers=self._headers,
                redirect=False,  # the key and the prompts go only where the user said
                preload_content=False,
            )
            data = response.read(_MAX_REPLY_BYTES)
            response.close()
        except HTTPError as error:
            cause = error.reason if isinstance(error, MaxRetryError) and error.reason else error
            if isinstance(cause, Timeout) and not isinstance(cause, NewConnectionError):
                raise GraftError(
                    "it gave no answer in time", self.url, "raise --timeout"
                ) from error
            message = f"cannot reach it: {first_line(cause.__cause__ or cause)}"
            raise GraftError(message, self.url, "start the server, or check the URL") from error
        if response.status == 500 and UNDECODABLE.search(data):
            return None
        text = data.decode(errors="replace")
        if response.status != 200:
            message = f"it answered /{route} with {response.status}: {' '.join(text.split())[:300]}"
            raise GraftError(message, self.url, _FIXES.get(response.status, "see the server's log"))
        return parse_json(text, f"{self.url}/{route}")

    def _field(self, reply: Any, kind: Any, *path: str | int) -> Any:
        with suppress(LookupError, TypeError):
            if isinstance(value := reduce(getitem, path, reply), kind):
                return value
        message = f"its reply has no `{'.'.join(map(str, path))}`"
        raise GraftError(message, self.url, "name an OpenAI-compatible server")

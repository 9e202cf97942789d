"""A language model behind an OpenAI-compatible server. Nothing else contacts it, or reads its key."""

import logging
import os
import threading
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import openai

from deciderflow.core.errors import UserError
from deciderflow.core.params.sections import LlmParams
from deciderflow.core.text import printable
from deciderflow.data.labels import as_number

log = logging.getLogger(__name__)

KEY_VARIABLE = "DECIDERFLOW_LLM_KEY"
LOOPBACK = ("localhost", "127.0.0.1", "::1")
RETRIES, RATE_LIMIT_RETRIES = 2, 7
FIRST_WAIT, LONGEST_WAIT = 0.5, 120  # seconds
UNSUPPORTED = (400, 404, 422, 500, 501)  # how servers refuse a setting that they lack


class CallError(UserError):
    """One message got no answer. The next may."""


class LanguageModel:
    """Threads may share it, once a first call has found the settings that the server takes."""

    def __init__(self, params: LlmParams) -> None:
        if not (params.url and params.model):
            raise UserError(
                "No language model is set, so nothing was sent. Name its server and its model in params.yaml:\n"
                "  llm:\n    url: http://127.0.0.1:8080/v1\n    model: NAME"
            )
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise UserError(f"{KEY_VARIABLE} holds a character that no key has. Copy the key again.")
        try:
            address = urlsplit(params.url)
            self.host = f"{address.hostname}:{address.port}" if address.port else address.hostname
            self._client = _client(params, self._key, is_local=address.hostname in LOOPBACK)
        except Exception:  # the HTTP library's errors have no common base
            raise UserError("llm.url, or the proxy for it, is no address. Write it as https://HOST:PORT/v1.") from None
        self.name, self._timeout = params.model, params.timeout_seconds
        self.stopped = threading.Event()  # ends every wait
        self._dropped: set[str] = set()
        self._answers, self._resume_at = 0, 0.0

    def ask(self, instructions: str, message: str, schema: Mapping[str, Any]) -> tuple[str, int]:
        """Its reply, and the tokens that the call used."""
        request = {
            "model": self.name,
            # In a turn of its own, the message has no delimiter that it could forge.
            "messages": [{"role": "system", "content": instructions}, {"role": "user", "content": message}],
            "temperature": 0,
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "labels", "strict": True, "schema": schema},
            },
        }
        before = self._answers
        try:
            completion = self._negotiated(request)
            text = completion.choices[0].message.content
        except openai.APIStatusError as error:
            raise self._refusal(error) from None
        except openai.APIConnectionError as error:
            raise (CallError if self._answers > before else UserError)(self._silence(error)) from None
        except (openai.APIError, ValueError, AttributeError, LookupError, TypeError):
            raise CallError(f"{self.host} sent something that is no chat completion. Check llm.url.") from None
        self._answers += 1
        tokens = getattr(completion.usage, "total_tokens", None)
        return text if isinstance(text, str) else "", tokens if isinstance(tokens, int) else 0

    def close(self) -> None:
        self._client.close()

    def _negotiated(self, request: Mapping[str, Any]) -> Any:
        """Some servers have no structured output, and some models take no temperature."""
        dropped = set(self._dropped)
        while True:
            try:
                completion = self._retried({key: value for key, value in request.items() if key not in dropped})
            except openai.APIStatusError as error:
                setting = "temperature" if "temperature" in error.message else "response_format"
                if self._answers or setting in dropped or error.status_code not in UNSUPPORTED:
                    raise
                dropped.add(setting)
            else:
                if "response_format" in dropped - self._dropped:
                    log.info("%s has no structured output, so the options are only in the prompt.", self.host)
                self._dropped = dropped
                return completion

    def _retried(self, request: Mapping[str, Any]) -> Any:
        """Not the client's own retries: a rate limit must hold back every thread, and an interrupt must end a wait."""
        failures, wait = 0, 0.0
        while not self.stopped.wait(max(wait, self._resume_at - time.monotonic(), 0)):
            before, wait = self._answers, FIRST_WAIT * 2**failures
            try:
                return self._client.chat.completions.create(**request)
            except openai.RateLimitError as error:
                wait = as_number(error.response.headers.get("retry-after", "")) or wait
                if failures >= RATE_LIMIT_RETRIES or wait > LONGEST_WAIT or error.code == "insufficient_quota":
                    raise
                if not self._resume_at:
                    log.info("%s limits the rate of calls, so they wait their turn.", self.host)
                self._resume_at = max(self._resume_at, time.monotonic() + wait)
                self.stopped.wait(wait)
                failures, wait = 0 if self._answers > before else failures + 1, 0
            except (openai.InternalServerError, openai.APIConnectionError):
                if (failures := failures + 1) > RETRIES:
                    raise
        raise CallError("The call was stopped.")

    def _refusal(self, error: openai.APIStatusError) -> UserError:
        status = error.status_code
        if status in (401, 403):  # whose text may quote a part of the key
            fault = f"refused the key in {KEY_VARIABLE}" if self._key else f"wants a key, and {KEY_VARIABLE} is empty"
            return UserError(f"{self.host} {fault} (HTTP {status}). Set it to a key that may use {self.name}.")
        if status < 400:
            return UserError(f"{self.host} redirects, and messages go only to llm.url. Put the new address there.")
        said = str(error.body.get("message", error.body) if isinstance(error.body, dict) else error.body or "")
        said = printable(said.replace(self._key, "[the key]") if self._key else said)[:200].strip()
        remedy = {
            402: "Check the account's credit.",
            404: "Check llm.model, and llm.url, which usually ends in /v1.",
            429: "That is a rate limit or a quota. Try later, or lower llm.concurrency.",
        }.get(status)
        told = f"{self.host} answered HTTP {status}{f' ({said})' * bool(said)}."
        return UserError(f"{told} {remedy}") if remedy else CallError(told)

    def _silence(self, error: openai.APIConnectionError) -> str:
        if isinstance(error, openai.APITimeoutError):
            return f"{self.host} timed out after {self._timeout:g} s. If it is slow, raise llm.timeout_seconds."
        return f"{self.host} cannot be reached. Check llm.url, and that its server is running."


def _client(params: LlmParams, key: str, *, is_local: bool) -> openai.OpenAI:
    """The client would take keys and headers from OPENAI_*, which are meant for another server."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("OPENAI_")}
    try:
        return openai.OpenAI(
            base_url=params.url,
            api_key=key or "none",
            timeout=params.timeout_seconds,
            max_retries=0,
            # No proxy stands between two programs on one machine.
            http_client=openai.DefaultHttpxClient(follow_redirects=False, trust_env=not is_local),
        )
    finally:
        os.environ.update(hidden)

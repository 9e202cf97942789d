"""Download a small text file, or say within seconds why not."""

import time
from concurrent.futures import Future
from threading import Thread

import httpx

LARGEST = 256 * 2**10
ATTEMPTS = 3
SECONDS = 6.0  # for all the attempts together


class Unreadable(Exception):
    """The script cannot be had. The message says why."""


class Unavailable(Unreadable):
    """It may be had later."""


def download(url: str) -> bytes:
    # In a thread that can be left behind: httpx's timeouts cover neither a name lookup nor a server that drips.
    outcome: Future[bytes] = Future()

    def work() -> None:
        try:
            outcome.set_result(_with_retries(url))
        except Exception as problem:
            outcome.set_exception(problem)

    Thread(target=work, daemon=True).start()
    try:
        return outcome.result(SECONDS)
    except TimeoutError:
        raise Unavailable(f"no whole answer in {SECONDS:g} s") from None
    except (httpx.HTTPError, httpx.InvalidURL) as problem:
        reason = f"HTTP {problem.response.status_code}" if isinstance(problem, httpx.HTTPStatusError) else str(problem)
        raise (Unavailable if _may_pass(problem) else Unreadable)(reason or type(problem).__name__) from None


def _may_pass(problem: Exception) -> bool:
    if isinstance(problem, httpx.HTTPStatusError):
        return problem.response.is_server_error or problem.response.status_code == httpx.codes.TOO_MANY_REQUESTS
    return isinstance(problem, httpx.TransportError)


def _with_retries(url: str) -> bytes:
    with httpx.Client(follow_redirects=True, timeout=SECONDS / 2) as client:
        for attempt in range(1, ATTEMPTS):
            try:
                return _get(client, url)
            except httpx.HTTPError as problem:
                if not _may_pass(problem):
                    raise
                time.sleep(0.1 * attempt)
        return _get(client, url)


def _get(client: httpx.Client, url: str) -> bytes:
    content = b""
    with client.stream("GET", url) as response:
        response.raise_for_status()
        for chunk in response.iter_bytes():
            content += chunk
            if len(content) > LARGEST:
                raise Unreadable(f"it is larger than {LARGEST // 2**10} KiB")
    return content

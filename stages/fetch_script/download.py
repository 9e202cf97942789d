"""Download a small text file, or say within seconds why not."""

import asyncio

import httpx

LARGEST = 256 * 2**10
ATTEMPTS = 3
SECONDS = 6.0  # for all the attempts together


class Unreadable(Exception):
    """The script cannot be had. The message says why."""


def download(url: str) -> bytes:
    try:
        # httpx's own timeouts start again with each byte, so a server that drips would never meet them.
        return asyncio.run(asyncio.wait_for(_with_retries(url), SECONDS))
    except TimeoutError:
        raise Unreadable(f"no whole answer in {SECONDS:g} s") from None
    except (httpx.HTTPError, httpx.InvalidURL) as problem:
        answered = isinstance(problem, httpx.HTTPStatusError) and f"HTTP {problem.response.status_code}"
        raise Unreadable(answered or str(problem) or type(problem).__name__) from None


async def _with_retries(url: str) -> bytes:
    async with httpx.AsyncClient(follow_redirects=True, timeout=SECONDS) as client:
        for attempt in range(1, ATTEMPTS):
            try:
                return await _get(client, url)
            except (httpx.TransportError, httpx.HTTPStatusError) as problem:
                if isinstance(problem, httpx.HTTPStatusError) and not problem.response.is_server_error:
                    raise
                await asyncio.sleep(0.1 * attempt)
        return await _get(client, url)


async def _get(client: httpx.AsyncClient, url: str) -> bytes:
    content = b""
    async with client.stream("GET", url) as response:
        response.raise_for_status()
        async for chunk in response.aiter_bytes():
            content += chunk
            if len(content) > LARGEST:
                raise Unreadable(f"it is larger than {LARGEST // 2**10} KiB")
    return content

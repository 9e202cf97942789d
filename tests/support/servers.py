"""The real app under uvicorn, in a thread of the test's process."""

import socket
import threading
from contextlib import contextmanager, nullcontext

import httpx

from deciderflow.serving.server.app import create_app
from deciderflow.serving.server.connections import http_server


@contextmanager
def running(served, key="", traffic=None, reviewer=None):
    upkeep = reviewer.running() if reviewer else nullcontext()
    with socket.create_server(("127.0.0.1", 0)) as listener, served.following(), upkeep:
        server = http_server(create_app(served, key, traffic, reviewer))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            with httpx.Client(base_url=url, trust_env=False, timeout=120) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def predicted(client, *records):
    response = client.post("/v1/predict", json={"records": records})
    assert response.status_code == 200, response.text
    return response.json()

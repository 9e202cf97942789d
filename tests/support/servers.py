"""The real app under uvicorn, in a thread of the test's process."""

import socket
import threading
from contextlib import closing, contextmanager, nullcontext

import httpx

from deciderflow.api import load
from deciderflow.feedback.database import Store
from deciderflow.serving.review import Reviewer
from deciderflow.serving.server.app import create_app
from deciderflow.serving.server.champion import Served
from deciderflow.serving.server.connections import http_server


@contextmanager
def running(served, key="", traffic=None, reviewer=None, port=0, **settings):
    upkeep = reviewer.running() if reviewer else nullcontext()
    with socket.create_server(("127.0.0.1", port)) as listener, served.following(), upkeep:
        server = http_server(create_app(served, key, traffic, reviewer, **settings))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            with httpx.Client(base_url=url, trust_env=False, timeout=120) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def reviewing(workspace, key="", **settings):
    reviewer = Reviewer(workspace, "champion")
    with running(Served(load(workspace.root), workspace, reviewer.status), key, None, reviewer, **settings) as client:
        yield client


def stored(workspace, query):
    with closing(Store(workspace)) as store, store.reading() as connection:
        return connection.execute(query).all()


def predicted(client, *records):
    response = client.post("/v1/predict", json={"records": records})
    assert response.status_code == 200, response.text
    return response.json()

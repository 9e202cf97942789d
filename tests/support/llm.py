"""An OpenAI-compatible server on loopback, which knows the words of `support.weeks`."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from support.sheets import team_of


class Request(NamedTuple):
    headers: dict
    body: dict

    @property
    def message(self):
        return self.body["messages"][-1]["content"]


class Refusal(NamedTuple):
    status: int
    text: str = ""
    headers: dict | None = None


def rightly(request):
    return json.dumps({"team": team_of(request.message)})


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = Request({name.lower(): value for name, value in self.headers.items()}, body)
        self.server.requests.append(request)
        if isinstance(reply := self.server.reply(request), Refusal):
            status, headers, body = reply.status, reply.headers or {}, {"error": {"message": reply.text}}
        else:
            status, headers = 200, {}
            body = {"choices": [{"message": {"role": "assistant", "content": reply}}], "usage": {"total_tokens": 7}}
        with suppress(ConnectionError):  # the client may have given up
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """`reply` gives a request's text, or a Refusal. It may wait for `ended`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.requests, self.reply = f"http://127.0.0.1:{self.server_port}/v1", [], rightly
        self.ended = threading.Event()

    @property
    def messages(self):
        return [request.message for request in self.requests]


@contextmanager
def language_model():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.ended.set()
            server.shutdown()

"""Listen, until SIGTERM or Ctrl-C. `deciderflow serve` and an export's serve.py both come here."""

import argparse
import ipaddress
import logging
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import uvicorn
from threadpoolctl import threadpool_limits

from deciderflow.core.console import print_bare_messages
from deciderflow.core.errors import UserError
from deciderflow.core.workspace import Workspace
from deciderflow.models.calls import example_call
from deciderflow.serving.model import Model, load
from deciderflow.serving.server.access import KEY_VARIABLE
from deciderflow.serving.server.app import create_app
from deciderflow.serving.server.champion import Served
from deciderflow.serving.server.connections import drop_connections, http_server
from deciderflow.serving.server.traffic_log import TrafficLog

if TYPE_CHECKING:
    from deciderflow.serving.review import Reviewer

log = logging.getLogger(__name__)

LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}  # by which a server on every address is reached from here


def serve_model(
    workspace: Workspace, name: str, host: str, port: int, file: Path | None, *, no_auth: bool, review: bool = False
) -> None:
    """`workspace` need be none where `name` is a folder. `file` takes the traffic."""
    # An export carries none of these.
    from deciderflow.monitoring.status import fixed_status
    from deciderflow.registry.lookup import find_model

    reviewer = None
    if review:
        from deciderflow.serving.review import Reviewer

        reviewer = Reviewer(workspace, name)
    status = reviewer.status if reviewer else partial(fixed_status, workspace)
    with ExitStack() as stack:

        def open_model() -> Served:
            model = Model(stack.enter_context(find_model(workspace, name)), workspace=workspace)
            return Served(model, workspace, status) if name == "champion" else Served(model, workspace, pinned=True)

        _serve(open_model, host, port, file, reviewer, no_auth=no_auth)


def serve_export(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=f"Serve this model. Set {KEY_VARIABLE} to demand a bearer key.")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--log", type=Path, metavar="FILE", help="append each state and its answers, as JSON Lines")
    parser.add_argument("--no-auth", action="store_true", help="listen beyond loopback with no key")
    given = parser.parse_args()
    print_bare_messages()
    try:
        _serve(lambda: Served(load(folder)), given.host, given.port, given.log, no_auth=given.no_auth)
    except UserError as error:
        parser.exit(error.exit_code, f"{error}\n")


def _serve(
    open_model: Callable[[], Served],
    host: str,
    port: int,
    log_file: Path | None,
    reviewer: "Reviewer | None" = None,
    *,
    no_auth: bool,
) -> None:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    # Before the model, which takes seconds to open.
    with _bind(host, port, anywhere=bool(key) or no_auth) as listener:
        traffic = TrafficLog(log_file) if log_file else None
        served = open_model()
        server = http_server(create_app(served, key, traffic, reviewer, log_file=log_file and log_file.absolute()))
        listener.listen(server.config.backlog)
        # The heads' products are small, and BLAS's spinning threads would take the cores from the network.
        with (
            reviewer.running() if reviewer else nullcontext(),
            served.following(),
            threadpool_limits(1, "blas"),
            _stopping(server),
        ):
            port = listener.getsockname()[1]
            _announce(served, _url(LOOPBACK.get(host, host), port), keyed=bool(key))
            if reviewer:
                reviewer.note_address(_url(socket.gethostname() if host in LOOPBACK else host, port))
            # In a thread of its own, since a notebook's has an event loop already.
            with ThreadPoolExecutor(1, "http") as thread:
                thread.submit(server.run, [listener]).result()


def _bind(host: str, port: int, *, anywhere: bool) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (anywhere or ipaddress.ip_address(address[0]).is_loopback):
            raise UserError(
                f"--host {host} lets other machines in, and there is no key. Set {KEY_VARIABLE}, "
                "or add --no-auth if anyone who can reach this port may use the model."
            )
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, OverflowError, UnicodeError) as error:
        raise UserError(f"Cannot listen on {host}:{port} ({error}). Choose another --port or --host.") from None
    return listener


@contextmanager
def _stopping(server: uvicorn.Server) -> Iterator[None]:
    """A signal stops it taking requests, and it ends once those in hand are answered. A second one drops those."""

    def stop(*_: object) -> None:
        if server.should_exit:
            drop_connections(server)
        elif server.server_state.tasks:
            log.info("Stopping once the requests in hand are answered. Ctrl-C again drops them.")
        server.should_exit = True

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _announce(served: Served, url: str, *, keyed: bool) -> None:
    model = served.model
    call = example_call(model.folder, model.state_columns, url) + f' -H "Authorization: Bearer ${KEY_VARIABLE}"' * keyed
    log.info(
        "Serving %s (%s) at %s. Ctrl-C stops it. Open that in a browser, or try:\n  %s",
        *(model.version or "the model", model.runtime, url, call),
    )

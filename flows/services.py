"""Prefect's and MLflow's servers: where they are, and how they run as long as the command that started them."""

import os
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from deciderflow.core.errors import UserError
from deciderflow.core.files import StoredFile
from deciderflow.core.processes import Child, living
from deciderflow.core.tracking.runs import public_text
from deciderflow.core.workspace import Workspace

LOOPBACK = "127.0.0.1"
START_SECONDS = 300
STOP_SECONDS = 60
TRAINING_VIEW = "workflowType=machine_learning"  # MLflow opens on its view for GenAI, which is empty


class Addresses(StoredFile):
    """Those of the last `deciderflow up`, else those that it will have: a link then works once it is started."""

    prefect: str = "http://127.0.0.1:4200"
    mlflow: str = "http://127.0.0.1:5000"
    server: str = ""  # the process of `deciderflow up`
    experiment: str = ""  # MLflow's id of it
    root: str = ""  # a copy of a served workspace is not served

    @classmethod
    def of(cls, workspace: Workspace) -> "Addresses":
        path = workspace.local / "addresses.json"
        return cls.read(path) if path.exists() else cls()

    def save(self, workspace: Workspace) -> None:
        self.write(workspace.local / "addresses.json")

    def serves(self, workspace: Workspace) -> bool:
        return self.root == str(workspace.root) and living(self.server) is not None

    @property
    def mlflow_runs(self) -> str:
        return f"{self.mlflow}/#/experiments/{self.experiment}/runs?{TRAINING_VIEW}" if self.experiment else self.mlflow

    def mlflow_run(self, run_id: str, page: str = "") -> str:
        remote = os.environ.get("MLFLOW_TRACKING_URI", "")
        server = public_text(remote).rstrip("/") if remote.startswith("http") else self.mlflow
        if not self.experiment:  # MLflow finds it, but only for the run's first page
            return f"{server}/#/runs/{run_id}?{TRAINING_VIEW}"
        return f"{server}/#/experiments/{self.experiment}/runs/{run_id}{page}?{TRAINING_VIEW}"


@dataclass(frozen=True)
class Service:
    name: str
    child: Child
    log: Path | None  # None: it prints to the console

    def check(self) -> None:
        if self.child.process.poll() is not None:
            tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-15:]) if self.log else ""
            raise UserError(f"{self.name} stopped." + (f" The end of {self.log}:\n{tail}" if tail else ""))

    def wait_for(self, url: str) -> None:
        deadline = time.monotonic() + START_SECONDS
        with httpx.Client(trust_env=False) as client:
            while time.monotonic() < deadline:
                self.check()
                with suppress(httpx.TransportError):
                    if client.get(url).is_success:
                        return
                time.sleep(0.2)
        raise UserError(f"{self.name} did not answer in {START_SECONDS} s. See {self.log or 'the lines above'}.")


@contextmanager
def serving(name: str, module: list[str], settings: Mapping[str, str], log: Path | None) -> Iterator[Service]:
    """Run `python -m` with `module`."""
    if log:
        log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("wb") if log else nullcontext() as output:
        child = Child(module, {**os.environ, **settings}, output=output.fileno() if output else None)
    try:
        yield Service(name, child, log)
    finally:
        child.stop(STOP_SECONDS)


def free_port(host: str = LOOPBACK, port: int = 0) -> int:
    """`port` itself, or any for 0. Raises OSError if it is taken."""
    with socket.create_server((host, port)) as listener:
        return int(listener.getsockname()[1])


def address(host: str, port: int) -> str:
    return f"http://{LOOPBACK if host == '0.0.0.0' else host}:{port}"


def prefect_settings(workspace: Workspace, url: str) -> dict[str, str]:
    """For the workspace's own server at `url`, and for its clients."""
    direct = [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), httpx.URL(url).host]
    return {
        "PREFECT_HOME": str(workspace.local / "prefect"),
        "PREFECT_API_URL": f"{url}/api",
        "no_proxy": ",".join(filter(None, direct)),  # a company's proxy cannot reach it
    }


def prefect_server(workspace: Workspace, host: str, port: int, *, ui: bool) -> AbstractContextManager[Service]:
    (workspace.local / "prefect").mkdir(parents=True, exist_ok=True)
    settings = {
        **prefect_settings(workspace, address(host, port)),
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(workspace.local / "prefect" / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        # Otherwise any page open in the user's browser could start runs.
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": address(host, port),
    }
    if not ui:  # a run uses no blocks, and they take a second to register
        settings["PREFECT_SERVER_REGISTER_BLOCKS_ON_START"] = "false"
        settings["PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION"] = "false"  # or `up` would take them as registered
    options = ["--host", host, "--port", str(port), *([] if ui else ["--no-ui", "--no-scheduler"])]
    module = ["deciderflow.flows.prefect_internals", "server", "start", *options]
    return serving("Prefect", module, settings, workspace.local / "prefect.log")

"""Where a workspace's Prefect and MLflow pages are."""

import os

from deciderflow.core.files import StoredFile
from deciderflow.core.processes import living
from deciderflow.core.tracking.runs import public_text
from deciderflow.core.workspace import Workspace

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

"""deciderflow from Python.

    workspace = Workspace.create("tickets", data="export.csv", state="text", labels=["team"], kind="encoder")
    workspace.run()
    load("tickets").predict(["Refund me"])[0]["team"].answer

A mistake that you can mend raises `UserError`.
"""

from deciderflow.api.workspace import RunResult, Workspace
from deciderflow.core.errors import UserError
from deciderflow.models.answers import Answer
from deciderflow.serving.model import Model, load

__all__ = ["Answer", "Model", "RunResult", "UserError", "Workspace", "load"]

"""Run by a released commit's own code, on PYTHONPATH: makes what a user of that release has stored."""

import json
import shutil
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from ruamel.yaml import YAML

from deciderflow.core.tracking import store
from deciderflow.core.workspace import Workspace
from deciderflow.stages.train.loop import Training
from support.weeks import first_week, second_week
from support.workspaces import run_stages


def main(root, base, code):
    assert Path(store.__file__).is_relative_to(code)
    texts = json.loads(root.with_name("texts.json").read_text())
    workspace = first_week(root, base)
    import_module("deciderflow.flows.scaffold").create_workspace(root)
    run_stages(workspace)
    second_week(workspace)
    run_stages(workspace)
    pyfunc = import_module("deciderflow.core.tracking.pyfunc")
    expected = {name: pyfunc._load_pyfunc(root / "releases" / name).predict(texts) for name in ("v1", "v2")}

    # The batch's size and the epochs are left to that release's defaults.
    params = {**YAML().load(workspace.params_file), "train": {"lr": 1e-3, "seed": 1}}
    YAML().dump(params, workspace.params_file)
    unbroken = Workspace(shutil.copytree(root, root.with_name("unbroken")))
    run_stages(unbroken, last="train")
    Training.must_stop = property(lambda self: lambda: self.progress.step >= 10, lambda *_: None)
    with suppress(KeyboardInterrupt):
        run_stages(workspace, last="train")
    import_module("deciderflow.flows.addresses").Addresses(root=str(root)).save(workspace)
    root.with_name("expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

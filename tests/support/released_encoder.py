"""Run by a released commit's own code, on PYTHONPATH: an encoder's workspace, with added labels and two audits.

Beside it stand a copy with a stopped training, and one in which that training went on to its end.
"""

import json
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from deciderflow.api import Workspace, load
from deciderflow.flows import addresses, scaffold
from deciderflow.stages.train.loop import Training
from support.sheets import fill
from support.weeks import WORDS, encoder_week, messages, second_week, write_csv
from support.workspaces import change_params, run_stages


def audit(workspace, name, start, **filling):
    traffic = write_csv(
        workspace.root / f"{name}.csv", [{"text": row["text"]} for row in messages(300, list(WORDS), start)]
    )
    workspace.audit_check(fill(workspace.audit_draw(traffic, 80, workspace.root / f"{name}-audit.xlsx"), **filling))


def stop_a_training(root):
    stopped = Workspace(shutil.copytree(root, root.with_name("stopped")))
    change_params(stopped, model={"method": "full"}, train={"epochs": 1, "max_records": 64})
    run_stages(stopped, last="check_gpu")
    run_stages(Workspace(shutil.copytree(stopped.root, root.with_name("unbroken"))), "train", "train")
    Training.must_stop = property(lambda self: lambda: self.progress.step >= 2, lambda *_: None)
    with suppress(KeyboardInterrupt):
        run_stages(stopped, "train", "train")


def main(root, base, code):
    assert Path(scaffold.__file__).is_relative_to(code)
    texts = json.loads(root.with_name("texts.json").read_text())
    second_week(encoder_week(root, base))
    scaffold.create_workspace(root)
    run_stages(workspace := Workspace(root))
    workspace.add(write_csv(root / "more.csv", messages(10, list(WORDS), 3000)))
    run_stages(workspace)
    audit(workspace, "traffic", 4000)
    addresses.Addresses(root=str(root), experiment="1").save(workspace)
    expected = {
        name: [{"answers": {"team": found["team"]._asdict()}} for found in load(root, name).predict(texts)]
        for name in ("v1", "v2", "v3")
    }
    root.with_name("expected.json").write_text(json.dumps(expected))
    audit(Workspace(shutil.copytree(root, root.with_name("refuted"))), "later", 5000, label=lambda _: "(none)")
    stop_a_training(root)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

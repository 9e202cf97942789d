"""The README's Python example, as it is written, with a real pretrained encoder."""

import asyncio
import re
import shutil
import signal

import pytest

from deciderflow.api import UserError
from support import CHECKOUT, SAMPLE


def test_the_python_example_runs_beside_an_event_loop_and_is_accurate(tmp_path, monkeypatch):
    (example,) = re.findall(r"```python\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.DOTALL)
    shutil.copy(SAMPLE, tmp_path / "export.csv")
    monkeypatch.chdir(tmp_path)
    names, handler = {}, signal.getsignal(signal.SIGTERM)

    async def notebook_cell():
        exec(example, names)

    asyncio.run(notebook_cell())
    result = names["result"]
    assert result.metrics["team"].accuracy > 0.9  # TF-IDF gets 72%
    assert (result.version, result.report.is_file(), names["answer"].answer) == ("v1", True, "billing")
    assert names["model"].predict(["Shall I compare thee to a summer's day?"])[0]["team"].unfamiliar
    assert signal.getsignal(signal.SIGTERM) == handler

    rejected = names["workspace"].run({"gate.min_accuracy": 1})
    assert rejected.version is None and "gate.min_accuracy" in rejected.rejections[0]
    with pytest.raises(UserError, match=r"train\.lr: should be greater than 0"):
        names["workspace"].run({"train.lr": -1})

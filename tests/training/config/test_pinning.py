"""Against a Hub on loopback. Its client reads the address once, on import, so each call is a new process."""

import hashlib
import json
import os
import re
import subprocess
import sys

import pytest

from support.upstream import serving

OLD, NEW = "a" * 40, "b" * 40
FILES = {"config.json": b"{}", "decider_config.json": b'{"version": "v1"}', "model.safetensors": b"weights"}
PROGRAM = """
import pathlib, sys
from deciderflow.core.errors import UserError
from deciderflow.core.params.sections import ModelParams
from deciderflow.core.workspace import Workspace
from deciderflow.training.config.bases import pin_base
workspace = Workspace(pathlib.Path.cwd())
for asked in sys.argv[1:]:
    name, _, revision = asked.partition("@")
    try:
        base = pin_base(workspace, ModelParams(base=name, revision=revision or None), None)
        print(base.revision, base.decider_config, (base.folder(workspace.root) / "model.safetensors").read_text())
    except UserError as error:
        print(type(error).__name__, str(error).splitlines()[0])
"""


def answer(request):
    path, tags = request.path.partition("?")[0], request.server.tags
    if "team/gated/resolve/" in path:
        request.reply("", 403, X_Error_Code="GatedRepo")
    elif "team/garbled/tree/" in path:
        request.reply("no gzip", Content_Encoding="gzip")
    elif not re.search("team/(base|gated|garbled)", path):
        request.reply("", 404, X_Error_Code="RepoNotFound")
    elif found := re.search(r"/resolve/(\w+)/(.+)", path):
        commit = tags.get(found[1], found[1])
        request.reply(FILES[found[2]], ETag=hashlib.sha1(FILES[found[2]]).hexdigest(), X_Repo_Commit=commit)
    elif "/tree/" in path:
        files = [
            {"path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()} for name, data in FILES.items()
        ]
        request.reply(json.dumps([{"type": "file", **file} for file in files]))
    elif commit := {**tags, OLD: OLD, NEW: NEW}.get(path.partition("/revision/")[2] or "main"):
        request.reply(json.dumps({"id": "team/base", "sha": commit, "siblings": [{"rfilename": n} for n in FILES]}))
    else:
        request.reply("", 404, X_Error_Code="RevisionNotFound")


@pytest.fixture
def hub():
    with serving(answer) as server:
        server.tags = {"main": OLD, "v2": NEW}
        yield server


def pin(root, hub, *names, **variables):
    outside = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    settings = {"HF_ENDPOINT": hub.url, "HF_HOME": str(root / "hf"), "HF_HUB_DISABLE_TELEMETRY": "1"}
    command = [sys.executable, "-c", PROGRAM, *names]
    return subprocess.check_output(command, cwd=root, env=outside | settings | variables, text=True).splitlines()


def test_a_name_stays_at_its_first_commit_and_then_needs_no_network(hub, tmp_path):
    first = pin(tmp_path, hub, "team/base")
    assert first == [f"{OLD} {{'version': 'v1'}} weights"]
    hub.tags["main"] = NEW
    hub.requests.clear()
    assert pin(tmp_path, hub, "team/base") == first and hub.requests == []
    assert [line[:40] for line in pin(tmp_path, hub, "team/base@v2", "team/base")] == [NEW, OLD]


def test_what_cannot_be_had_is_never_pinned_and_only_a_broken_download_is_transient(hub, tmp_path):
    names = "team/typo", "team/base@v9", "not a name", "team/gated", "team/garbled"
    model, revision, name, gated, garbled = pin(tmp_path, hub, *names)
    assert gated.startswith("UserError model.base: the Hub refuses team/gated") and "hf auth login" in gated
    assert garbled.startswith("TransientError model.base: could not download team/garbled")
    assert model.startswith("UserError model.base: team/typo is neither a folder")
    assert revision.startswith("UserError model.revision: team/base has no revision v9")
    assert name.startswith("UserError model.base")
    assert not (tmp_path / "bases.lock.json").exists()


@pytest.mark.parametrize("variables", [{}, {"HF_HUB_OFFLINE": "1"}])
def test_with_the_hub_down_a_new_workspace_finds_the_cached_bases_and_no_other(hub, tmp_path, variables):
    pin(tmp_path, hub, "team/base")
    (tmp_path / "bases.lock.json").unlink()
    # As `doctor` leaves a newer commit: with no weights.
    (hollow := tmp_path / "hf/hub/models--team--base/snapshots" / ("c" * 40)).mkdir()
    (hollow / "config.json").write_text("{}")
    hub.answer = lambda request: request.reply("", 503)
    named, exact, *others = pin(
        tmp_path, hub, "team/base", f"team/base@{OLD}", "team/base@v2", "team/other", **variables
    )
    assert named == exact == f"{OLD} {{'version': 'v1'}} weights"
    assert [line.partition(" is no folder")[0] for line in others] == [
        f"TransientError model.base: team/{name}" for name in ("base", "other")
    ]


def test_a_tag_is_found_offline_once_it_has_been_used(hub, tmp_path):
    first = pin(tmp_path, hub, "team/base@v2")
    (tmp_path / "bases.lock.json").unlink()
    assert pin(tmp_path, hub, "team/base@v2", HF_HUB_OFFLINE="1") == first and first[0].startswith(NEW)

import pytest
from dvc.repo import Repo

from deciderflow.core.dvc import create_workspace, track_data
from deciderflow.core.errors import UserError
from support.commands import command


@pytest.mark.parametrize(
    ("git_root", "folder", "uses_git"),
    [(None, "a b", True), ("a b", "a b", True), (".", "a b", True), (".", "ignored", False)],
)
def test_dvc_starts_wherever_the_folder_is(tmp_path, git_root, folder, uses_git):
    if git_root:
        command(tmp_path, f"git init '{git_root}'")
        (tmp_path / git_root / ".gitignore").write_text("ignored/")
    create_workspace(tmp_path / folder)
    with Repo(str(tmp_path / folder)) as repo:
        assert repo.root_dir == str(tmp_path / folder)
        assert repo.config["core"].get("no_scm", False) != uses_git
        assert repo.config["core"]["analytics"] is False


def test_the_users_files_stay_theirs(tmp_path):
    (tmp_path / ".gitignore").write_text("secrets")
    create_workspace(tmp_path)
    assert (tmp_path / ".gitignore").read_text().endswith("\nsecrets")
    data = tmp_path / "data" / "-my rows.csv"
    data.write_text("text,label\n")
    track_data(tmp_path, [data])
    assert data.with_name("-my rows.csv.dvc").exists() and data.read_text() == "text,label\n"


def test_a_later_git_init_takes_neither_the_data_nor_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("deciderflow.core.dvc.git", lambda *_: False)  # as where git is not installed
    create_workspace(tmp_path)
    (tmp_path / "data" / "rows [2].csv").write_text("text,label\n")
    track_data(tmp_path, [tmp_path / "data" / "rows [2].csv"])
    command(tmp_path, "git init")
    seen = command(tmp_path, "git ls-files --others --exclude-standard data .dvc").splitlines()
    assert seen == [".dvc/.gitignore", ".dvc/config", "data/.gitignore", "data/rows [2].csv.dvc"]


def test_another_pipeline_is_not_overwritten(tmp_path):
    (tmp_path / "dvc.yaml").write_text("stages: {}\n")
    with pytest.raises(UserError, match=r"dvc\.yaml exists"):
        create_workspace(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["dvc.yaml"]


def test_a_file_behind_a_link_to_another_place_is_refused(tmp_path):
    create_workspace(tmp_path / "work")
    (tmp_path / "rows.csv").write_text("text,label\n")
    (tmp_path / "work/data/rows.csv").symlink_to(tmp_path / "rows.csv")
    with pytest.raises(UserError, match="outside the workspace"):
        track_data(tmp_path / "work", [tmp_path / "work/data/rows.csv"])

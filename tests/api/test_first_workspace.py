import pytest

from deciderflow.api import Workspace
from deciderflow.core.errors import UserError
from deciderflow.core.params.checks import check_params
from support.data import write_csv


@pytest.fixture
def create(tmp_path, monkeypatch):
    """Without git and DVC, which other tests try."""
    for name in ("track_data", "commit_first"):
        monkeypatch.setattr(f"deciderflow.api.creation.{name}", lambda *_: None)
    monkeypatch.setattr("deciderflow.api.creation.create_workspace", lambda root: (root / "data").mkdir(parents=True))

    def make(key, labelled=0, **options):
        rows = [(f"message {'abcdefgh'[n % 8] * n}", "1" * (n < labelled)) for n in range(40)]
        file = tmp_path / write_csv(tmp_path / "pool.csv", rows, ["text", "team"])
        return check_params(Workspace.create(tmp_path / "w", state="text", labels="team", **{key: file}, **options))

    return make


@pytest.mark.parametrize(
    ("key", "labelled", "criteria", "type"),
    [
        ("unlabelled", 0, ["billing", "fraud"], "choice"),
        ("unlabelled", 0, {"billing": "invoices, charges", "fraud": None}, "choice"),
        ("data", 0, ["low", "medium", "high"], "score"),
        ("data", 3, ["1", "2", "3"], "choice"),
    ],
)
def test_messages_and_options_make_a_workspace(create, key, labelled, criteria, type):
    params = create(key, labelled, criteria=criteria)
    question = params.data.questions["team"]
    assert (question.type, question.criteria, params.model.kind) == (type, criteria, "encoder")
    assert (params.data.train, params.data.unlabelled) == ("data/pool.csv" if key == "data" else None, "data/pool.csv")


def test_with_no_label_the_options_must_be_named(create, tmp_path):
    with pytest.raises(UserError, match="--criteria A,B,C"):
        create("data")
    with pytest.raises(UserError, match="decoder needs labelled rows"):
        create("unlabelled", criteria=["a", "b"], kind="decoder")
    assert not (tmp_path / "w").exists()
    assert create("unlabelled", criteria=["yes", "no"]).data.questions["team"].type == "noul"

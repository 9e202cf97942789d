import json
import random

import pytest
from ruamel.yaml import YAML

from deciderflow.api import creation, proposal
from deciderflow.api.creation import init_workspace
from deciderflow.cli.pipeline import init
from deciderflow.core.errors import UserError
from deciderflow.core.params.checks import check_params
from deciderflow.core.params.defaults import LARGE_BASE, SMALL_BASE
from deciderflow.core.workspace import Workspace
from support import CHECKOUT, SAMPLE
from support.data import numbered, prepare, write_csv

MANY = [f"reason_{number}" for number in range(40)]


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setattr(proposal, "gpu_memory", lambda: 0)


@pytest.fixture
def propose(tmp_path, monkeypatch):
    """init without DVC, which costs seconds. The params.yaml that it writes must pass the checks and prepare."""
    monkeypatch.setattr(creation, "create_workspace", lambda folder: (folder / "data").mkdir(parents=True))
    monkeypatch.setattr(creation, "track_data", lambda folder, files: None)

    def run(data, *arguments, **options):
        init_workspace(tmp_path / "w", tmp_path / data, *arguments, **options)
        check_params(Workspace(tmp_path / "w"), {})
        params = YAML(typ="safe").load(tmp_path / "w" / "params.yaml")
        return params, prepare(tmp_path / "w", **params["data"])

    return run


@pytest.mark.parametrize(("gib", "kind"), [(24, None), (0, "decoder")])
def test_a_gpu_or_the_users_word_gets_the_sample_with_its_decoder(monkeypatch, gib, kind):
    monkeypatch.setattr(proposal, "gpu_memory", lambda: gib * 2**30)
    sample, asked = YAML(typ="safe").load(CHECKOUT / "params.yaml"), {"model": {"kind": kind}} if kind else {}
    assert YAML(typ="safe").load(proposal.sample_params(kind)) == sample | asked
    assert check_params(Workspace(CHECKOUT), {}).model.kind == "decoder"


def test_without_data_a_laptop_gets_the_sample_with_an_encoder_and_is_told(tmp_path, capsys):
    init(tmp_path)
    for name in ("dvc.yaml", "data/tickets.csv", "data/test_tickets.csv"):
        assert (tmp_path / name).read_bytes() == (CHECKOUT / name).read_bytes()
    params, sample = (YAML(typ="safe").load(root / "params.yaml") for root in (tmp_path, CHECKOUT))
    assert params == {"data": sample["data"], "model": {"kind": "encoder"}}
    assert "chose the encoder" in capsys.readouterr().out


def test_data_is_copied_and_tracked_and_files_of_one_name_stay_apart(tmp_path):
    (tmp_path / "new").mkdir()
    write_csv(tmp_path / "new" / "tickets.csv", [("x", "billing", "no", "low")], ["text", "team", "refund", "urgency"])
    folder = tmp_path / "my workspace"
    init_workspace(folder, SAMPLE, ["text"], ["team", "refund", "urgency"], tmp_path / "new" / "tickets.csv")
    data = check_params(Workspace(folder), {}).data
    assert (folder / data.train).read_bytes() == SAMPLE.read_bytes()
    assert (folder / data.test).read_bytes() == (tmp_path / "new" / "tickets.csv").read_bytes()
    assert (folder / f"{data.train}.dvc").exists() and (folder / f"{data.test}.dvc").exists()
    assert [question.type for question in data.questions.values()] == ["choice", "noul", "score"]


@pytest.mark.parametrize(
    ("column", "labels", "expected"),
    [
        ("team", ["human", "bot"], {"type": "choice"}),
        ("team", ["Tax, VAT", "Tax, income", "Fees"], {"type": "choice"}),
        ("condition", ["1", "2", "3"], {"type": "choice"}),
        ("spam", ["Y", "n", "1", "0"], {"type": "noul"}),
        ("Star rating", ["10", "1", "2"], {"type": "score"}),
        ("need", ["High", "Low", "Medium"], {"type": "score", "criteria": ["Low", "Medium", "High"]}),
        ("bug", ["Blocker", "Minor", "Trivial"], {"type": "score", "criteria": ["Trivial", "Minor", "Blocker"]}),
        ("bug", ["P0", "P2", "P1"], {"type": "score", "criteria": ["P2", "P1", "P0"]}),
        ("level", ["2 - b", "1 - c", "3 - a"], {"type": "score", "criteria": ["1 - c", "2 - b", "3 - a"]}),
        ("tags", ["a", "a;b", "b; c", "c"], {"type": "multilabel", "separator": ";"}),
        ("tags", ["['a']", "['a', 'b']", ""], {"type": "multilabel", "empty_means_none": False}),
        ("null", ["two\nlines", "# c", "007"], {"type": "choice"}),
        ('Q1: "why" #2, {x}?', ["a", "b"], {"type": "choice"}),
    ],
)
def test_the_proposal_runs_as_it_stands(tmp_path, propose, column, labels, expected):
    params, _ = propose(write_csv(tmp_path / "t.csv", numbered(labels), ["text", column]), ["text"], [column])
    question = params["data"]["questions"][column]
    assert {key: value for key, value in question.items() if key != "instructions"} == expected
    assert (list(params), params["model"]) == (["data", "model"], {"kind": "encoder"})


@pytest.mark.parametrize(
    ("gib", "kind", "words", "model"),
    [
        (0, None, " word", {"kind": "encoder"}),
        (0, "decoder", " word", {"layout": "schema_first"}),
        (0, "decoder", " word" * 200, None),
        (8, None, " word", {"base": "Mapika/decider-0.8b"}),
        (24, None, " word", {"base": "Mapika/decider-2b"}),
        (24, "encoder", " word", {"kind": "encoder", "base": LARGE_BASE}),
        (24, "encoder", " ist nicht da", {"kind": "encoder"}),
    ],
)
def test_kind_base_and_layout_suit_hardware_and_data(tmp_path, propose, monkeypatch, gib, kind, words, model):
    monkeypatch.setattr(proposal, "gpu_memory", lambda: gib * 2**30)
    rows = [(text + words, label) for text, label in numbered(MANY, 5)]
    params, _ = propose(write_csv(tmp_path / "t.csv", rows), ["text"], ["label"], kind=kind)
    assert (params.get("model"), params.get("train")) == (model, None)


def test_banking77_gets_the_schema_first(public_data, propose):
    folder = public_data / "banking77"
    params, prepared = propose(folder / "train.csv", ["text"], ["category"], folder / "test.csv", kind="decoder")
    assert (params["model"]["layout"], len(prepared.questions["category"].names)) == ("schema_first", 77)


def test_questions_that_differ_by_record_get_the_decoder_on_a_laptop_too(tmp_path, propose):
    questions = ({"q": {"type": "noul", "instructions": f"{n}?", "label": n % 2}} for n in range(30))
    (tmp_path / "t.json").write_text(json.dumps([{"state": f"t {asked}", "questions": asked} for asked in questions]))
    assert list(propose("t.json")[0]) == ["data"]


def test_a_file_without_a_header_and_a_state_of_two_columns(tmp_path, propose):
    (tmp_path / "t.tsv").write_text("".join(f"{text}\tgold\t{label}\n" for text, label in numbered("ab")))
    _, prepared = propose("t.tsv", ["text", "plan"], ["team"], columns=["text", "plan", "team"])
    assert (len(prepared.records), prepared.records[0].state) == (40, {"text": "ticket 0", "plan": "gold"})


def export(folder, without=()):
    pick, rows = random.Random(0), []
    for number in range(200):
        late = (days := pick.randrange(40)) > 14
        row = {
            "": number,
            "Ticket ID": f"T-{number}",
            "customer_id": pick.randrange(60),
            "created": f"{pick.randint(1, 28)}/{pick.randint(1, 12)}/2024 9:30",
            "body": f"{' '.join(pick.choices(MANY, k=6))}?",
            "days_open": days,
            "plan": pick.choice(["free", "pro"]),
            "channel": "web",
            "status": "open" if pick.random() < 0.3 else "escalated" if late else "done",
            "credit": pick.randrange(5, 90) if late else "",
            "log": f"Marked as {'overdue' if late else 'timely'} by {pick.choice(MANY)}",
            "resolved_at": f"2025-01-{pick.randint(10, 28)}",
            "late": "overdue" if late else "timely",
        }
        rows.append({name: cell for name, cell in row.items() if name not in without})
    return write_csv(folder / "t.csv", [list(row.values()) for row in rows], list(rows[0]))


def test_with_no_state_each_column_gets_a_role_or_a_reason(tmp_path, propose):
    data = propose(export(tmp_path), [], ["late"])[0]["data"]
    assert (data["state"], data["id"]) == (["body", "days_open", "plan"], "Ticket ID")
    assert (data["time"], data["time_format"], data.get("group")) == ("created", "%d/%m/%Y %H:%M", None)
    written = (tmp_path / "w" / "params.yaml").read_text()
    reasons = {
        "column 1": "only numbers",
        "customer_id": "holds names",
        "channel": "is the same",
        "resolved_at": "seems",
    }
    for name, why in (reasons | dict.fromkeys(["status", "credit", "log"], "gives 'late' away")).items():
        assert f"#   '{name}' {why}" in written


def test_a_table_with_no_text_and_no_time_gets_a_group_and_an_encoder_on_a_gpu_too(tmp_path, propose, monkeypatch):
    monkeypatch.setattr(proposal, "gpu_memory", lambda: 24 * 2**30)
    params, _ = propose(export(tmp_path, ["created", "body", "log"]), [], ["late"])
    assert (params["data"]["state"], params["data"]["group"]) == (["days_open", "plan"], "customer_id")
    assert params["model"] == {"kind": "encoder", "base": SMALL_BASE}


def test_a_table_with_nothing_to_read_says_why(tmp_path):
    with pytest.raises(UserError, match=r"(?s)Name one with --state.*'status' gives 'late' away"):
        init_workspace(tmp_path / "w", tmp_path / export(tmp_path, ["body", "days_open", "plan", "log"]), [], ["late"])


def test_records_need_no_columns_named(tmp_path, propose):
    questions = {"late": {"type": "noul", "instructions": "Late?"}}
    records = [{"state": f"t {n}", "questions": questions, "gold": {"late": n % 2 == 0}} for n in range(30)]
    (tmp_path / "t.json").write_text(json.dumps(records))
    params, prepared = propose("t.json")
    assert (params["data"], len(prepared.records)) == ({"train": "data/t.json"}, 30)


@pytest.mark.parametrize("name", ["params.yaml", "data/tickets.csv", "dvc.yaml"])
def test_it_overwrites_nothing(tmp_path, name):
    (tmp_path / "data").mkdir()
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match=f"{name} exists"):
        init_workspace(tmp_path, SAMPLE, ["text"], ["team"])
    assert {path: path.read_text() for path in tmp_path.rglob("*") if path.is_file()} == {tmp_path / name: "mine"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((SAMPLE, ["body"], ["team"]), "no column 'body'. Its columns are 'text', 'team'"),
        ((SAMPLE, ["text", "team"], ["team"]), "the answer to .team."),
        ((SAMPLE, [""], ["team"]), "one is empty"),
        ((SAMPLE, ["text"]), "--state and --label"),
        ((SAMPLE.with_name("absent.csv"), ["text"], ["team"]), "is no file"),
        ((None, ["text"]), "Name it with --data"),
    ],
)
def test_a_mistake_makes_no_folder(tmp_path, arguments, message):
    with pytest.raises(UserError, match=message):
        init_workspace(tmp_path / "w", *arguments)
    assert not (tmp_path / "w").exists()

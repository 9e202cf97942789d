import pytest

from deciderflow.core.errors import UserError
from deciderflow.core.params.checks import check_params
from deciderflow.core.params.given import parse_assignments

DATA = "data: {train: data/tickets.csv, state: text}\n"


def refusal(workspace, text=None, **overrides):
    if text is not None:
        workspace.params_file.write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(UserError) as raised:
        check_params(workspace, overrides)
    return str(raised.value)


def test_every_error_is_told_at_once_with_its_line(workspace):
    text = (
        DATA + "train:\n  epocs: 3\n  lr: .nan\n  batch_size: 0\n  patience: true\nmodel:\n  base: ./gone\nhardwar: {}"
    )
    assert refusal(workspace, text, **{"train.schedule": "cosin"}).splitlines() == [
        "command line: train.schedule: should be 'constant', 'linear', 'cosine', 'one_cycle', 'step', 'exponential', "
        "'plateau' or 'newbob', not 'cosin'.",
        "params.yaml, line 3: train.epocs: unknown key. Did you mean `train.epochs`?",
        "params.yaml, line 4: train.lr: should be a finite number, not nan.",
        "params.yaml, line 5: train.batch_size: should be greater than or equal to 1, not 0.",
        "params.yaml, line 6: train.patience: should be a number, not true or false.",
        "params.yaml, line 9: hardwar: unknown key. Did you mean `hardware`?",
        "params.yaml, line 8: model.base: ./gone is no folder with a config.json. Check the path. "
        "If DVC holds it, run `dvc pull`.",
    ]


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (DATA + "train: {learning_rate: 1e-4}", "Did you mean `train.lr`"),
        (DATA + "train: {device: cpu}", "Did you mean `hardware.device`"),
        (DATA + "train.lr: 1e-4", "Did you mean `train.lr`"),
        (DATA + "train: {7: 1}", "train.7: unknown key"),
        (DATA + "format: 1", "format: unknown key"),
        (DATA + "train: 5", "line 2: train: should hold indented"),
        (DATA + "train:\n  lr: 1e-4\n  lr: 2e-4", "line 4: found duplicate key"),
        (DATA + "train:\n\tlr: 1e-4", "line 3:"),
        (DATA + "train: {lr: '0,001'}", "train.lr: should be a valid number"),
        (DATA + "train: {epochs: .inf}", "train.epochs: should be a finite number"),
        (DATA + "train: {class_weights: {team: {a: heavy}}}", "train.class_weights.team.a: should be a valid number"),
        (DATA + "model: {revision: 1234567}", "Put it in quotes"),
        (DATA + "model: {base: raw, revision: v1}", "only a Hub name has revisions"),
        (DATA + "0.5: 1", "0.5: unknown key"),
        (DATA + "train: {null: 1}", "train.None: unknown key"),
        (DATA + "train: {resume_from: gone}", "gone is no folder"),
        (DATA + "train: {resume_from: out}", "a run replaces out"),
        (DATA + "hardware: {device: cpu, precision: float16}", "cannot train in float16"),
        (DATA + "hardware: {machines: 2, machine_rank: 2}", "must be below 2"),
        ("data: {train: data/tickets.csv, validation_share: 0}\ntrain: {schedule: newbob}", "needs a validation set"),
        ("data: {train: data/tickets.csv, validation_share: 0.5, test_share: 0.5}", "nothing to train on"),
        (
            "data: {train: data/*, state: text, questions: {team: {type: choice, instructions: Who}}}\n"
            "evaluate: {questions: {taem: {}}}",
            "evaluate.questions.taem: there is no such question",
        ),
        (
            "data: {train: data/*, state: text, questions: {tags: {type: multilabel}}}\n"
            "evaluate: {questions: {tags: {}, tags/refund: {}}}",
            "evaluate.questions.tags: there is no such question. Use one of: tags/LABEL.",
        ),
        (
            "data: {train: data/*, state: text, questions: {team: {type: choice}}}\n"
            "evaluate: {questions: {team: {}, team/billing: {}}}",
            "evaluate.questions.team/billing: there is no such question",
        ),
        ("data: {train: ~no-such-user/rows.csv}", "no file matches"),
        (DATA + "model: {base: ~no-such-user/base}", "is no folder with a config.json"),
        (DATA + "train: {resume_from: ~no-such-user/last}", "is no folder"),
        ("data: {train: data}", "It is a folder"),
        ("data: {train: []}", "the list is empty"),
        ("data:\n  state: text\n", "line 1: data.train: this key is required"),
        (
            "data:\n  train: data/*\n  questions:\n    a: {type: noul, colum: b}",
            "Did you mean `data.questions.a.column`",
        ),
        ("", "data: this key is required"),
        ("- data", "must hold sections"),
        ("data: &a {train: *a}", "cannot be read"),
        ("#" * 2**21, "larger than 1 MiB"),
        (DATA.encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_mistake_is_one_line_that_names_its_cause(workspace, text, told):
    (line,) = refusal(workspace, text).splitlines()
    assert told in line


@pytest.mark.parametrize(
    "text",
    [
        "train:\n  epochs:\xa02\n  lr: 1e-4",
        "train:\n  epochs:\xa02",
        "train:\n  epochs\xa0: 2",
        "train:\n\xa0\xa0epochs: 2",
        "\ntrain: {lr: 1e-4, epochs:\xa02}",
        "model:\n  base: \xa0./raw/",
    ],
)
def test_a_no_break_space_beside_a_key_is_named_first(workspace, text):
    told = "params.yaml, line 3: U+00A0 (no-break space) stands beside a key. Type a plain space."
    assert refusal(workspace, DATA + text).splitlines()[0] == told


def test_a_no_break_space_in_a_text_is_kept(workspace):
    asked = "questions:\n    team:\n      type: choice\n      instructions: |\n        Consigne\xa0: choisir"
    workspace.params_file.write_text(f"data:\n  train: data/*\n  state: text\n  {asked}", encoding="utf-8")
    assert check_params(workspace, {}).data.questions["team"].instructions == "Consigne\xa0: choisir"


def test_the_librarys_limit_on_levels(workspace):
    assert "at most 10" in refusal(workspace, **{"data.questions.urgency.criteria": list("abcdefghijk")})


def test_aliases_that_multiply_are_refused(workspace):
    text = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
    assert "aliases" in refusal(workspace, text)


def test_a_file_as_people_type_it(workspace):
    text = DATA + 'train:\n  epochs: "5"\n  lr: 1e-5\nhardware:\n  # device: cpu\n'
    workspace.params_file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    params = check_params(workspace, {})
    assert (params.train.epochs, params.train.lr, params.hardware.device) == (5, 1e-5, "auto")


def test_overrides_reach_any_depth_and_leave_the_rest(workspace):
    params = check_params(workspace, {"data.questions.team.instructions": "Who?", "train": {"seed": 3}})
    assert (params.data.questions["team"].instructions, params.data.questions["team"].type) == ("Who?", "choice")
    assert (params.train.seed, params.train.batch_size) == (3, 32)
    assert "has no keys under it" in refusal(workspace, **{"train.epochs.x": 1})


def test_assignments():
    texts = ["3e-4", "null", "true", "[a, b]", "'007'", "Is it: urgent?", "#1 ticket", "a=b", "no", "*.csv"]
    values = [3e-4, None, True, ["a", "b"], "007", "Is it: urgent?", "#1 ticket", "a=b", "no", "*.csv"]
    assert [parse_assignments([f"k={text}"])["k"] for text in texts] == values
    for wrong in ("train.lr", "=1", "train.lr=", "k=[a"):
        with pytest.raises(UserError, match="--set"):
            parse_assignments([wrong])

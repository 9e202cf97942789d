"""A base that has no token for Thai, on data where the word features alone get Thai right."""

import random
import shutil

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from deciderflow.api import load
from deciderflow.core.formats.base_model import Base
from deciderflow.core.params.defaults import MULTILINGUAL_BASE, SMALL_BASE
from deciderflow.core.workspace import Workspace
from deciderflow.feedback.traffic import answered_rows
from deciderflow.flows.stage import call_stage
from deciderflow.models.folder import ModelFolder
from deciderflow.models.opening import open_scorer
from deciderflow.training.config.bases import PINS_FILE, Pins
from deciderflow.tuning.dry_run import DryRun
from support.weeks import encoder_week, messages, write_csv
from support.workspaces import change_params, run_stages

ENGLISH, THAI = "7 invoice invoice invoice", "ใบแจ้งหนี้"


@pytest.fixture
def workspace(tmp_path, encoder_base):
    base, tokenizer = shutil.copytree(encoder_base, tmp_path / "base"), Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    trainer = trainers.WordPieceTrainer(special_tokens=["<|end|>", "[UNK]"], show_progress=False)
    tokenizer.train_from_iterator((row["text"] for row in messages(200)), trainer)
    tokenizer.save(str(base / "tokenizer.json"))
    workspace = encoder_week(tmp_path / "workspace", base)
    letters, pick = [chr(code) for code in range(0xE01, 0xE2E)], random.Random(0).choices
    texts = (" ".join([THAI, *("".join(pick(letters, k=6)) for _ in range(4))]) for _ in range(60))
    write_csv(workspace.root / "data/thai.csv", [{"text": text, "team": "billing"} for text in texts])
    return workspace


@pytest.mark.parametrize("guard_share", [0.05, 0])
def test_a_message_that_the_base_cannot_read_never_clears(workspace, guard_share):
    change_params(workspace, evaluate={"guard_share": guard_share})
    run_stages(workspace)
    english, thai = (answers["team"] for answers in load(workspace.root).predict([ENGLISH, THAI]))
    folder = ModelFolder(workspace.root / "releases/v1")
    assert thai.answer == "billing" and thai.probability >= folder.thresholds.questions["team"].rules[0].threshold
    assert [(answer.clears, answer.unfamiliar) for answer in (english, thai)] == [(True, False), (False, True)]
    audited = answered_rows(open_scorer(folder, "cpu"), folder.questions, folder.thresholds.min_familiarity, [THAI])
    assert next(audited).answers["team"] == ("billing", 0)


def test_a_search_tries_the_multilingual_base_in_place_of_an_english_one(workspace, tmp_path):
    stand_in = Base(name=str(tmp_path / "base"), is_folder=True, revision="1", decider_config=None, kind="encoder")
    Pins(bases={MULTILINGUAL_BASE: stand_in}).write(workspace.root / PINS_FILE)
    dry_run = DryRun(Workspace(workspace.root, dry_run=tmp_path / "scratch"), {}, call_stage)
    candidate = dry_run.candidate({"model.base": SMALL_BASE})
    assert candidate.overrides["model.base"] == MULTILINGUAL_BASE

import json

import pytest

from deciderflow.core.errors import UserError
from deciderflow.core.formats.base_model import Conventions
from deciderflow.data.prompts import PromptBuilder
from deciderflow.data.summary import CutCounter
from support.data import asking, prepare, write_csv
from support.models import tiny_tokenizer


@pytest.mark.parametrize("layout", ["state_first", "schema_first"])
def test_the_count_is_what_decider_cuts_and_the_slot_stays(tmp_path, layout):
    tiny_tokenizer().save_pretrained(tmp_path / "base")
    rows = [("my parcel " * (number // 2) + "é" * (number % 2), "ab"[number % 2]) for number in range(1, 60)]
    conventions = Conventions(layout=layout, max_state_tokens=24)
    prepared = prepare(tmp_path, "base", conventions, train=write_csv(tmp_path / "t.csv", rows), **asking())
    question, roomy = prepared.questions["label"], Conventions(layout=layout, max_state_tokens=9999)
    cut, whole = (
        [PromptBuilder(tiny_tokenizer(), used).rows(record.state, question)[0].tokens for record in prepared.records]
        for used in (conventions, roomy)
    )
    lost = [len(long) - len(short) for short, long in zip(cut, whole, strict=True) if short != long]
    summary = prepared.summary.cut
    assert 0 < summary.records < len(rows)
    assert (summary.records, summary.tokens_lost, summary.longest) == (len(lost), sum(lost), 24 + max(lost))
    assert all(tiny_tokenizer().decode(tokens).endswith("Answer: (") for tokens in cut)
    assert [record.state for record in prepared.records] == [text for text, _ in rows]


@pytest.mark.parametrize(
    ("name", "content"),
    [("tokenizer.json", {}), ("tokenizer_config.json", {"auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}})],
)
def test_a_tokenizer_that_is_damaged_or_brings_code_is_refused_without_asking(tmp_path, monkeypatch, name, content):
    (tmp_path / name).write_text(json.dumps(content))
    asked = []
    monkeypatch.setattr("builtins.input", lambda question: asked.append(question) or "no")
    with pytest.raises(UserError, match="its tokenizer cannot be used"):
        CutCounter(lambda: tmp_path, Conventions(max_state_tokens=8)).add("a state that is cut")
    assert asked == []

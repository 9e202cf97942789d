from deciderflow.cli.reference import entries, plain_lines, reference_page
from deciderflow.core.params import Params
from support import CHECKOUT


def test_the_page_is_current():
    page = (CHECKOUT / "docs" / "parameters.md").read_text(encoding="utf-8")
    assert page == reference_page() + "\n", "run: deciderflow params --markdown > docs/parameters.md"


def test_every_key_has_its_meaning_range_and_default():
    listed = {entry.key: entry for entry in entries()}
    sections = Params(data={"train": "x"}).model_dump(exclude={"format"})
    assert {f"{section}.{key}" for section, keys in sections.items() for key in keys} < listed.keys()
    assert all(entry.meaning and "Undefined" not in entry.default for entry in listed.values())
    assert listed["model.lora_dropout"][1:3] == ("number >= 0 and < 1", "`0`")
    assert listed["hardware.strategy"][1:3] == ("`ddp`, `fsdp`", "`ddp`")
    printed = {line.partition(" ")[0] for line in plain_lines()}
    assert listed.keys() <= printed

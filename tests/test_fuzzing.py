"""Damaged files give a result or the user's error, and nothing else. FUZZ_CASES raises the number of each."""

import io
import json
import os
import random
import zipfile
from contextlib import suppress

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from deciderflow.api.creation import _describe
from deciderflow.core.errors import UserError
from deciderflow.core.params.checks import check_params
from support.data import csv_text, prepare
from support.workspaces import sample_workspace

CASES = int(os.environ.get("FUZZ_CASES", 60))
ROWS = [{"text": f"message {n}", "label": "abc"[n % 3]} for n in range(24)]
WORDS = ["null", "NaN", "1e999", "-1", "9" * 5000, "\\ud83d", "\ufeff", "é", "[[]]", "{}", "<<: ", "? "]
STRUCTURES = ['["a", "b"]', '[{"value": []}]', '{"choices": 1}', "!!binary ", "!!set ", "2025-13-01", "*a", "&a "]
PIECES = [*(bytes([byte]) for byte in b"\"',;\t\n\r[]{}:#&*!|>-\\\0\xff "), *map(str.encode, WORDS + STRUCTURES)]


def mutated(content, chance):
    for _ in range(chance.choice([1, 1, 2, 6])):
        at = chance.randrange(len(content) + 1)
        inserted = chance.choice([b"", content[at // 2 : at // 2 + 30], *chance.choices(PIECES, k=6)])
        content = content[:at] + inserted + content[at + chance.choice([0, 0, 1, 3, 12]) :]
    return content


def workbook(chance):
    book, saved, damaged = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    for row in [ROWS[0], *map(dict.values, ROWS)]:
        book.active.append(list(row))
    book.save(saved)
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(damaged, "w") as new:
        victim = chance.choice([*old.namelist(), *["xl/worksheets/sheet1.xml"] * 6])
        for name in old.namelist():
            new.writestr(zipfile.ZipInfo(name), mutated(old.read(name), chance) if name == victim else old.read(name))
    return chance.choice([damaged.getvalue(), damaged.getvalue(), mutated(damaged.getvalue(), chance)])


def columnar(chance):
    parquet.write_table(pa.Table.from_pylist(ROWS), saved := io.BytesIO())
    return mutated(saved.getvalue(), chance)


def text(content):
    return lambda chance: mutated(content.encode(), chance)


TASKS = [
    {"data": row, "annotations": [{"result": [{"from_name": "label", "value": {"choices": [row["label"]]}}]}]}
    for row in ROWS
]
FILES = {
    "t.csv": text(csv_text([list(ROWS[0]), *(row.values() for row in ROWS)])),
    "t.jsonl": text("\n".join(map(json.dumps, ROWS))),
    "t.json": text(json.dumps(TASKS)),
    "t.txt": text("".join(f"__label__{row['label']} {row['text']}\n" for row in ROWS)),
    "t.xlsx": workbook,
    "t.parquet": columnar,
}


@pytest.mark.parametrize("name", FILES)
def test_the_readers(tmp_path, name):
    read = 0
    for seed in range(CASES):
        (tmp_path / name).write_bytes(FILES[name](random.Random(seed)))
        (tmp_path / "options.lock.json").unlink(missing_ok=True)
        with suppress(UserError):
            read += bool(
                prepare(tmp_path, train=name, **_describe(tmp_path / name, ["text"], ["label"], None, {}, None)).records
            )
    assert 0 < read < CASES


def test_params_yaml(tmp_path, tiny_base):
    workspace, read = (
        sample_workspace(tmp_path, tiny_base, search={"space": {"train.lr": {"low": 1e-4, "high": 1e-3}}}),
        0,
    )
    content = workspace.params_file.read_bytes()
    for seed in range(CASES):
        workspace.params_file.write_bytes(mutated(content, random.Random(seed)))
        with suppress(UserError):
            read += bool(check_params(workspace, {}))
    assert 0 < read < CASES


def test_anchors_that_multiply_are_refused(tmp_path, tiny_base):
    workspace = sample_workspace(tmp_path, tiny_base)
    lines = ["a0: &a0 {x: 1}", *(f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 9)}]}}" for n in range(1, 12))]
    workspace.params_file.write_text("\n".join(lines))
    with pytest.raises(UserError, match="Check its aliases"):
        check_params(workspace, {})

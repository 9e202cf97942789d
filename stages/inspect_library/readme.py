"""The table of models and the section on training, found by their shape: the README's wording moves."""

import re
from itertools import groupby


def models_table(readme: str) -> list[dict[str, str]]:
    """The longest table whose first column is headed `model` and that has a column for the base or the weights."""
    tables = []
    for in_table, lines in groupby(readme.splitlines(), key=lambda line: line.startswith("|")):
        if in_table:
            heads, *rows = map(_cells, lines)
            heads = [head.lower() for head in heads]
            if heads[0] == "model" and {"base", "weights"} & set(heads):
                tables.append([dict(zip(heads, row, strict=False)) for row in rows[1:]])
    return max(tables, key=len, default=[])


def training_section(readme: str) -> str | None:
    section: list[str] = []
    depth, in_code = 0, False
    for line in readme.splitlines():
        in_code ^= line.startswith("```")
        heading = None if in_code else re.match(r"(#+) (.*)", line)
        if heading and section and len(heading[1]) <= depth:
            break
        if heading and not section and re.match(r"train", heading[2], re.IGNORECASE):
            depth = len(heading[1])
        if depth:
            section.append(line)
    return "\n".join(section).strip() or None


def _cells(line: str) -> list[str]:
    plain = re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", line).replace("**", "")
    return [cell.strip() for cell in plain.strip().strip("|").split("|")]

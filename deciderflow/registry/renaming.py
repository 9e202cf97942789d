"""A model that was retrained only because options got new names. The version that it repeats keeps its place."""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from deciderflow.core.aliases import Aliases
from deciderflow.core.files import file_hash
from deciderflow.core.questions import Question
from deciderflow.core.text import listed, quoted
from deciderflow.core.workspace import Workspace
from deciderflow.models.folder import ModelFolder

MOST_TOLD = 3


def has_same_data(workspace: Workspace, old: ModelFolder, aliases: Aliases) -> bool:
    """Whether the model in out/ learnt what the `old` one did, and differs from it in names, one for one."""
    new = ModelFolder(workspace.model)
    then, now = old.questions, new.questions
    if then == now or aliases.retired(then) or set(map(aliases.question, then)) != now.keys():
        return False
    for id, asked in then.items():
        today = aliases.as_today(id, asked)
        # A multilabel's question has its label in its words.
        if len(today.names) < len(asked.names) or (id in now and today.meaning != now[id].meaning):
            return False
    hashes = new.own_lineage.hashes
    files = {"train": workspace.split("train"), "validation": workspace.split("validation")}
    files |= {"unlabelled": workspace.unlabelled} if "unlabelled" in hashes else {}
    hashes |= {name: _hash_as_learnt(workspace, path, then, now, aliases) for name, path in files.items()}
    return hashes | {"questions": ""} == old.own_lineage.hashes | {"questions": ""}


def _hash_as_learnt(
    workspace: Workspace, path: Path, then: Mapping[str, Question], now: Mapping[str, Question], aliases: Aliases
) -> str:
    """That the split would have under the old names."""
    from deciderflow.data.record_files import RecordFile, record_writer  # most runs need no pyarrow here

    ids, numbered = {aliases.question(id): id for id in then}, aliases.numbered(then)
    names = {id: {numbered.option(id, name): name for name in asked.names} for id, asked in then.items()}
    with tempfile.TemporaryDirectory(dir=workspace.local) as scratch:
        with record_writer(copy := Path(scratch, path.name), then) as add:
            for record in RecordFile(path, now):
                renamed = ((ids[decision.id], decision) for decision in record.decisions)
                decisions = [replace(own, id=id, label=names[id].get(own.label, own.label)) for id, own in renamed]
                add(replace(record, decisions=decisions))
        return file_hash(copy)


def about_aliases(version: str, questions: Mapping[str, Question], aliases: Aliases) -> Iterator[str]:
    """What they mean for a version that learnt the old options."""
    retired, renamed, held = aliases.retired(questions), [], []
    for id, asked in questions.items():
        options = list(map(asked.label_of, asked.names))
        pairs = [(id, aliases.question(id)), *((name, aliases.option(id, name)) for name in options)]
        gone = [id] if asked.type == "noul" and id in retired else sorted(retired.get(id, ()))
        held += gone
        renamed += [f"{quoted(new)} for {quoted(old)}" for old, new in pairs if old != new and old not in gone]
    if renamed:
        more = ", and so on" * (len(renamed) > MOST_TOLD)
        yield f"{version} now answers {', '.join(renamed[:MOST_TOLD])}{more}, and keeps its certificate."
    if held:
        yield (
            f"Where {version} answers {listed(held, MOST_TOLD)}, a person decides from now on. Its certificate counted "
            "those answers too, so the share of errors in the rest may be over the target until that is checked."
        )

"""`forget`: remove one person's records from a workspace, and name what is out of reach."""

import io
import json
import logging
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

from pydantic import JsonValue

from deciderflow.core import dvc
from deciderflow.core.dvc_internals import other_stores
from deciderflow.core.errors import UserError
from deciderflow.core.files import Frozen, StoredFile, replacing, sweep_drafts, text_hash, write_text
from deciderflow.core.formats.audit import AUDITS
from deciderflow.core.formats.data import ROW_KEYS_FILE
from deciderflow.core.formats.versions import Index
from deciderflow.core.lease import holding_lease
from deciderflow.core.params import Params
from deciderflow.core.params.checks import given_params
from deciderflow.core.text import as_text, counted, listed, normalise, quoted
from deciderflow.core.tracking.store import is_own
from deciderflow.core.workspace import Workspace, restrict_git
from deciderflow.data.forgotten import FORGOTTEN_FILE, Erasure, ForgottenList, owner_hash, owner_of
from deciderflow.data.records import Record
from deciderflow.erasure import audits
from deciderflow.erasure.person import Person
from deciderflow.erasure.survey import Survey
from deciderflow.feedback.destinations import is_as_written, remember_written
from deciderflow.models.folder import ModelFolder
from deciderflow.models.seen_rows import lookup_hashes
from deciderflow.models.sentences.embedder import CACHE_FILE

log = logging.getLogger(__name__)

STORE, DVC_CACHE = "the review store", "DVC's cache"


class Forgotten(Frozen):
    removed: dict[str, int] = {}  # noqa: RUF012 - by place: its rows, or for a report or DVC's cache its files
    versions: list[str] = []  # noqa: RUF012 - those that learnt from the records
    out_of_reach: list[str] = []  # noqa: RUF012 - a sentence for each place that may still have them
    refused: bool = False  # by `confirm`


class Unfinished(StoredFile):
    """Kept until the end, since the rows that told whose these are may be gone after a kill."""

    states: dict[str, JsonValue]
    ids: list[str]


def forget(workspace: Workspace, where: Mapping[str, JsonValue], confirm: Callable[[str], bool] | None) -> Forgotten:
    with holding_lease(workspace):
        params = given_params(workspace)
        person, known = _person(workspace, params, where), ForgottenList.of(workspace.root)
        key = person.columns, owner_hash(person.values)
        others = [erasure for erasure in known.erasures if (erasure.columns, erasure.owner) != key]
        earlier = [erasure for erasure in known.erasures if erasure not in others]
        person.states = dict.fromkeys(name for erasure in earlier for name in erasure.states)
        if (journal := workspace.local / "forgetting" / f"{text_hash(repr(key))[:16]}.json").exists():
            unfinished = Unfinished.read(journal)
            person.states, person.ids = person.states | unfinished.states, set(unfinished.ids)
        (survey := Survey(workspace, params.data, person)).look()
        who = " and ".join(
            f"{column} {quoted(value)}" for column, value in zip(person.columns, person.values, strict=True)
        )
        if not (
            survey.rows or survey.decisions or survey.audits or survey.reports or survey.cached or journal.exists()
        ):
            return _nothing(survey, who, is_known=person.columns in (erasure.columns for erasure in known.erasures))

        removed, plan = _plan(survey, who)
        if confirm is None:
            log.info("%s", plan)
        elif not confirm("\n".join([plan, *_example(person)])):
            return Forgotten(refused=True)
        restrict_git(workspace.root)
        Unfinished(states=person.states, ids=sorted(person.ids)).write(journal)
        day = earlier[0].day if earlier else datetime.now(UTC).date()
        erasure = Erasure(day=day, columns=person.columns, owner=key[1], states=sorted(person.states))
        ForgottenList(erasures=[*others, erasure]).write(workspace.root / FORGOTTEN_FILE)
        left, failed = _erase(survey)
        versions = _versions(survey)
        removed = {place: count for place, count in removed.items() if survey.root / place not in failed}
        left = [
            *left,
            *_still_found(survey, {journal.resolve(), *failed}),
            *_unread(survey),
            *_elsewhere(survey, params),
        ]
        (workspace.root / FORGOTTEN_FILE).touch()  # a running server then drops what it has read
        _tell(result := Forgotten(removed=removed, versions=versions, out_of_reach=left))
        journal.unlink()
    return result


def _person(workspace: Workspace, params: Params, where: Mapping[str, JsonValue]) -> Person:
    given = {normalise(name): value for name, value in where.items()}
    columns = tuple(sorted(given))
    if not (given and all(columns) and (values := owner_of(given, columns))):
        raise UserError("Name a column and a value, as in --where customer_id=4711.")
    manifests = (ModelFolder(workspace.root / version.path).manifest for version in Index.of(workspace).versions)
    layouts = [params.data.state, *(manifest.state for manifest in manifests if manifest)]
    return Person(columns, values, list({repr(layout): layout for layout in layouts}.values()), params.data.id)


def _nothing(survey: Survey, who: str, *, is_known: bool) -> Forgotten:
    person, unread = survey.person, list(_unread(survey))
    if not (person.has_columns or is_known):
        names = {name: None for path in sorted(survey.data_files) for name in survey.columns(path)}
        there = f" The data has {listed(names, 40)}." * bool(names)
        lines = [f"No record has a value for {listed(person.columns)}, so nothing was removed.{there}", *unread]
        raise UserError("\n".join(lines))
    log.info("%s", "\n".join([f"No record has {who}, so nothing was removed.", *_lookalikes(person), *unread]))
    return Forgotten(out_of_reach=unread)


def _plan(survey: Survey, who: str) -> tuple[dict[str, int], str]:
    """What will go, by place, and the same in words."""
    person, workspace = survey.person, survey.workspace
    places = [
        *((survey.name(path), count, "row") for path, count in survey.rewritable.items()),
        *((f"{AUDITS}/{audit.number}", count, "row") for audit, count in survey.audits),
        (STORE, len(survey.decisions), "decision"),
        *((survey.name(path), 1, "") for path in survey.reports),
        (DVC_CACHE, len(survey.cached), "file"),
    ]
    shown = [f"  {place}: {counted(count, noun) if noun else 'their text'}" for place, count, noun in places if count]
    lines = [f"The records with {who} will be removed from:", *(shown or ["  nothing in this workspace"])]
    lines += ["  the cache of vectors: all, so the next run takes longer"] * (workspace.local / CACHE_FILE).exists()
    if survey.cached:
        lines.append("The files in DVC's cache go whole, so you can no longer go back to the earlier data and runs.")
    if person.shared:
        lines.append(f"Others sent {len(person.shared):,} of the same texts. Copies of those that name nobody stay.")
    if survey.decisions:
        from deciderflow.erasure.store import count_open_checks

        if waiting := count_open_checks(workspace, survey.decisions):
            lines.append(f"{counted(waiting, 'open check')} will count as wrong, unless somebody labels them first.")
    return {place: count for place, count, _ in places if count}, "\n".join([*lines, *_lookalikes(person)])


def _example(person: Person) -> list[str]:
    """Only for somebody who is asked, since a script's output is often kept."""
    return [f"One of them reads {quoted(as_text(state))}." for state in person.states.values() if state is not None][:1]


def _lookalikes(person: Person) -> list[str]:
    hint = f"Other records have {listed(sorted(person.lookalikes))}. If that is the same person, forget that too."
    return [hint] if person.lookalikes else []


def _erase(survey: Survey) -> tuple[list[str], set[Path]]:
    """Each step does nothing the second time. Returns what it had to leave, in words, and the tables among that."""
    workspace, person, left = survey.workspace, survey.person, list[str]()
    for folder in survey.drafts:
        sweep_drafts(folder)
    if workspace.has_store:
        from deciderflow.erasure.store import erase_decisions

        left += filter(None, [erase_decisions(workspace, survey.decisions)])
    changed = [audits.erase_rows(workspace, audit, person) for audit, _ in survey.audits]
    followed = audits.follow_traffic(workspace, person, survey.rewritable, survey.tables)
    changed += [audits.save(workspace, audit) for audit in followed]
    if any(path.parent == survey.root / "out" / "data" for path in survey.rewritable):
        (workspace.data / ROW_KEYS_FILE).unlink(missing_ok=True)  # it names rows by their places
    for path in survey.rewritable:
        try:
            is_output = is_as_written(workspace, path)
            survey.tables[path].remove(person.owns, needs_a_row=path in survey.data_files)
            if is_output:  # or `predict` would take it as edited, and refuse to replace it
                remember_written(workspace, path)
            changed.append(path)
        except (UserError, PermissionError, UnicodeError) as error:
            rows, why = counted(survey.rows[path], "row"), str(error).partition(". ")[0]
            left.append(f"{survey.name(path)} has {rows} of theirs, and cannot be rewritten ({why}). Edit it yourself.")
    for path, states in survey.suggestions():
        write_text(path, json.dumps(states))
    for path in survey.reports:
        with replacing(path) as draft:
            draft.write_bytes(survey.search.redacted(path.read_bytes()))
    # No key there tells which text a vector is of.
    for path in [*workspace.local.glob(f"{CACHE_FILE}*"), *filter(survey.holds_text, workspace.local.rglob("*.log"))]:
        path.unlink()
    _clean_prefect(survey)
    _clean_dvc(survey, {*changed, *survey.reports})
    return left, survey.rewritable.keys() - changed


def _clean_prefect(survey: Survey) -> None:
    """A run's log has a record's text only where an error quoted it. Prefect has no call that deletes a line."""
    path = survey.workspace.local / "prefect" / "prefect.db"
    if any(map(survey.holds_text, path.parent.glob(f"{path.name}*"))):
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as store:
            store.create_function("found", 1, lambda cell: survey.search.finds(str(cell).encode()))
            store.execute("PRAGMA foreign_keys=ON")
            tables = "SELECT m.name, c.name FROM sqlite_master m, pragma_table_info(m.name) c WHERE m.type = 'table'"
            for table, column in store.execute(tables).fetchall():
                store.execute(f'DELETE FROM "{table}" WHERE found("{column}")')
            store.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")


def _clean_dvc(survey: Survey, changed: set[Path]) -> None:
    """What a .dvc file still names then stays, since the cache may have its only copy."""
    tainted = {path.parent.name + path.name: path for path in survey.cached}
    stale = [
        output
        for output, files in survey.tracked().items()
        if any(path.is_relative_to(output) for path in changed) or tainted.keys() & files.values()
        if all(map(Path.exists, files))
    ]
    dvc.track_data(survey.root, stale)
    named = {md5 for files in survey.tracked().values() for md5 in files.values()}
    for md5 in tainted.keys() - named:
        tainted[md5].unlink(missing_ok=True)


def _versions(survey: Survey) -> list[str]:
    states = (state for state in survey.person.states.values() if state is not None)
    hashes = {found for state in states for found in lookup_hashes(Record(state, []))}
    was_in_pool = survey.root / "out" / "data" / survey.workspace.unlabelled.name in survey.rows
    was_in_pool |= not survey.named["unlabelled"].isdisjoint(survey.rows)

    def has_learnt(folder: ModelFolder) -> bool:
        had_pool = (lineage := folder.lineage) and "unlabelled" in lineage.hashes
        return bool(was_in_pool and had_pool) or not hashes.isdisjoint(folder.seen_rows.tolist())

    versions = Index.of(survey.workspace).versions
    return [version.name for version in versions if has_learnt(ModelFolder(survey.root / version.path))]


def _still_found(survey: Survey, told: set[Path]) -> Iterator[str]:
    """By a search of every byte."""
    foreign = {path: count for path, count in survey.rows.items() if not survey.is_own(path)}
    for path, count in foreign.items():
        yield f"{path} is outside this workspace, and has {counted(count, 'row')} of theirs. Remove them there."
    # To close a database's file would end the locks that this process has on it.
    files = (path for path in survey.files if not path.name.startswith(survey.workspace.store_file.name))
    found = [path for path in files if path not in told and path not in foreign and survey.holds_text(path)]
    if names := list(dict.fromkeys(DVC_CACHE if survey.is_cached(path) else survey.name(path) for path in found)):
        yield f"Their words also stand in {', '.join(names)}, in nothing that is known to be their row. Look there."
    if ids := survey.quoting_decisions():
        yield f"Their words also stand in the decisions {listed(ids)}. To remove one: forget --where decision_id=ID"
    in_git = {name for name, content in dvc.git_history(survey.root) if survey.search.finds_in(io.BytesIO(content))}
    if in_git:
        yield f"git's history has their words, in {listed(sorted(in_git))}. `git filter-repo` can rewrite it."


def _unread(survey: Survey) -> Iterator[str]:
    for path, reason in survey.unreadable.items():
        yield f"{survey.name(path)} could not be read whole: {reason} Then forget again."
    tracked = survey.tracked()
    if absent := [survey.name(output) for output, files in tracked.items() if not all(map(Path.exists, files))]:
        yield f"DVC tracks {listed(absent)}, which this copy lacks. Run `dvc pull`, and forget again."


def _elsewhere(survey: Survey, params: Params) -> Iterator[str]:
    if (survey.root / ".dvc").is_dir():
        with suppress(UserError):
            for store in other_stores(survey.root):
                yield f"DVC's {store} keeps whatever it was given. Clean it with `dvc gc`, as the guide says."
    if params.tracking.log_text and not is_own(survey.workspace):
        yield "The MLflow server has reports and models with text in them, by tracking.log_text."
    if params.llm.url and not survey.named["model_labelled"].isdisjoint(survey.rows):
        yield "The language model's server, in llm.url, was sent their text."


def _tell(result: Forgotten) -> None:
    lines = [f"Done. {FORGOTTEN_FILE} keeps these records out of training, and holds no text. Commit it."]
    learnt = f"{', '.join(result.versions)} learnt from them. No version is changed or removed."
    left = [*[learnt] * bool(result.versions), *result.out_of_reach]
    left.append("Exports, clones, backups, and the weights of earlier or stopped trainings are as they were.")
    lines += ["\nOut of reach:", *(f"  - {line}" for line in left), "\nNext: deciderflow run"]
    log.info("%s", "\n".join(lines))

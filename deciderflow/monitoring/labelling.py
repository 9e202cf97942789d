"""`checks` and `add`: review by sheets and files. Each does the upkeep, since there may be no server to do it."""

import logging
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from deciderflow.core.errors import UserError
from deciderflow.core.text import counted
from deciderflow.core.workspace import STORE_VARIABLE, Workspace
from deciderflow.feedback.added_labels import add_rows
from deciderflow.feedback.label_files import LabelFile, Sorted, is_stored
from deciderflow.feedback.reviews import Label, Receipt
from deciderflow.feedback.sheets import CHECK_PREFIX, NOT_NEEDED, Sheet, check_sheet_destination
from deciderflow.feedback.store import REVIEWED_FILE
from deciderflow.feedback.teaching import teach
from deciderflow.monitoring import upkeep
from deciderflow.monitoring.live import Check, Review
from deciderflow.monitoring.status import review_status

log = logging.getLogger(__name__)

MOST_TOLD = 20


def next_checks(workspace: Workspace, count: int, out: Path | None) -> list[Check]:
    with _open_review(workspace) as review:
        if out:
            check_sheet_destination(workspace, out, _sheet(review), [], lambda: _has_stored(review, out))
        upkeep.catch_up(review)
        found = review.checks(count)
        upkeep.catch_up(review)  # the labels that a challenger has just reused may be enough
        if out and found:
            _write_sheet(_sheet(review), out, found)
        elif out:
            log.info("There is nothing to check, so no sheet was written.\n%s", review_status(review).describe())
    return found


def send_labels(workspace: Workspace, labels: Iterable[Any] | Mapping[str, Any]) -> Receipt:
    with _open_review(workspace) as review:
        receipt = review.label(labels.get("labels", [labels]) if isinstance(labels, Mapping) else labels)
        try_upkeep(review)
    return receipt


def add_stored(workspace: Workspace) -> int:
    with _open_review(workspace) as review:
        upkeep.catch_up(review)
        if count := teach(review):
            log.info("%s has %s from the review store.\nNext: deciderflow run", REVIEWED_FILE, counted(count, "row"))
        else:
            log.info("The review store has no labels to train on yet.")
    return count


def add_file(workspace: Workspace, path: Path) -> int:
    """Returns the number of rows that are new or changed. What is refused is raised once the rest is kept."""
    with _open_review(workspace) as review:
        roles = review.roles
        if not (roles.index.champion and roles.champion.questions):
            return add_rows(workspace, path)
        file = LabelFile(path, roles.params.data, roles.options)
        rows = list(file.rows()) if file.has_ids else []
        if file.has_ids and not (rows or file.has_states):
            raise _sheet(review).unfilled(path)
        found = Sorted()
        if any(row.id for row in rows) or (rows and not file.has_states):
            with review.store.reading() as connection:
                found = file.sort(connection, rows)
        if not (found.labels or found.errors):
            return _add_by_text(workspace, file)
        changed, problems = _keep(review, file, found), []
        order = {row.place: index for index, row in enumerate(rows)}
        refused = [f"{place}: {message}" for place, message in sorted(found.errors, key=lambda pair: order[pair[0]])]
        if teaching := found.by_text & {row.place for row in rows if row.state is not None}:
            log.info("No stored decision fits %s, so those go by their text.", counted(len(teaching), "row"))
            try:
                changed += add_rows(workspace, path, teaching)
            except UserError as error:
                problems.append(f"{error} No row was added by its text.")
        if found.labels:
            _follow_up(review)
    if problems := [*refused[:MOST_TOLD], *problems]:
        more = [f"... and {len(refused) - MOST_TOLD:,} more."] * (len(refused) > MOST_TOLD)
        ending = "The review store has kept the other labels. Mend these, and add the file again."
        raise UserError("\n".join([*problems, *more, ending]))
    return changed


def _add_by_text(workspace: Workspace, file: LabelFile) -> int:
    try:
        return add_rows(workspace, file.path)
    except UserError as error:
        if file.has_ids or file.has_states:
            raise
        raise UserError(f"{error}\nTo label stored decisions by their ids, name that column `decision_id`.") from None


@contextmanager
def _open_review(workspace: Workspace) -> Iterator[Review]:
    if not workspace.has_store:
        raise UserError(
            f"This workspace has kept no decisions, and {STORE_VARIABLE} names no store. "
            "Start with `deciderflow predict FILE --review` or `deciderflow serve --review`."
        )
    with closing((review := Review(workspace)).store):
        yield review


def _sheet(review: Review) -> Sheet:
    return Sheet(review.roles.champion.manifest.state, review.roles.options.columns)


def _write_sheet(sheet: Sheet, out: Path, checks: Sequence[Check]) -> None:
    names = {id: own.name for own in sheet.columns for id in own.questions}

    def unasked(check: Check) -> set[str]:
        return set(names.values()) - {names.get(question) for question in check.questions}

    spared = {CHECK_PREFIX + check.id: unasked(check) for check in checks}
    sheet.write(out, {CHECK_PREFIX + check.id: check.state for check in checks}, spared)
    log.info(
        "Wrote %s to %s. Label them from the top, without looking up the model's answers.\n%s%s Then run:\n"
        "  deciderflow add %s",
        *(counted(len(checks), "check"), out, sheet.instructions()),
        *(f" Leave the cells that say {NOT_NEEDED}." * any(spared.values()), shlex.quote(str(out))),
    )


def _has_stored(review: Review, path: Path) -> bool:
    """Every label of the checks on that sheet."""
    file = LabelFile(path, review.roles.params.data, review.roles.options)
    with review.store.reading() as connection:
        found = file.sort(connection, [row for row in file.rows() if row.is_check])
    return not found.errors and not _lacking(review, found.labels)


def _lacking(review: Review, labels: Sequence[tuple[str, Label]]) -> set[int]:
    """Their indexes."""
    stored, options = set(), review.roles.options
    with review.store.reading() as connection:
        for index, (_, label) in enumerate(labels):
            with suppress(UserError):  # it is no option
                stored |= {index} if is_stored(connection, label, options.read(label.answers), options) else set()
    return set(range(len(labels))) - stored


def _keep(review: Review, file: LabelFile, found: Sorted) -> int:
    """Returns the number of rows with news. `found` is left with the labels that were kept."""
    lacking = _lacking(review, found.labels)
    receipt = review.label(label.model_dump() for _, label in found.labels)
    found.errors += [(found.labels[own.index][0], own.message.removeprefix("answers: ")) for own in receipt.errors]
    refused = {own.index for own in receipt.errors}
    changed = {found.labels[index][0] for index in lacking - refused}
    found.labels = [pair for index, pair in enumerate(found.labels) if index not in refused]
    if kept := {label.id for _, label in found.labels}:
        log.info("Kept the labels of %s, %s of them new.", counted(len(kept), "decision"), f"{len(changed):,}")
    if not all(label.blind for _, label in found.labels):
        cause = "The file shows the model's answers" if file.shows_answers else "Where `blind` is not true"
        log.info("%s%s the labels only teach, and answer no check.", cause, ", so" if file.shows_answers else ",")
    return len(changed)


def _follow_up(review: Review) -> None:
    try_upkeep(review)
    try:
        if count := teach(review):
            log.info("%s has %s from the store, for the next run to train on.", REVIEWED_FILE, counted(count, "row"))
    except UserError as error:
        log.warning("The labels are not in the training data yet. %s Then run: deciderflow add", error)
    log.info("\n%s", review_status(review).describe())


def try_upkeep(review: Review) -> None:
    """After a command whose own work is on disk, and has not failed if this does."""
    try:
        upkeep.catch_up(review)
    except UserError as error:
        log.warning("The upkeep of the checks failed, and the next command tries again. %s", error)

"""The checks that need no network, no data and no hardware, so that a mistake costs a second."""

from collections.abc import Iterator
from pathlib import Path

from deciderflow.core.findings import Finding, Refusal, error
from deciderflow.core.params import Params
from deciderflow.core.params.given import Overrides, read_given
from deciderflow.core.params.sections import LACKED_PRECISIONS
from deciderflow.core.params.settings import Settings, resolve, without_mistakes
from deciderflow.core.params.sources import FILE_KEYS, data_files, is_folder, patterns
from deciderflow.core.upstream.library import Source
from deciderflow.core.workspace import Workspace, user_path


def check_params(workspace: Workspace, overrides: Overrides | None = None) -> Params:
    """The user's values over the plain defaults. Those that follow the base and the data come with the stage."""
    return checked_settings(workspace, overrides).params


def given_params(workspace: Workspace) -> Params:
    """For a command that needs none of the files that they name."""
    return resolve(read_given(workspace), {}).params


def checked_settings(workspace: Workspace, overrides: Overrides | None) -> Settings:
    """Raises a Refusal that tells every mistake at once."""
    given = read_given(workspace, overrides)
    causes = [error(message) for message in given.odd_spaces]

    def further_errors(settings: Settings) -> list[Finding]:
        faults = [*_missing_files(workspace.root, settings.params), *_conflicts(settings.params)]
        messages = [
            *(settings.about(key, why) for key, why in faults),
            *_no_start(settings),
            *_question_faults(settings),
        ]
        return [error(message) for message in messages]

    try:
        settings = resolve(given, {})
    except Refusal as refusal:
        rest = without_mistakes(given)
        raise Refusal([*causes, *refusal.findings, *(further_errors(rest) if rest else [])]) from None
    if errors := further_errors(settings):
        raise Refusal(causes + errors)
    return settings


def _missing_files(root: Path, params: Params) -> Iterator[tuple[str, str]]:
    base, resume = params.model.base, params.train.resume_from
    named = {f"data.{key}": patterns(getattr(params.data, key)) for key in FILE_KEYS}
    named |= {"model.base": [base], "train.resume_from": patterns(resume)}
    if impossible := [key for key, names in named.items() if not all(map(_is_path, names))]:
        yield from ((key, "no file can have this name. Check it.") for key in impossible)
        return
    for key in FILE_KEYS:
        if getattr(params.data, key) == []:
            yield f"data.{key}", "the list is empty. Name a file."
        for pattern in named[f"data.{key}"]:
            if not data_files(root, pattern):
                remedy = "Paths start at the workspace. If DVC holds the file, run `dvc pull`."
                if user_path(root, pattern).is_dir():
                    remedy = f"It is a folder: name its files, as in {Path(pattern) / '*.csv'}."
                yield f"data.{key}", f"no file matches {pattern}. {remedy}"
    if is_folder(root, base):
        if not (user_path(root, base) / "config.json").is_file():
            remedy = "Check the path. If DVC holds it, run `dvc pull`."
            yield "model.base", f"{base} is no folder with a config.json. {remedy}"
        if params.model.revision:
            yield "model.revision", "only a Hub name has revisions. Set it to null."
    if resume and not user_path(root, resume).is_dir():
        yield "train.resume_from", f"{resume} is no folder. Check the path."
    for key, name in (("model.base", base), ("train.resume_from", resume)):
        if name and user_path(root, name).resolve().is_relative_to((root / "out").resolve()):
            yield key, f"a run replaces {name}. Copy it elsewhere and name the copy."


def _is_path(name: str) -> bool:
    longest_part = max(len(part.encode(errors="replace")) for part in name.split("/"))
    return "\0" not in name and len(name) < 4000 and longest_part <= 255


def _conflicts(params: Params) -> Iterator[tuple[str, str]]:
    """Values that are each in range, and wrong together."""
    data, train, hardware = params.data, params.train, params.hardware
    if data.validation is None and data.validation_share == 0:
        needs = "needs a validation set. Set `data.validation_share: 0.1` or `data.validation`"
        if train.schedule in ("plateau", "newbob"):
            yield "train.schedule", f"`{train.schedule}` {needs}, or use `linear`."
        if train.patience:
            yield "train.patience", f"stopping early {needs}, or set it to null."
    if data.validation is None and data.test is None and data.validation_share + data.test_share >= 1:
        yield "data.test_share", "with `data.validation_share` it leaves nothing to train on. Use 0.2 and 0.1."
    if hardware.precision in LACKED_PRECISIONS.get(hardware.device, ()):
        yield "hardware.precision", f"`{hardware.device}` cannot train in {hardware.precision}. Use `auto`."
    if params.gate.max_forgetting is not None and not data.retention:
        yield "gate.max_forgetting", "it is measured on `data.retention`. Name a file there."
    if hardware.device == "mps" and hardware.processes * hardware.machines > 1:
        yield "hardware.processes", "`mps` is one device. Use one process on one machine."
    if hardware.machine_rank >= hardware.machines:
        yield "hardware.machine_rank", f"ranks count from 0, so it must be below {hardware.machines}."


def _no_start(settings: Settings) -> Iterator[str]:
    data, about = settings.params.data, settings.given.about
    if data.train is None and data.unlabelled is None and data.model_labelled is None:
        yield about(("data", "train"), "this key is required. To start with no labels, name `data.unlabelled`.")
    elif data.train is None and not data.questions:
        yield about(("data", "questions"), "with no labels, only this says what to decide. Name a question.")


def _question_faults(settings: Settings) -> Iterator[str]:
    """Where records carry their own questions, only the later stages can tell."""
    questions, limits = settings.params.data.questions, Source.installed().limits()
    single = [id for id, question in questions.items() if question.type != "multilabel"]
    prefixes = tuple(f"{id}/" for id in questions if id not in single)  # a multilabel is a question for each label
    for id in settings.params.evaluate.questions if questions else ():
        if id not in single and not id.startswith(prefixes):
            known = ", ".join([*single, *(f"{prefix}LABEL" for prefix in prefixes)])
            message = f"there is no such question. Use one of: {known}."
            yield settings.given.about(("evaluate", "questions", id), message)
    for id, question in questions.items():
        limit = limits.get({"choice": "max_options", "score": "max_levels"}.get(question.type, ""))
        count = len(question.criteria or ())
        if limit and isinstance(limit.value, int) and count > limit.value:
            message = f"it has {count}, and decider-ai serves at most {limit.value}. Merge some, or split the question."
            yield settings.given.about(("data", "questions", id, "criteria"), message)

"""Values that are each in range, and wrong together. Those that need the hardware or the data are check_gpu's."""

from collections.abc import Iterator, Mapping

from deciderflow.core.findings import Finding, error, recommendation, warning
from deciderflow.core.formats.base_model import Base
from deciderflow.core.formats.inputs import Fact, Library, Recipe
from deciderflow.core.params import Params
from deciderflow.core.params.defaults import ENGLISH_BASES, MULTILINGUAL_BASE, Advice, Situation, idle
from deciderflow.core.params.recipe import without_counterpart
from deciderflow.core.params.settings import RIVALS, Settings
from deciderflow.core.params.training import LACKED_PRECISIONS
from deciderflow.models.kinds import KINDS
from deciderflow.training.config.bases import encoder_key, encoder_name


def conflicts(settings: Settings) -> Iterator[Finding]:
    """Errors that show without the base model or the recipe."""
    data, train, hardware = settings.params.data, settings.params.train, settings.params.hardware

    def refuse(key: str, message: str) -> Finding:
        return error(settings.about(key, message))

    if data.validation is None and data.validation_share == 0:
        needs = "needs a validation set. Set `data.validation_share: 0.1` or `data.validation`"
        if train.schedule in ("plateau", "newbob"):
            yield refuse("train.schedule", f"`{train.schedule}` {needs}, or use `linear`.")
        if train.patience:
            yield refuse("train.patience", f"stopping early {needs}, or set it to null.")
    if data.validation is None and data.test is None and data.validation_share + data.test_share >= 1:
        yield refuse("data.test_share", "with `data.validation_share` it leaves nothing to train on. Use 0.2 and 0.1.")
    if hardware.precision in LACKED_PRECISIONS.get(hardware.device, ()):
        yield refuse("hardware.precision", f"`{hardware.device}` cannot train in {hardware.precision}. Use `auto`.")
    if settings.params.gate.max_forgetting is not None and not data.retention:
        yield refuse("gate.max_forgetting", "it is measured on `data.retention`. Name a file there.")
    if hardware.device == "mps" and hardware.processes * hardware.machines > 1:
        yield refuse("hardware.processes", "`mps` is one device. Use one process on one machine.")
    yield from _unknown_targets(settings)
    if hardware.machine_rank >= hardware.machines:
        yield refuse("hardware.machine_rank", f"ranks count from 0, so it must be below {hardware.machines}.")


def advice(settings: Settings, situation: Situation) -> Iterator[Finding]:
    params = settings.params
    for key, finding, if_chosen in (*KINDS[params.model.kind].advise(params, situation), *_for_any_kind(params)):
        section, name = key.split(".")
        values = getattr(params, section)
        at_rest = if_chosen and getattr(values, name) in (None, type(values).model_fields[name].default)
        if if_chosen in (None, settings.is_chosen(key)) and not at_rest:
            yield finding.model_copy(update={"message": settings.about(key, finding.message)})


def _for_any_kind(params: Params) -> Iterator[Advice]:
    train, hardware = params.train, params.hardware
    if train.optimizer == "sgd":
        yield Advice("train.lr", recommendation("this rate suits Adam. For SGD, start from 0.01."), if_chosen=False)
    yield from (idle(f"train.{weak}", f"`train.{strong}` is set") for weak, strong in RIVALS if getattr(train, strong))
    if hardware.processes * hardware.machines == 1 and hardware.strategy == "fsdp":
        yield idle("hardware.strategy", "there is one process")
    if hardware.machines > 1 and hardware.address.startswith(("127.", "localhost")):
        yield Advice("hardware.address", warning("other machines cannot reach it. Give machine 0's host."))


def about_kind(settings: Settings, base: Base) -> Iterator[Finding]:
    if base.kind != (kind := settings.params.model.kind):
        message = f"it is a base for the {base.kind} kind, and `model.kind` is `{kind}`. Remove one of the two."
        yield warning(settings.about("model.base", message))


def about_language(settings: Settings, situation: Situation) -> Iterator[Finding]:
    if situation.foreign and (name := encoder_name(settings)) in ENGLISH_BASES:
        key = encoder_key(settings.params.model.kind)
        message = (
            f"{name} knows only English, and your data has other languages. Those messages get worse answers, "
            f"and one that it cannot read never clears. Set `{key}: {MULTILINGUAL_BASE}`."
        )
        yield warning(settings.about(key, message))


def about_upstream(library: Library, recipe: Recipe) -> Iterator[Finding]:
    if unknown := without_counterpart(recipe, library):
        flags = ", ".join(f"--{flag}" for flag in unknown)
        yield warning(f"decider-ai {library.version} trains with {flags}, which deciderflow has no counterpart for.")


def past_limits(settings: Settings, facts: Mapping[str, Fact | None]) -> Iterator[Finding]:
    for name, question in settings.params.data.questions.items():
        limit = facts.get({"choice": "max_options", "score": "max_levels"}.get(question.type, ""))
        count = len(question.criteria or ())
        if limit and isinstance(limit.value, int) and count > limit.value:
            message = f"it has {count}, and decider-ai serves at most {limit.value}. Merge some, or split the question."
            yield error(settings.given.about(("data", "questions", name, "criteria"), message))


def _unknown_targets(settings: Settings) -> Iterator[Finding]:
    """Where records carry their own questions, only evaluate can tell."""
    questions = settings.params.data.questions
    single = [id for id, question in questions.items() if question.type != "multilabel"]
    prefixes = tuple(f"{id}/" for id in questions if id not in single)  # a multilabel is a question for each label
    for name in settings.params.evaluate.questions if questions else ():
        if name not in single and not name.startswith(prefixes):
            known = ", ".join([*single, *(f"{prefix}LABEL" for prefix in prefixes)])
            message = f"there is no such question. Use one of: {known}."
            yield error(settings.given.about(("evaluate", "questions", name), message))

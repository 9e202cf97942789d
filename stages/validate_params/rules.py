"""Values that are each in range, and wrong together. Those that need the hardware or the data are check_gpu's."""

from collections.abc import Iterator, Mapping

from deciderflow.core.findings import Finding, error, recommendation, warning
from deciderflow.core.upstream import Fact, Library, Recipe
from deciderflow.stages.validate_params.defaults import BY_BASE, RAW, RELEASED, without_counterpart
from deciderflow.stages.validate_params.settings import RIVALS, Settings

# Outside these, a run either barely moves or wrecks the base.
USUAL_RATES = {"lora": (2e-5, 2e-3), "full": (5e-7, 1e-4)}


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
    if hardware.device in ("cpu", "mps") and hardware.precision not in ("auto", "float32"):
        yield refuse("hardware.precision", f"`{hardware.device}` trains in float32 only. Use `auto`.")
    if hardware.device == "mps" and hardware.processes * hardware.machines > 1:
        yield refuse("hardware.processes", "`mps` is one device. Use one process on one machine.")
    yield from _unknown_targets(settings)
    if hardware.machine_rank >= hardware.machines:
        yield refuse("hardware.machine_rank", f"ranks count from 0, so it must be below {hardware.machines}.")


def advice(settings: Settings, kind: str) -> Iterator[Finding]:
    """`kind` is that of the base."""
    yield from _learning_rate(settings, kind)
    yield from _options(settings, kind)
    yield from _idle_keys(settings)
    params = settings.params
    if params.recipe.mode == "delta" and kind == RAW:
        yield warning(settings.about("recipe.mode", "`delta` continues a decision model, but the base is raw."))
    if params.hardware.machines > 1 and params.hardware.address.startswith(("127.", "localhost")):
        yield warning(settings.about("hardware.address", "other machines cannot reach it. Give machine 0's host."))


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


def _learning_rate(settings: Settings, kind: str) -> Iterator[Finding]:
    method, train = settings.params.model.method, settings.params.train
    low, high = USUAL_RATES[method]
    if train.optimizer == "sgd":
        if not settings.is_chosen("train.lr"):
            yield recommendation(settings.about("train.lr", "this rate suits Adam. For SGD, start from 0.01."))
    elif train.epochs and not low <= train.lr <= high:
        if train.lr < low:
            effect = "too low to move " + ("LoRA's adapters" if method == "lora" else "the weights")
        else:
            effect = "likely to diverge" if method == "lora" else "a LoRA rate, and can wreck a fully tuned model"
        fitting = BY_BASE[kind, method]["train.lr"]
        yield warning(settings.about("train.lr", f"{train.lr:g} is {effect}. Use {fitting:g}."))


def _options(settings: Settings, kind: str) -> Iterator[Finding]:
    model, train = settings.params.model, settings.params.train
    if model.label_rows == "probe":
        for name, steady in train.moving_options().items():
            message = "it moves options to other letters, and the probe ties each letter to one option. "
            remedy = f"Set it to {str(steady).lower()}, or use `model.label_rows: keep`."
            yield warning(settings.about(f"train.{name}", message + remedy))
        if kind == RELEASED:
            yield recommendation(settings.about("model.label_rows", "this base knows its letters already. Use `keep`."))
    elif kind == RAW and not train.moving_options():
        yield recommendation(settings.about("model.label_rows", "a raw base learns its letters slowly. Use `probe`."))
    if train.schema_first_prob == (1 if model.layout == "state_first" else 0):
        message = f"no record would be shown in `{model.layout}`, the layout that is served. Set it to null."
        yield warning(settings.about("train.schema_first_prob", message))


def _idle_keys(settings: Settings) -> Iterator[Finding]:
    params = settings.params
    idle = {f"train.{weak}": f"`train.{strong}` is set" for weak, strong in RIVALS if getattr(params.train, strong)}
    if params.model.method == "full":
        idle |= {f"model.lora_{name}": "`model.method` is `full`" for name in ("rank", "alpha", "dropout")}
    if params.model.label_rows == "keep":
        idle |= dict.fromkeys(("train.head_lr", "model.pooling_depth"), "`model.label_rows` is `keep`")
    if params.hardware.processes * params.hardware.machines == 1 and params.hardware.strategy == "fsdp":
        idle["hardware.strategy"] = "there is one process"
    for key, reason in idle.items():
        if settings.is_chosen(key):
            yield warning(settings.about(key, f"it has no effect while {reason}. Remove it."))

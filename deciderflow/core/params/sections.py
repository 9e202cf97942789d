"""The sections of params.yaml. A parameter's meaning, range and default stand once, on its field."""

from datetime import date
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, JsonValue, PositiveFloat, field_validator, model_validator

from deciderflow.core.aliases import RETIRED, Aliases, Names, followed, renamed, spelling_key
from deciderflow.core.files import Frozen
from deciderflow.core.params.defaults import SMALL_BASE
from deciderflow.core.questions import Layout
from deciderflow.core.text import as_text, quoted

Files = str | list[str]
Schedule = Literal["constant", "linear", "cosine", "one_cycle", "step", "exponential", "plateau", "newbob"]
LACKED_PRECISIONS = {"cpu": ("float16",), "mps": ("float16", "bfloat16")}
PROBE_ROWS, PROBE_RECORDS = 2048, 512  # the probe is fitted on at least this much of the training set
TO_ENCODER = "make the `model` section of params.yaml this one line: `model: {kind: encoder}`"
WITHOUT_GUARD = "The model's guard needs it. To train a model with no guard, set `calibrate.encoder: null`."


def _name_keys(given: Any) -> Any:
    """YAML makes numbers of the keys `1` and `2`, and a boolean of `true`."""
    if not isinstance(given, dict):
        return given
    plain = str | float | int | None
    return {as_text(key) if isinstance(key, plain) else str(key): value for key, value in given.items()}


class QuestionParams(Frozen):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    type: Literal["choice", "noul", "score", "multilabel"] = Field(
        description="`choice`, `noul` (yes or no), `score`, or `multilabel` (a noul for each label in the column)."
    )
    instructions: JsonValue = Field(
        None, description="The question, as the model reads it. In a multilabel's, `{label}` stands for each label."
    )
    criteria: dict[str, JsonValue] | list[JsonValue] | None = Field(
        None,
        description="The options or levels in order, as a list or as a map from label to description. "
        "Null: the labels seen, which for a score must be numbers.",
    )
    aliases: dict[str, str] = Field(
        {},
        description="Rename, merge or retire options: each old name, with the name that it now counts as, or with "
        "`(none)`. Keep them for good, since stored labels keep their old names.",
    )
    column: str | None = Field(None, description="The column of labels. Defaults to the question's id.")
    positive: str | None = Field(None, description="For a noul whose two labels are not yes and no: the true one.")
    separator: str = Field(",", min_length=1, description="What stands between the labels in a multilabel's cell.")
    empty_means_none: bool = Field(
        False, description="For a multilabel: an empty cell says that no label applies, not that nobody looked."
    )

    _keys_as_names = field_validator("criteria", "aliases", mode="before")(_name_keys)

    @field_validator("aliases")
    @classmethod
    def _refuse_cycles(cls, aliases: dict[str, str]) -> dict[str, str]:
        followed(aliases)
        return aliases

    @cached_property
    def renames(self) -> Names:
        return followed(self.aliases)

    def today(self, label: str) -> str:
        """Its name after the aliases."""
        return renamed(self.renames, label) if self.aliases else label

    @property
    def declared(self) -> dict[str, JsonValue]:
        """The options that `criteria` names, after the aliases. An old name gives way to a new one that is listed."""
        written = self.written
        if not self.aliases:
            return written
        options: dict[str, JsonValue] = {}
        for label, description in written.items():
            if (name := self.today(label)) == label or (name != RETIRED and name not in written):
                options.setdefault(name, description)
        return options

    @property
    def written(self) -> dict[str, JsonValue]:
        """The labels as `criteria` has them, with their descriptions."""
        if isinstance(self.criteria, dict):
            return self.criteria
        return dict.fromkeys(map(as_text, self.criteria or []))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.written) < len(self.criteria or []) or "" in self.written:
            raise ValueError("criteria has an empty or repeated option. Put quotes around such as 'null' and '007'")
        if self.type == "noul" and (isinstance(self.criteria, list) or set(self.declared) - {"true", "false"}):
            raise ValueError("a noul's criteria is a map that describes `true` and `false`")
        if self.aliases and self.type == "noul":
            raise ValueError("a noul has only yes and no, so it takes no `aliases`")
        known = {RETIRED, *self.declared, *(map(as_text, self.declared.values()) if self.type == "score" else ())}
        if self.criteria and (unknown := [name for name in self.renames.values() if name not in known]):
            raise ValueError(f"`aliases` leads to {quoted(unknown[0])}, which `criteria` lacks. List it, or mend it")
        if self.criteria and len(self.declared) < 2 - (self.type == "multilabel") and self.aliases:
            raise ValueError("`aliases` leaves too few options to choose from. Take the question out instead")
        if self.positive is not None and self.type != "noul":
            raise ValueError("only a noul takes `positive`")
        if self.type != "multilabel" and (self.empty_means_none or self.separator != ","):
            raise ValueError("only a multilabel takes `separator` and `empty_means_none`")
        return self


class DataParams(Frozen):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    train: Files | None = Field(None, description="A file, a glob or a list of them. Null: start from `unlabelled`.")
    validation: Files | None = Field(None, description="Null: split from `train`.")
    test: Files | None = Field(None, description="Null: split from `train`.")
    unlabelled: Files | None = Field(
        None, description="The pool: states with no labels, for an encoder, or a decoder with a `train.teacher`."
    )
    retention: Files | None = Field(
        None, description="Labelled records with questions of their own, on which the report measures what tuning cost."
    )
    replay: Files | None = Field(
        None, description="More such records, mixed into a decoder's training so that it forgets less."
    )
    added: Files | None = Field(
        None, description="Rows that only ever train, since they are no random sample. `deciderflow add` sets this."
    )
    model_labelled: Files | None = Field(
        None, description="Rows that a language model has labelled. They only teach. `deciderflow label` sets this."
    )
    columns: list[str] | None = Field(None, min_length=1, description="The columns of files that have no header.")
    state: str | list[str] | None = Field(None, description="A column, or a list of columns that make a JSON state.")
    questions: dict[str, QuestionParams] = Field(
        {}, description="The questions, by id. Leave out for records that carry their own."
    )
    id: str | None = Field(
        None, description="A column that names each record. Under `--review` it is the decision's id."
    )
    group: str | None = Field(None, description="An id or group column. Rows with one value share a split.")
    group_near_duplicates: bool = Field(
        True,
        description="Copies of one message, with other numbers, names or signatures, share a split and count once.",
    )
    time: str | None = Field(None, description="A column of dates. The newest rows are then the test set.")
    time_format: str | None = Field(None, description="How `time` is written, such as `%d/%m/%Y`. Null: ISO 8601.")
    test_from: date | None = Field(None, description="The first day of the test period. Null: by `test_share`.")
    test_share: float = Field(0.2, gt=0, lt=1, description="The share of `train` held out when `test` is null.")
    validation_share: float = Field(
        0.1, ge=0, lt=1, description="The share of `train` held out when `validation` is null."
    )

    @property
    def aliases(self) -> Aliases:
        options: dict[str, Names] = {}
        labels: dict[str, Names] = {}
        for id, question in self.questions.items():
            names = dict(question.renames)
            if question.type == "score" and names:  # a model answers a described level by its description
                words = {label: as_text(text) or label for label, text in question.written.items()}
                now = {label: as_text(text) or label for label, text in question.declared.items()} | {RETIRED: RETIRED}
                changed = {old: new for label, old in words.items() if (new := now[question.today(label)]) != old}
                names = {key: now.get(name, name) for key, name in names.items()}
                names |= {spelling_key(old): new for old, new in changed.items()}
            if names:
                (labels if question.type == "multilabel" else options)[id] = names
        return Aliases(options=options, labels=labels)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.questions and not self.state:
            raise ValueError("`state` is missing: name the column that the model reads")
        if (self.test_from or self.time_format) and not self.time:
            raise ValueError("`test_from` and `time_format` need `time`, the column of dates")
        if self.time and self.test:
            raise ValueError("`time` and `test` both choose the test set: keep one")
        return self


class ModelParams(Frozen):
    kind: Literal["decoder", "encoder"] = Field(
        "decoder", description="A language model, or a sentence encoder under heads. Left out: whichever `base` is."
    )
    base: str = Field("HuggingFaceTB/SmolLM2-135M-Instruct", min_length=1, description="A Hub name or a folder.")
    revision: str | None = Field(None, description="A Hub tag or commit. Null: the commit found at the first run.")
    method: Literal["lora", "full", "frozen"] = Field(
        "lora", description="Tune a decoder's low-rank adapters, or every weight, or only an encoder's heads."
    )
    layout: Layout = Field("state_first", description="Whether the state or the question opens the prompt.")
    max_state_tokens: int = Field(1536, ge=8, le=32768, description="A longer state is cut at its end.")
    label_rows: Literal["probe", "keep"] = Field(
        "probe",
        description="`probe` starts the output rows of the option letters from a linear probe and trains them. "
        "`keep` leaves them a part of the base model.",
    )
    pooling_depth: float | None = Field(
        0.6,
        gt=0,
        le=1,
        description="With a probe on a Llama or Qwen2 base, keep this share of its layers, and end them with one that "
        "averages the state into the answer slot. Null: keep them all, and probe the slot.",
    )
    lora_rank: int = Field(16, ge=1, le=512, description="The rank of the adapters, on every linear layer.")
    lora_alpha: int = Field(32, ge=1, description="The adapters are scaled by `lora_alpha / lora_rank`.")
    lora_dropout: float = Field(0, ge=0, lt=1, description="Dropout on the adapters' input.")

    @property
    def is_decoder(self) -> bool:
        """A decoder answers any question, stock decider-ai loads it, and its guard needs an encoder of its own."""
        return self.kind == "decoder"

    @property
    def descends(self) -> bool:
        """Whether it trains in steps."""
        return self.method != "frozen"

    def as_trained(self, train: "TrainParams", *, fixed_questions: bool) -> Self:
        """A pooling layer scores each option of each question by its place, so those must be known and stay put."""
        pools = fixed_questions and not train.moving_options() and self.label_rows == "probe" and train.epochs
        return self if pools else self.model_copy(update={"pooling_depth": None})


class RecipeParams(Frozen):
    url: str = Field(
        "https://raw.githubusercontent.com/Mapika/decider/main/scripts/train.sh",
        pattern=r"^https?://\S+$",
        description="The upstream training script. It is read, never run.",
    )
    sha256: str | None = Field(None, pattern=r"^[0-9a-fA-F]{64}$", description="Refuse a script with another hash.")
    mode: Literal["full", "delta"] | None = Field(None, description="Take that recipe's values as defaults.")


class TrainParams(Frozen):
    epochs: float = Field(2, ge=0, le=1000, description="May be fractional. 0 ships the base model as it is.")
    lr: float = Field(3e-4, gt=0, le=1, description="The peak learning rate.")
    head_lr: float = Field(1e-3, ge=0, le=1, description="The peak learning rate of label rows started from a probe.")
    batch_size: int = Field(16, ge=1, description="Records for each optimizer step, however they are cut up to fit.")
    batch_tokens: int | None = Field(
        None, ge=64, description="Fill a batch with about this many tokens of plain rows, in place of `batch_size`."
    )
    accumulation: int = Field(1, ge=1, description="Batches for each optimizer step.")
    seed: int = Field(0, ge=0, lt=2**32, description="Fixes the adapters' start, the order of records and dropout.")
    max_records: int | None = Field(None, ge=1, description="Train on a random subset of this size.")
    teacher: Literal["encoder"] | None = Field(
        None,
        description="`encoder`: a decoder also learns the answers of `calibrate.encoder`, fitted to the same rows, "
        "on those and on `data.unlabelled`.",
    )

    optimizer: Literal["adamw", "adam", "sgd"] = Field(
        "adamw", description="`adam` and `sgd` apply `weight_decay` as an L2 penalty."
    )
    momentum: float = Field(0.9, ge=0, lt=1, description="SGD's momentum, and Adam's first beta.")
    beta2: float = Field(0.95, gt=0, lt=1, description="Adam's second beta.")
    weight_decay: float = Field(0, ge=0, le=1, description="Applies to matrices, not to norms or biases.")
    clip_norm: float | None = Field(1, gt=0, description="The largest gradient norm. Null: no clipping.")
    brier_weight: float = Field(0, ge=0, description="The weight of a Brier term beside the cross-entropy.")
    label_smoothing: float = Field(0, ge=0, lt=1, description="The share of each label spread over its options.")
    class_weights: Literal["balanced"] | dict[str, dict[str, PositiveFloat]] | None = Field(
        None, description="`balanced`, or weights by question id and option name."
    )

    schedule: Schedule = Field("linear", description="How the rates move.")
    warmup_share: float = Field(0.1, ge=0, lt=1, description="The share of the steps over which the rates rise.")
    warmup_steps: int | None = Field(None, ge=0, description="The warm-up in steps, in place of `warmup_share`.")
    decay_factor: float = Field(
        0.5, gt=0, lt=1, description="The factor of `step`, `exponential` and `plateau`, and newbob's halving factor."
    )
    decay_epochs: float = Field(1, gt=0, description="Epochs for each `decay_factor` under `step` and `exponential`.")
    plateau_patience: int = Field(1, ge=1, description="Validations with no new best before `plateau` lowers the rate.")
    min_gain: float = Field(
        0.005, ge=0, lt=1, description="newbob starts halving, and then stops, at a smaller relative gain than this."
    )

    validate_every: int | None = Field(None, ge=1, description="Also validate every this many steps.")
    validation_limit: int | None = Field(None, ge=1, description="Validate on at most this many records.")
    best_by: Literal["calibrated_loss", "loss"] = Field(
        "calibrated_loss",
        description="The validation loss that picks the best checkpoint and steers the schedule. `calibrated_loss` "
        "forgives overconfidence that a temperature will mend.",
    )
    patience: int | None = Field(None, ge=1, description="Stop after this many validations with no new best.")
    score_test: bool = Field(False, description="Score the test set after each epoch, for the log alone.")

    shuffle_options: bool = Field(False, description="Show a choice's options in a new order at each step.")
    max_options: int = Field(255, ge=2, le=255, description="Sample a larger choice down to this many options.")
    none_prob: float = Field(0, ge=0, le=1, description="How often a choice gains a none-of-the-above option.")
    schema_first_prob: float | None = Field(
        None, ge=0, le=1, description="The share of records shown schema first. Null: all in `model.layout`."
    )
    resample_every_epoch: bool = Field(
        True, description="False repeats the first epoch's batches, options and layouts, in a new order."
    )
    resume_from: str | None = Field(
        None, description="A checkpoint folder outside `out` to continue, whatever its data and parameters."
    )

    def renamed(self, data: DataParams) -> Self:
        """With `class_weights` under today's names. A score's go by the levels' numbers, and stay."""
        if not isinstance(self.class_weights, dict):
            return self
        choices = {id: names for id, names in data.aliases.options.items() if data.questions[id].type == "choice"}
        aliases = Aliases(options=choices, labels=data.aliases.labels)
        return self.model_copy(update={"class_weights": aliases.weights(self.class_weights)})

    def moving_options(self) -> dict[str, bool | int]:
        """The keys in use that move options to other letters, each with the value that would not."""
        steady = {"shuffle_options": False, "max_options": 255, "none_prob": 0}
        return {key: value for key, value in steady.items() if getattr(self, key) != value}


class CheckpointParams(Frozen):
    every_minutes: float = Field(10, ge=0, description="Time between checkpoints. Each epoch also ends with one.")
    keep: int = Field(2, ge=2, description="How many checkpoints an unfinished run keeps.")


class HardwareParams(Frozen):
    """A change here never makes a trained model stale."""

    device: Literal["auto", "cuda", "mps", "cpu"] = Field("auto", description="`auto`: CUDA, else MPS, else the CPU.")
    precision: Literal["auto", "float32", "bfloat16", "float16"] = Field(
        "auto",
        description="`auto`: bfloat16 on CUDA and on a CPU that is faster in it, float16 on older cards, else float32.",
    )
    cpu_bfloat16: bool = Field(True, description="False: `auto` keeps a CPU in float32.")
    qlora: bool | None = Field(
        None, description="Hold the base of a LoRA in 4 bits. Null: only where nothing else fits."
    )
    micro_batch_tokens: int | None = Field(None, ge=16, description="Tokens in one forward pass. Null: what fits.")
    gradient_checkpointing: bool | None = Field(None, description="Null: only where the memory needs it.")
    fast_path: bool = Field(True, description="Compute shared prefixes once. False: plain padded rows.")
    processes: int = Field(1, ge=1, description="Training processes on each machine, one for each GPU.")
    strategy: Literal["ddp", "fsdp"] = Field("ddp", description="`fsdp` shards a model that does not fit one GPU.")
    machines: int = Field(1, ge=1, description="Machines that train together.")
    machine_rank: int = Field(0, ge=0, description="This machine's number. Machine 0 writes and logs.")
    address: str = Field("127.0.0.1:29500", pattern=r"^.+:\d+$", description="Machine 0's host and port.")


class CalibrateParams(Frozen):
    min_decisions: int = Field(30, ge=1, description="The fewest validation decisions that a temperature is fitted on.")
    encoder: str | None = Field(
        SMALL_BASE,
        min_length=1,
        description="The sentence encoder of a decoder's guard, baseline and teacher. For text that is not English the "
        "default is multilingual. Null: it has none.",
    )


def _least(*limits: float | None) -> float | None:
    return min(filter(None, limits), default=None)


class OptionLimits(Frozen):
    target_error: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="The error allowed among the automated answers that name this option. Never above the question's.",
    )
    max_missed: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="The share of this option's true messages that may clear as something else. "
        "Until labels prove it, no other answer clears.",
    )

    def stricter(self, other: Self) -> Self:
        limits = {key: _least(value, getattr(other, key)) for key, value in self}
        return self.model_copy(update=limits)


class QuestionTarget(Frozen):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    target_error: float | None = Field(None, gt=0, lt=1, description="Null: `evaluate.target_error`.")
    confidence: float | None = Field(None, gt=0.5, lt=1, description="Null: `evaluate.confidence`.")
    options: dict[str, OptionLimits] = Field({}, description="Limits for single options, by their names.")

    _keys_as_names = field_validator("options", mode="before")(_name_keys)


class EvaluateParams(Frozen):
    target_error: float = Field(0.05, gt=0, lt=1, description="The error allowed among automated decisions.")
    confidence: float = Field(0.95, gt=0.5, lt=1, description="How sure the certificate of that error is.")
    questions: dict[str, QuestionTarget] = Field({}, description="A question's own target and confidence, by its id.")
    guard_share: float = Field(
        0.05,
        ge=0,
        le=0.5,
        description="The share of ordinary messages that the guard holds back as unfamiliar. 0: it holds back only "
        "those that it cannot read.",
    )
    fragility_decisions: int = Field(
        300, ge=0, description="The most test decisions asked again, reordered or in the other layout. 0: none."
    )
    fragility_tokens: int = Field(24000, ge=1, description="The most tokens that each of those two trials computes.")
    baseline_records: int = Field(50000, ge=0, description="The most training records that a baseline learns. 0: none.")

    def renamed(self, data: DataParams) -> Self:
        """With its questions and options under today's names. A merge keeps the strictest of their limits."""
        aliases, questions = data.aliases, dict[str, QuestionTarget]()
        for id, own in self.questions.items():
            known = questions.get(today := aliases.question(id), QuestionTarget())
            options = dict(known.options)
            for old, limits in own.options.items():
                if not aliases.is_retired(id, old):
                    name = aliases.option(id, old)
                    options[name] = limits.stricter(options.get(name, limits))
            if today != RETIRED:
                error = _least(own.target_error, known.target_error)
                confidence = max(own.confidence or 0, known.confidence or 0) or None
                questions[today] = QuestionTarget(target_error=error, confidence=confidence, options=options)
        return self.model_copy(update={"questions": questions})

    def target(self, question: str) -> tuple[float, float]:
        """The target error and the confidence of the question with this id."""
        own = self.questions.get(question, QuestionTarget())
        return own.target_error or self.target_error, own.confidence or self.confidence


class GateParams(Frozen):
    min_accuracy: float | None = Field(None, ge=0, le=1, description="The least test accuracy of each question.")
    min_recall: float | None = Field(None, ge=0, le=1, description="The least test recall of any class.")
    max_ece: float | None = Field(None, ge=0, le=1, description="The greatest calibration error of each question.")
    min_coverage: float | None = Field(None, ge=0, le=1, description="The least certified coverage of each question.")
    max_forgetting: float | None = Field(
        None, ge=0, le=1, description="The greatest fall in accuracy on `data.retention`, from the base to the model."
    )
    against_baselines: bool = Field(
        True, description="Reject a model that is significantly less accurate than a simple baseline."
    )
    against_champion: bool = Field(
        True, description="Reject a model that is significantly less accurate than the champion, or cannot meet it."
    )


class LiveParams(Frozen):
    check_rate: float = Field(0.05, gt=0, le=1, description="The share of cleared decisions that a person checks.")
    max_wait_days: float = Field(7, gt=0, description="Nothing clears while a check has waited longer.")
    keep_days: float = Field(90, gt=0, description="How long a decision that nobody labelled is kept.")
    retrain_after: int | None = Field(
        200, ge=1, description="The newly labelled decisions after which the monitor retrains. Null: never."
    )


class LlmParams(Frozen):
    url: str | None = Field(
        None,
        pattern=r"^https?://\S+$",
        description="The OpenAI-compatible server that `deciderflow label` asks, such as `http://127.0.0.1:8080/v1`.",
    )
    model: str | None = Field(None, min_length=1, description="The name of its model.")
    concurrency: int = Field(4, ge=1, le=64, description="How many calls are under way at once.")
    timeout_seconds: float = Field(60, gt=0, le=3600, description="How long to wait for one answer.")


class TrackingParams(Frozen):
    experiment: str = Field("deciderflow", min_length=1, description="The MLflow experiment.")
    model: str = Field("deciderflow", pattern=r"^\w[\w.-]*$", description="The name in MLflow's model registry.")
    log_text: bool | None = Field(
        None,
        description="Whether MLflow gets your records' text, in reports and as a model's vectors. "
        "Null: only the workspace's own store does.",
    )

"""From params.yaml to one checked configuration: survey the data, pin the base, and fill in what follows from them."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from deciderflow.core import migrations
from deciderflow.core.errors import UserError
from deciderflow.core.files import text_hash
from deciderflow.core.findings import Finding
from deciderflow.core.formats import inputs
from deciderflow.core.formats.base_model import Base
from deciderflow.core.formats.inputs import DataFile, Library, Recipe, Sources, StageInput
from deciderflow.core.params import Params
from deciderflow.core.params.checks import checked_settings
from deciderflow.core.params.defaults import MANY_ROWS, Situation
from deciderflow.core.params.given import Overrides
from deciderflow.core.params.settings import DEFAULT, Settings
from deciderflow.core.params.sources import FILE_KEYS, Hashes, data_files
from deciderflow.core.workspace import OTHER_QUESTIONS, SPLITS, Workspace, user_path
from deciderflow.data.forgotten import FORGOTTEN_FILE
from deciderflow.data.prompts import conventions_of
from deciderflow.models.folder import ModelFolder
from deciderflow.training.config import bases, defaults

NamedFiles = Mapping[str, list[DataFile]]  # by their key in `data`


@dataclass(frozen=True)
class Configuration:
    settings: Settings
    situation: Situation
    inputs: dict[str, StageInput]  # by stage
    sources: Sources
    findings: list[Finding]
    base_description: str

    def table(self, *, every_key: bool) -> Iterator[str]:
        """The lines that show each value and its source. Unless `every_key`, only those that set this run apart."""
        sources, values = self.sources.sources, self.settings.params.by_key()
        shown = [key for key in values if every_key or sources[key] != DEFAULT]
        width = max(map(len, shown))
        rows = [(key, json.dumps(values[key], ensure_ascii=False), sources[key]) for key in shown]
        for key, value, source in [("key", "value", "source"), *rows]:
            yield f"{key:<{width}}  {value if len(value) <= 40 else value[:37] + '...':<40}  {source}"


def configure(workspace: Workspace, library: Library, recipe: Recipe, overrides: Overrides | None) -> Configuration:
    """Unless it is a dry run, this also records the base that the workspace keeps, and migrates an old workspace."""
    checked, hashes = checked_settings(workspace, overrides), Hashes(workspace)
    files = _named_files(workspace, checked.params, hashes)
    data = _survey(workspace, checked.params, files)
    kept = bases.kept_bases(workspace, data.rows)
    base = bases.pin_base(workspace, defaults.with_base(checked, data, kept).params.model, hashes)
    lineage = ModelFolder(base.folder(workspace.root)).lineage if base.is_folder else None

    mode = checked.params.recipe.mode
    layers = {f"recipe {mode}": defaults.recipe_values(mode, recipe, library)} if mode else {}
    settings, situation = defaults.with_defaults(checked, base, lineage, data, kept, layers)
    old_values = {}
    if migrations.has_old_defaults(workspace):
        without_rows, _ = defaults.with_defaults(checked, base, lineage, data._replace(rows=None), kept, layers)
        old_values = layers["as in deciderflow 0.1"] = migrations.old_values(without_rows, settings)
        settings, situation = defaults.with_defaults(checked, base, lineage, data, kept, layers)

    params, stage_inputs = settings.params, _stage_inputs(workspace, settings, files, base, library, recipe, hashes)
    hashes.save()
    if not workspace.dry_run:
        bases.keep_bases(workspace, kept, settings, surveyed=data.rows is not None)
    edition = migrations.EDITION if migrations.migrate(workspace, settings, old_values) else None
    findings = [
        *defaults.advice(settings, situation, base),
        *defaults.about_upstream(library, recipe),
        *migrations.about_pipeline(workspace),
        *migrations.about_trainer(workspace, library.code["train"], params.model.kind),
    ]
    sources = Sources(sources={key: settings.source(key) for key in params.by_key()}, edition=edition)
    sort = situation.base if params.model.is_decoder else "sentence encoder"
    description = f"a {'model that deciderflow trained' if lineage else sort}, at revision {base.revision[:12]}"
    return Configuration(settings, situation, stage_inputs, sources, findings, description)


def _named_files(workspace: Workspace, params: Params, hashes: Hashes) -> NamedFiles:
    files = {}
    for key in FILE_KEYS:
        names = data_files(workspace.root, getattr(params.data, key))
        files[key] = [DataFile(path=name, sha256=hashes.of_file(workspace.root / name)) for name in names]
    # A glob may have taken in the rows that only teach.
    teaching = [*files["added"], *files["model_labelled"]]
    return files | {key: [file for file in files[key] if file not in teaching] for key in SPLITS}


def _survey(workspace: Workspace, params: Params, files: NamedFiles) -> Situation:
    # A training file that is the pool too has few labels, if any.
    own = [file for file in (*files["train"], *files["added"]) if file not in files["unlabelled"]]
    if not (labelled := defaults.survey(workspace, params.data, own)):
        return Situation()
    rows, others = labelled.rows, [*files["unlabelled"], *files["model_labelled"]]
    if rows and not params.train.teacher:
        return Situation(rows=rows, foreign=labelled.foreign)
    pool = defaults.survey(workspace, params.data, others, "pool_rows")
    if not rows:
        return Situation(rows=0, foreign=pool.foreign) if pool and pool.rows else Situation()
    # The defaults for very many rows take it that people labelled them.
    return Situation(rows=max(rows, min(rows + (pool.rows if pool else 0), MANY_ROWS - 1)), foreign=labelled.foreign)


def _stage_inputs(
    workspace: Workspace,
    settings: Settings,
    files: NamedFiles,
    base: Base,
    library: Library,
    recipe: Recipe,
    hashes: Hashes,
) -> dict[str, StageInput]:
    params, encoder = settings.params, bases.pin_encoder(workspace, settings, hashes)
    model, train, code = params.model, params.train, library.code
    try:
        conventions = conventions_of(base.decider_config, model.layout, model.max_state_tokens)
    except ValueError as problem:
        raise UserError(f"model.base: {problem}") from None
    # A test set that is split from the training files changes only when the other splits do.
    test_sources = "".join(file.sha256 for file in files["test"] or files["train"])
    resumed = user_path(workspace.root, train.resume_from) if train.resume_from else None
    others = {name: files[name] for name in OTHER_QUESTIONS if files[name]}
    taught = model.is_decoder and train.teacher
    if taught and not encoder:
        raise UserError(settings.about("train.teacher", "the teacher is `calibrate.encoder`. Name an encoder there."))
    job: dict[str, Any] = {"base": base, "conventions": conventions, "model": model, "train": train}
    forgotten = hashes.of_file(path) if (path := workspace.root / FORGOTTEN_FILE).exists() else None
    replayed = text_hash(repr(others) + test_sources + (forgotten or ""))
    job["replay_sha256"] = replayed if model.is_decoder and "replay" in others else None
    return {
        "prepare_data": inputs.PrepareDataInput(
            code=code["prepare_data"],
            data=params.data,
            files={split: files[split] for split in SPLITS},
            added=files["added"],
            unlabelled=files["unlabelled"],
            model_labelled=files["model_labelled"],
            other_questions=others,
            forgotten_sha256=forgotten,
            base=base,
            conventions=conventions,
        ),
        "check_gpu": inputs.CheckGpuInput(code=code["check_gpu"], hardware=params.hardware, **job),
        "train": inputs.TrainInput(
            code=code["train"],
            recipe_sha256=recipe.script.sha256 if params.recipe.mode and recipe.script else None,
            resume_sha256=hashes.of_folder(resumed) if resumed else None,
            test_sha256=text_hash(test_sources) if train.score_test else None,
            teacher=encoder if taught else None,
            **job,
        ),
        "calibrate": inputs.CalibrateInput(code=code["calibrate"], calibrate=params.calibrate, encoder=encoder),
        "evaluate": inputs.EvaluateInput(code=code["evaluate"], evaluate=params.evaluate, encoder=encoder),
    }

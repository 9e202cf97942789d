"""One checked configuration, and an input file for each later stage."""

import json
import logging

from deciderflow.core.errors import UserError
from deciderflow.core.files import text_hash
from deciderflow.core.findings import announce, verdict
from deciderflow.core.formats import inputs
from deciderflow.core.formats.base_model import Base
from deciderflow.core.formats.inputs import Library, Recipe
from deciderflow.core.migrations import LOCK_FILE, about_pipeline, about_trainer, defaults_edition, upgrade
from deciderflow.core.params import Params
from deciderflow.core.params.data import Files
from deciderflow.core.params.defaults import MANY_ROWS
from deciderflow.core.params.given import Overrides
from deciderflow.core.params.recipe import recipe_values
from deciderflow.core.params.settings import DEFAULT, Settings, Sources
from deciderflow.core.params.sources import Hashes, data_files
from deciderflow.core.workspace import OTHER_QUESTIONS, SPLITS, Split, Workspace, user_path
from deciderflow.data.prompts import conventions_of
from deciderflow.models.folder import ModelFolder
from deciderflow.training.config import rules
from deciderflow.training.config.bases import keep_bases, kept_bases, pin_base, pin_encoder
from deciderflow.training.config.defaults import Circumstances, survey, with_base, with_defaults
from deciderflow.training.config.loading import checked_settings

log = logging.getLogger(__name__)


def run(workspace: Workspace, overrides: Overrides | None = None) -> None:
    library, recipe = Library.read(workspace.out / "library.json"), Recipe.read(workspace.out / "recipe.json")
    settings = checked_settings(workspace, overrides, library.facts)
    hashes = Hashes(workspace)
    if not workspace.dry_run:
        upgrade(workspace)
    edition, data, mode = defaults_edition(workspace), settings.params.data, settings.params.recipe.mode
    files = {split: _data_files(workspace, getattr(data, split), hashes) for split in SPLITS}
    added = _data_files(workspace, data.added, hashes)
    files["train"] = [each for each in files["train"] if each not in added]  # a glob may have taken it in
    seen = survey(workspace, data, [*files["train"], *added])
    rows = seen.rows if seen and (edition > 1 or settings.is_chosen("model.kind")) else None
    if rows and settings.params.train.teacher:
        pool = survey(workspace, data, _data_files(workspace, data.unlabelled, hashes), "pool_rows")
        # The defaults for very many rows take it that people labelled them.
        rows = max(rows, min(rows + (pool.rows if pool else 0), MANY_ROWS - 1))
    kept = kept_bases(workspace, rows)
    found = Circumstances(rows, bool(seen and seen.foreign), kept)
    base = pin_base(workspace, with_base(settings, found).params.model, hashes)
    lineage = ModelFolder(base.folder(workspace.root)).lineage if base.is_folder else None
    layers = {f"recipe {mode}": recipe_values(mode, recipe, library)} if mode else {}
    layers |= {} if edition > 1 else {LOCK_FILE: {"hardware.cpu_bfloat16": False}}
    settings, situation = with_defaults(settings, lineage, base, found, layers)
    stage_inputs = _stage_inputs(workspace, settings, files, base, library, recipe, hashes)
    if not workspace.dry_run:
        keep_bases(workspace, kept, settings, surveyed=bool(seen and seen.rows))
    for stage, content in stage_inputs.items():
        content.write(workspace.inputs(stage))
    hashes.save()
    settings.params.write(workspace.resolved_params)
    values = _by_dotted_key(settings.params)
    Sources(sources={key: settings.source(key) for key in values}, edition=edition).write(workspace.inputs("sources"))
    # A run shows what sets it apart, and `deciderflow doctor` shows every key.
    shown = {key: value for key, value in values.items() if workspace.dry_run or settings.source(key) != DEFAULT}
    log.info("%s", _table(shown, settings))
    findings = [
        *rules.about_kind(settings, base),
        *rules.about_language(settings, situation),
        *rules.advice(settings, situation),
        *rules.about_upstream(library, recipe),
        *about_pipeline(workspace),
        *about_trainer(workspace, stage_inputs["train"].code, settings.params.model.kind),
    ]
    announce(log, findings)
    stock = settings.params.model.is_decoder
    named = "model that deciderflow trained" if lineage else situation.base if stock else "sentence encoder"
    log.info("The parameters are %s. The base is a %s, at revision %s.", verdict(findings), named, base.revision[:12])


def _by_dotted_key(params: Params) -> dict[str, str]:
    sections = params.model_dump(mode="json", exclude={"format"})
    return {
        f"{section}.{name}": json.dumps(value, ensure_ascii=False)
        for section, values in sections.items()
        for name, value in values.items()
    }


def _table(values: dict[str, str], settings: Settings) -> str:
    rows = [("key", "value", "source"), *((key, value, settings.source(key)) for key, value in values.items())]
    key_width = max(map(len, values))
    return "\n".join(
        f"{key:<{key_width}}  {value if len(value) <= 40 else value[:37] + '...':<40}  {source}"
        for key, value, source in rows
    )


def _stage_inputs(
    workspace: Workspace,
    settings: Settings,
    files: dict[Split, list[inputs.DataFile]],
    base: Base,
    library: Library,
    recipe: Recipe,
    hashes: Hashes,
) -> dict[str, inputs.StageInput]:
    params, encoder = settings.params, pin_encoder(workspace, settings, hashes)
    model, train = params.model, params.train
    code = library.code
    try:
        conventions = conventions_of(base.decider_config, model.layout, model.max_state_tokens)
    except ValueError as problem:
        raise UserError(f"model.base: {problem}") from None
    # A test set that is split from the training files changes only when the other splits do.
    test_sources = "".join(file.sha256 for file in files["test"] or files["train"])
    resumed = user_path(workspace.root, train.resume_from) if train.resume_from else None
    others = {
        name: found for name in OTHER_QUESTIONS if (found := _data_files(workspace, getattr(params.data, name), hashes))
    }
    decodes = model.is_decoder
    replayed = text_hash(repr(others) + test_sources) if decodes and "replay" in others else None
    if decodes and train.teacher and not encoder:
        raise UserError(settings.about("train.teacher", "the teacher is `calibrate.encoder`. Name an encoder there."))
    return {
        "prepare_data": inputs.PrepareDataInput(
            code=code["prepare_data"],
            data=params.data,
            files=files,
            added=_data_files(workspace, params.data.added, hashes),
            unlabelled=_data_files(workspace, params.data.unlabelled, hashes),
            other_questions=others,
            base=base,
            conventions=conventions,
        ),
        "check_gpu": inputs.CheckGpuInput(
            code=code["check_gpu"],
            base=base,
            conventions=conventions,
            model=model,
            train=train,
            hardware=params.hardware,
            replay_sha256=replayed,
        ),
        "train": inputs.TrainInput(
            code=code["train"],
            base=base,
            conventions=conventions,
            model=model,
            train=train,
            recipe_sha256=recipe.script.sha256 if params.recipe.mode and recipe.script else None,
            resume_sha256=hashes.of_folder(resumed) if resumed else None,
            test_sha256=text_hash(test_sources) if train.score_test else None,
            teacher=encoder if decodes and train.teacher else None,
            replay_sha256=replayed,
        ),
        "calibrate": inputs.CalibrateInput(code=code["calibrate"], calibrate=params.calibrate, encoder=encoder),
        "evaluate": inputs.EvaluateInput(code=code["evaluate"], evaluate=params.evaluate, encoder=encoder),
    }


def _data_files(workspace: Workspace, given: Files | None, hashes: Hashes) -> list[inputs.DataFile]:
    names = data_files(workspace.root, given)
    return [inputs.DataFile(path=name, sha256=hashes.of_file(workspace.root / name)) for name in names]

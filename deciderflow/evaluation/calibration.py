"""Temperature scaling for each type of question, and the decider_config.json that holds it."""

from collections.abc import Collection, Sequence

from pydantic import JsonValue

from deciderflow.core.files import text_hash
from deciderflow.core.formats.calibration import Calibration, Temperature
from deciderflow.core.formats.training import TrainingRun
from deciderflow.core.questions import QuestionType
from deciderflow.data.records import UNKNOWN, Decision
from deciderflow.stats.probabilities import Logits
from deciderflow.stats.temperature import fit_temperature

# Facts about the base's weights. `second_reading` holds temperatures of its own.
OUTDATED = {"release_date", "schema_first_trained", "second_reading"}


def calibrate(
    decisions: Sequence[Decision], logits: Sequence[Logits], types: Collection[QuestionType], min_decisions: int
) -> Calibration:
    """A type with too few decisions takes the temperature of all of them pooled, and if those are too few, 1."""
    known = [(row, decision) for row, decision in zip(logits, decisions, strict=True) if decision.answer != UNKNOWN]
    can_pool = len(known) >= min_decisions
    pooled = fit_temperature((row, decision.one_hot) for row, decision in known) if can_pool else 1.0
    by_type = {}
    for kind in sorted({*types, *(decision.question.type for decision in decisions)}):
        own = [(row, decision.one_hot) for row, decision in known if decision.question.type == kind]
        if len(own) >= min_decisions:
            by_type[kind] = Temperature(value=fit_temperature(own), source="own", decisions=len(own))
        else:
            by_type[kind] = Temperature(value=pooled, source="pooled" if can_pool else "unfitted", decisions=len(own))
    return Calibration(pooled=pooled, by_type=by_type)


def decider_config(run: TrainingRun, calibration: Calibration) -> dict[str, JsonValue]:
    base = run.base.decider_config or {}
    by_type: dict[str, JsonValue] = {kind: found.value for kind, found in calibration.by_type.items()}
    return {
        **{key: value for key, value in base.items() if "temperature" not in key and key not in OUTDATED},
        "version": f"flow-{text_hash(run.mlflow_run + calibration.model_dump_json())[:8]}",
        "neutralize_none": run.conventions.neutralize_none,
        # Where the schema cache is broken, this turns calls that would read the wrong layout in silence into errors.
        "schema_first": run.conventions.layout == "schema_first",
        # Without the schema cache, a schema-first call reads the state-first keys.
        "temperature": calibration.pooled,
        "temperature_by_type": by_type,
        "temperature_schema_first": calibration.pooled,
        "temperature_schema_first_by_type": by_type,
    }

"""The decider_config.json of a tuned model."""

from pydantic import JsonValue

from deciderflow.core.artifacts.calibration import Calibration
from deciderflow.core.artifacts.training import TrainingRun
from deciderflow.core.files import text_hash

# Facts about the base's weights. `second_reading` holds temperatures of its own.
OUTDATED = {"release_date", "schema_first_trained", "second_reading"}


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

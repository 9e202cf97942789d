"""The switches that keep every dependency from reporting home."""

import os

SWITCHES = {
    "DO_NOT_TRACK": "true",  # MLflow ignores "1"
    "DVC_NO_ANALYTICS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}


def switch_off_telemetry() -> None:
    """Call before importing the libraries. A switch that the user has set stays."""
    for name, value in SWITCHES.items():
        os.environ.setdefault(name, value)

"""How deciderflow's own processes are set up: no telemetry, and threads and a heap that suit tensors."""

import ctypes
import os
import platform
from pathlib import Path

SWITCHES = {
    "DO_NOT_TRACK": "true",  # MLflow ignores "1"
    "DVC_NO_ANALYTICS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}
SPINS = 2000  # that one of torch's threads makes while it waits for another, before it sleeps


def switch_off_telemetry() -> None:
    """Call before importing the libraries. A switch that the user has set stays."""
    for name, value in SWITCHES.items():
        os.environ.setdefault(name, value)


def short_spins() -> dict[str, str]:
    """To set before torch is imported. Beside other work, a spinning thread keeps the core from one that it awaits."""
    return {} if os.environ.keys() & {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} else {"GOMP_SPINCOUNT": str(SPINS)}


def keep_heap() -> None:
    """glibc hands each large tensor back to the kernel, and the next step pays for every page again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(mmap_threshold, 32 * 2**20)


def release_free_pages() -> None:
    """Hand back the heap's holes, which `keep_heap` keeps and which pile up as the passes' shapes vary."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def may_have_gpu() -> bool:
    """Without importing torch."""
    return any(Path(device).exists() for device in ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd"))

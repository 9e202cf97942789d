"""Whether this machine may have a GPU."""

from pathlib import Path


def may_have_gpu() -> bool:
    """Without importing torch."""
    return any(Path(device).exists() for device in ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd"))

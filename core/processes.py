"""Whether a process that this one depends on, or that a file names, still runs."""

from contextlib import suppress

import psutil


def identity(process: psutil.Process) -> str:
    """The start tells a process from a later one with its id. Since boot, it stays put when the clock is set."""
    return f"{process.pid} {process.create_time() - (psutil.boot_time() if psutil.LINUX else 0):.1f}"


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def living(recorded: str) -> psutil.Process | None:
    """The process with this `identity`."""
    with suppress(psutil.NoSuchProcess, ValueError):
        process = psutil.Process(int(recorded.partition(" ")[0]))
        if identity(process) == recorded and is_alive(process):
            return process
    return None

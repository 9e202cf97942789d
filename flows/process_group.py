"""A child in a process group of its own, whose output is forwarded. Nothing that it starts outlives it."""

import os
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from deciderflow.flows.output_forwarding import OutputForwarder

GRACE_SECONDS = 600  # for a training to finish its step and save


class ChildGroup:
    def __init__(self, command: list[str], folder: Path, environment: Mapping[str, str]) -> None:
        self.reader, writer = os.pipe()
        # The child keeps the reading end open too, so a stage can still print and save after this process is killed.
        self.process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=writer,
            stderr=writer,
            pass_fds=[self.reader],
            start_new_session=True,
        )
        os.close(writer)

    def follow(self, forwarder: OutputForwarder) -> None:
        """Until the child ends, or reports the status of a request."""
        forwarder.follow(self.reader, while_true=lambda: self.process.poll() is None and forwarder.status is None)
        if forwarder.status is None:
            self.process.wait()
        if forwarder.status != 0:
            signal_group(self.process, signal.SIGTERM)  # what a killed stage left behind

    def stop(self, forwarder: OutputForwarder) -> None:
        try:
            self.process.terminate()  # the leader alone: a stage sees it die, and stops in its own way
            forwarder.drain(self.reader, GRACE_SECONDS)
        finally:
            signal_group(self.process, signal.SIGKILL)
            with suppress(BrokenPipeError), self.process:
                os.close(self.reader)


def signal_group(leader: subprocess.Popen[bytes], number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
        os.killpg(leader.pid, number)

"""Serves the deployment deciderflow/local. `deciderflow up` runs this with the workspace and a schedule."""

import sys

from prefect.types.entrypoint import EntrypointType

from deciderflow.flows.pipeline import pipeline


def serve(workspace: str, cron: str) -> None:
    pipeline.serve(
        name="local",
        parameters={"workspace": workspace},
        cron=cron or None,
        paused=False,
        limit=1,
        entrypoint_type=EntrypointType.MODULE_PATH,
        print_starting_message=False,
    )


if __name__ == "__main__":
    serve(*sys.argv[1:])

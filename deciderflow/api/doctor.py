"""The stages before training, as a dry run in a scratch folder and told as one report."""

import json
import logging
import math
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from deciderflow.core.console import GIB
from deciderflow.core.errors import UserError
from deciderflow.core.findings import Finding, Refusal, Verdict, error, verdict, warning
from deciderflow.core.formats.inputs import Library, Recipe
from deciderflow.core.params.checks import check_params
from deciderflow.core.params.given import Overrides
from deciderflow.core.workspace import Workspace
from deciderflow.flows.stage import call_stage, dry_run

# What a checkup holds of the stages' outputs.
OUTPUTS = {
    "library": "library.json",
    "recipe": "recipe.json",
    "params": "params.json",
    "sources": "inputs/sources.json",
    "data": "data/summary.json",
    "plan": "plan.json",
}


@dataclass(frozen=True)
class Rental:
    """A machine that the user has yet to rent. Sizes are in GiB, and what is None is as it is here."""

    gpu_memory: float | None = None
    gpus: int | None = None
    machines: int | None = None
    disk: float | None = None

    def __post_init__(self) -> None:
        for flag, size in (("--gpu-memory", self.gpu_memory), ("--disk", self.disk)):
            if size is not None and not 0 < size < math.inf:
                raise UserError(f"{flag} {size:g}: give a size in GiB, such as 24.")
        if (self.gpus or self.machines) and not self.gpu_memory:
            raise UserError("--gpus and --machines describe a machine to rent. Give its --gpu-memory too.")

    def overrides(self) -> dict[str, Any]:
        hardware = {"device": "cuda", "processes": self.gpus or 1, "machines": self.machines or 1}
        return {f"hardware.{key}": value for key, value in hardware.items()} if self.gpu_memory else {}

    def check_gpu(self, workspace: Workspace) -> None:
        from deciderflow.models.machine import rented_machine

        machine = rented_machine(round(self.gpu_memory * GIB), self.gpus or 1) if self.gpu_memory else None
        call_stage(workspace, "check_gpu", machine, round(self.disk * GIB) if self.disk else None)


class Section(logging.Handler):
    """What one stage said."""

    def __init__(self, stage: str) -> None:
        super().__init__()
        self.stage = stage
        self.lines: list[str] = []
        self.findings: list[Finding] = []

    def emit(self, record: logging.LogRecord) -> None:
        if finding := getattr(record, "finding", None):
            self.findings.append(finding)
        elif record.levelno >= logging.WARNING:
            self.findings.append(warning(record.getMessage()))
        else:
            self.lines.append(record.getMessage())

    @contextmanager
    def listening(self) -> Iterator[None]:
        """A user's mistake ends the block, and becomes a finding."""
        logger = logging.getLogger("deciderflow")
        before = logger.handlers, logger.propagate, logger.level
        logger.handlers, logger.propagate = [self], False
        logger.setLevel(logging.INFO)
        try:
            yield
        except UserError as mistake:
            self.findings += mistake.findings if isinstance(mistake, Refusal) else [error(str(mistake))]
        finally:
            logger.handlers, logger.propagate = before[:2]
            logger.setLevel(before[2])


@dataclass(frozen=True)
class Checkup:
    verdict: Verdict
    findings: list[dict[str, str]]  # each with its stage, level and message
    stages: dict[str, list[str]]  # the lines of each
    outputs: dict[str, Any]


def check_up(
    workspace: Workspace,
    overrides: Overrides,
    rental: Rental,
    refresh: bool,
    on_section: Callable[[Section], None] | None,
) -> Checkup:
    sections = []
    with dry_run(workspace) as scratch:
        for section in _sections(scratch, {**overrides, **rental.overrides()}, rental, refresh):
            sections.append(section)
            if on_section:
                on_section(section)
        paths = {name: scratch.out / file for name, file in OUTPUTS.items()}
        outputs = {name: json.loads(path.read_bytes()) if path.exists() else None for name, path in paths.items()}
    return Checkup(
        verdict(finding for section in sections for finding in section.findings),
        [{"stage": section.stage, **found.model_dump()} for section in sections for found in section.findings],
        {section.stage: section.lines for section in sections},
        outputs,
    )


def _sections(workspace: Workspace, overrides: Overrides, rental: Rental, refresh: bool) -> Iterator[Section]:
    """Up to the first stage that fails."""
    # Before anything that could wait for the network.
    early = Section("validate_params")
    with early.listening():
        check_params(workspace, overrides)
    if early.findings:
        yield early
        return
    steps: dict[str, Callable[[], None]] = {
        "inspect_library": lambda: call_stage(workspace, "inspect_library"),
        "fetch_script": lambda: call_stage(workspace, "fetch_script", overrides, refresh=refresh),
        "validate_params": lambda: call_stage(workspace, "validate_params", overrides),
        "prepare_data": lambda: call_stage(workspace, "prepare_data"),
        "check_gpu": lambda: rental.check_gpu(workspace),
    }
    details = {"inspect_library": _library_lines, "fetch_script": _recipe_lines}
    for stage, step in steps.items():
        section = Section(stage)
        with section.listening():
            step()
            section.lines += details[stage](workspace) if stage in details else ()
        yield section
        if verdict(section.findings) == "cannot run":
            return


def _library_lines(workspace: Workspace) -> Iterator[str]:
    library = Library.read(workspace.out / "library.json")
    for name, fact in library.facts.items():
        yield f"{name.replace('_', ' ')}: " + (f"{fact.value}  ({fact.file}:{fact.line})" if fact else "not found")
    options = (f"--{flag.name}" + ("" if flag.required else f"={flag.default}") for flag in library.options)
    yield _wrapped("trainer options", " ".join(options))
    yield _wrapped("released models", ", ".join(model["model"] for model in library.models))


def _recipe_lines(workspace: Workspace) -> Iterator[str]:
    if script := Recipe.read(workspace.out / "recipe.json").script:
        yield textwrap.indent(script.header, "# ")
        for mode, flags in script.modes.items():
            yield _wrapped(mode, " ".join(f"--{name}={value}" for name, value in flags.items()))


def _wrapped(title: str, text: str) -> str:
    return textwrap.fill(f"{title}: {text or 'not found'}", 110, subsequent_indent="  ", break_on_hyphens=False)

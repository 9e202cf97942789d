"""The champion, the challenger and the parameters, as review finds them."""

from dataclasses import dataclass, field
from functools import cached_property

from deciderflow.core.aliases import Aliases
from deciderflow.core.errors import UserError
from deciderflow.core.formats.thresholds import Thresholds
from deciderflow.core.formats.versions import Index, Version, without_refuted
from deciderflow.core.params import Params
from deciderflow.core.workspace import Workspace
from deciderflow.feedback.reviews import Options
from deciderflow.feedback.traffic import Released
from deciderflow.models.folder import ModelFolder
from deciderflow.monitoring.live_limits import Limit, limits_of
from deciderflow.registry.succession import binding


@dataclass(frozen=True)
class Roles:
    workspace: Workspace
    index: Index
    params: Params
    _opened: dict[Version, Released] = field(default_factory=dict)
    _retired: dict[Version, dict[str, set[str]]] = field(default_factory=dict)
    _fixed: dict[Version, Thresholds] = field(default_factory=dict)

    @cached_property
    def champion(self) -> Released:
        return self.released(self.index.require("champion"))

    @property
    def challenger(self) -> Released | None:
        """None also while its folder is away."""
        version = self.index.get("challenger")
        is_here = version in self._opened or (version and not version.fault(self.workspace))
        return self.released(version) if version and is_here else None

    @property
    def both(self) -> list[Released]:
        return [self.champion, *filter(None, [self.challenger])]

    @cached_property
    def options(self) -> Options:
        return Options(self.workspace.root, self.params.data, [model.questions for model in self.both])

    @cached_property
    def aliases(self) -> Aliases:
        return self.params.data.aliases

    def retired(self, model: Released) -> dict[str, set[str]]:
        """By question, its answers that may clear no more."""
        if model.version not in self._retired:
            self._retired[model.version] = self.aliases.retired(model.questions)
        return self._retired[model.version]

    def released(self, version: Version) -> Released:
        if version not in self._opened:
            if fault := version.fault(self.workspace):
                raise UserError(fault)
            self._opened.setdefault(version, Released(version, ModelFolder(self.workspace.root / version.path)))
        return self._opened[version]

    def fixed(self, model: Released) -> Thresholds:
        """Less every rule from before a champion's withdrawal, since the traffic has changed."""
        if model.version not in self._fixed:
            withdrawals = binding(self.index, model.version)
            self._fixed[model.version] = without_refuted(model.thresholds, withdrawals, model.version.number)
        return self._fixed[model.version]

    def is_made_by_withdrawal(self, model: Released, question: str) -> bool:
        """Whether an audit released this version, when it refuted the champion's rule for the question."""
        own = (gone for gone in self.index.withdrawals if gone.version == model.version.number and gone.of_champion)
        return any(gone.question == question and not gone.by_checks for gone in own)

    def fixed_coverage(self, model: Released, question: str) -> float:
        own = self.fixed(model).questions.get(question)
        return own.coverage if own and any(rule.threshold is not None for rule in own.rules) else 0.0

    def target(self, model: Released, question: str) -> tuple[float, float]:
        """The error and the confidence. A version's own error is less where one constant answer does well."""
        if own := model.thresholds.questions.get(question):
            errors = (rule.max_error for rule in own.rules if rule.max_error != own.own_target(rule))
            return min(errors, default=own.target_error), own.confidence
        return self.params.evaluate.target(question)

    def limits(self, model: Released, question: str) -> tuple[Limit, ...]:
        return limits_of(self.fixed(model).questions.get(question))

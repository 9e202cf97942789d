"""The champion, on the rows of another version's audit. It is still in use, so those labels must check it too."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from deciderflow.core.artifacts.audit import AnsweredRow, Audit
from deciderflow.core.artifacts.thresholds import Rule, RuleKey, Thresholds
from deciderflow.core.statistics.betting import Flags
from deciderflow.core.workspace import Workspace
from deciderflow.flows.traffic.certifying import clearing
from deciderflow.flows.traffic.reading import Released
from deciderflow.flows.traffic.verdicts import Verdict, judge_rule
from deciderflow.models.folder import ModelFolder


@dataclass(frozen=True)
class Rival:
    thresholds: Thresholds
    rules: dict[RuleKey, Rule]  # those in force that the audit's labels speak of
    rows: Sequence[AnsweredRow]  # as the champion answers them

    @classmethod
    def of(
        cls, workspace: Workspace, champion: Released, thresholds: Thresholds, audit: Audit, rows: Sequence[AnsweredRow]
    ) -> "Rival | None":
        """None where the champion reads other columns, or has no rule to check."""
        if audit.version.fault(workspace):
            return None
        audited = Released(audit.version, ModelFolder(workspace.root / audit.version.path))
        own, asked = champion.folder.questions, audited.folder.questions
        # A choice may have gained options: the champion is then wrong on their rows.
        comparable = {
            name
            for name in own.keys() & asked.keys()
            if own[name].type == asked[name].type
            and (set(own[name].names) <= set(asked[name].names))
            and (own[name].type == "choice" or own[name].names == asked[name].names)
        }
        rules = thresholds.rules
        rules = {key: rule for key, rule in rules.items() if key[0] in comparable and rule.threshold is not None}
        if not rules or champion.manifest.state != audited.manifest.state:
            return None
        return cls(thresholds, rules, list(champion.answered(row.state for row in rows)))

    def clearing(self) -> Flags:
        return np.asarray(np.any([clearing(self.rows, key[0], rule) for key, rule in self.rules.items()], axis=0))

    def judge(self, audit: Audit) -> list[Verdict]:
        return [judge_rule(audit, self.rows, self.thresholds, key) for key in self.rules]

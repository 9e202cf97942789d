"""Start a network from a probe on the mean of its tokens' states, wired into its pooling layer."""

import logging
from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn import functional

from deciderflow.core.model.pooling import Readout, has_room, is_steady, wired_weights
from deciderflow.core.model.tree import shared_length
from deciderflow.core.prompts import Row
from deciderflow.stages.train.examples import Example
from deciderflow.stages.train.learner import Learner
from deciderflow.stages.train.readout import Pooled, TokenSurvey, fit_readout, pool, scaled, survey_tokens
from deciderflow.stages.train.team import placed_like, whole

log = logging.getLogger(__name__)
SURVEYED_TOKENS = 10_000
LEAST_ROWS_PER_QUESTION = 4
FALLBACK = "Probing the answer slot; model.pooling_depth=null would keep all the base's layers for that."


def start_pooling_layer(learner: Learner, examples: Sequence[Example], blanks: Sequence[Row], share: float) -> bool:
    """`blanks` are the examples' rows with an empty state, and `share` is how much of the training set they are.

    False where the layer cannot hold these questions.
    """
    questions: dict[Row, list[int]] = defaultdict(list)
    for index, blank in enumerate(blanks):
        questions[blank].append(index)
    config, options = learner.network.language_model.config, [blank.options for blank in questions]
    if len(examples) < LEAST_ROWS_PER_QUESTION * len(questions) or not has_room(config, options):
        log.warning("There are too many options or too few rows for a pooling layer. %s", FALLBACK)
        return False
    rows, groups = [example.row for example in examples], list(questions.values())
    survey = _survey(learner, rows, blanks)
    means, slots = torch.empty(2, len(rows), config.hidden_size)
    for index, states in learner.last_inputs(rows):
        means[index], slots[index] = pool(states, survey.focus), states[-1]
    if not learner.team.from_leader(is_steady([scaled(slots[group]) for group in groups])):
        log.warning("This base's answer slot varies too much for a pooling layer. %s", FALLBACK)
        return False
    readout = fit_readout(Pooled(means, slots), survey, examples, groups, share) if learner.team.leads else None
    _wire(learner, learner.team.from_leader(readout))
    return True


def _survey(learner: Learner, rows: Sequence[Row], blanks: Sequence[Row]) -> TokenSurvey:
    prefixes = [shared_length(row.tokens[:-1], blank.tokens) for row, blank in zip(rows, blanks, strict=True)]
    totals = accumulate(len(row.tokens) - prefix for row, prefix in zip(rows, prefixes, strict=True))
    rows = rows[: bisect(list(totals), SURVEYED_TOKENS) + 1]
    return survey_tokens((states, prefixes[index]) for index, states in learner.last_inputs(rows))


@torch.no_grad()
def _wire(learner: Learner, readout: Readout) -> None:
    model, head = learner.network.language_model, learner.network.head
    assert head is not None
    modules = learner.network.last_layer.named_modules()
    matrices = {name.rpartition(".")[2]: module.weight for name, module in modules if name.endswith("_proj")}
    wired, rows = wired_weights(model.config, {name: _plain(each) for name, each in matrices.items()}, readout)
    for name, weight in wired.items():
        matrices[name].copy_(placed_like(weight, matrices[name]))
    final_gains = _plain(model.model.norm.weight)
    # The head goes on to learn a new mix of the scores, and a bias for each letter.
    for buffer, used in ((head.start, rows[:-1]), (head.basis, rows)):
        buffer.copy_(functional.pad(used / final_gains, (0, 0, 0, len(buffer) - len(used))))


def _plain(weight: Tensor) -> Tensor:
    return whole(weight).float().cpu()

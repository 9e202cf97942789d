"""Start a network from a probe on the mean of its tokens' states, wired into its pooling layer."""

import logging
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn import functional

from deciderflow.data.prompts import Row
from deciderflow.models.decoder.network.batches import Batch
from deciderflow.models.decoder.network.decision_network import DecisionNetwork
from deciderflow.models.decoder.network.pooling import Readout, has_room, is_steady, wired_weights
from deciderflow.models.decoder.network.tree import shared_length
from deciderflow.models.decoder.training.readout import Pooled, TokenSurvey, fit_readout, pool, scaled, survey_tokens
from deciderflow.models.distributed import placed_like, whole
from deciderflow.models.examples import Example
from deciderflow.models.network import Parts
from deciderflow.models.training import Runner

log = logging.getLogger(__name__)
SURVEYED_TOKENS = 10_000
LEAST_ROWS_PER_QUESTION = 4
FALLBACK = "Probing the answer slot; model.pooling_depth=null would keep all the base's layers for that."


def start_pooling_layer(
    network: DecisionNetwork, runner: Runner, examples: Sequence[Example], blanks: Sequence[Row], share: float
) -> bool:
    """`blanks` are the examples' rows with an empty state, and `share` is how much of the training set they are.

    False where the layer cannot hold these questions.
    """
    questions: dict[Row, list[int]] = defaultdict(list)
    for index, blank in enumerate(blanks):
        questions[blank].append(index)
    config, options = network.language_model.config, [blank.options for blank in questions]
    if len(examples) < LEAST_ROWS_PER_QUESTION * len(questions) or not has_room(config, options):
        log.warning("There are too many options or too few rows for a pooling layer. %s", FALLBACK)
        return False
    rows, groups = [example.row for example in examples], list(questions.values())
    survey = _survey(network, runner, rows, blanks)
    means, slots = torch.empty(2, len(rows), config.hidden_size)
    for index, states in _last_inputs(network, runner, rows):
        means[index], slots[index] = pool(states, survey.focus), states[-1]
    if not runner.group.from_leader(is_steady([scaled(slots[group]) for group in groups])):
        log.warning("This base's answer slot varies too much for a pooling layer. %s", FALLBACK)
        return False
    readout = fit_readout(Pooled(means, slots), survey, examples, groups, share) if runner.group.leads else None
    _wire(network, runner, runner.group.from_leader(readout))
    return True


def _survey(network: DecisionNetwork, runner: Runner, rows: Sequence[Row], blanks: Sequence[Row]) -> TokenSurvey:
    prefixes = [shared_length(row.tokens[:-1], blank.tokens) for row, blank in zip(rows, blanks, strict=True)]
    totals = accumulate(len(row.tokens) - prefix for row, prefix in zip(rows, prefixes, strict=True))
    rows = rows[: bisect(list(totals), SURVEYED_TOKENS) + 1]
    return survey_tokens((states, prefixes[index]) for index, states in _last_inputs(network, runner, rows))


@torch.no_grad()
def _wire(network: DecisionNetwork, runner: Runner, readout: Readout) -> None:
    model, head = network.language_model, network.head
    assert head is not None
    modules = network.last_layer.named_modules()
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


def _last_inputs(network: DecisionNetwork, runner: Runner, rows: Sequence[Row]) -> Iterator[tuple[int, Tensor]]:
    """Each row's index and its tokens' states before the last layer. Every process computes all of them."""
    network.eval()
    for part in network.cut(rows, runner.budget.tokens):
        own = [rows[index] for index in part]
        with torch.no_grad(), runner.autocast():
            found = runner.budget.run(partial(network.cut, own), partial(_pass_inputs, network, own))
        for batch, members, states in found:
            yield from ((part[member], states[batch.places(place)]) for place, member in enumerate(members))


def _pass_inputs(network: DecisionNetwork, rows: Sequence[Row], parts: Parts) -> list[tuple[Batch, list[int], Tensor]]:
    taken: list[Tensor] = []
    found = []
    with network.last_layer.register_forward_pre_hook(lambda _, inputs: taken.append(inputs[0])):
        for part in parts:
            network(batch := network.pack([rows[index] for index in part]))
            found.append((batch, part, taken.pop().flatten(0, 1).float().cpu()))
    return found

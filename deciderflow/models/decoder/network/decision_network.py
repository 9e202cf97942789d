"""A causal language model read at its answer slots, on the prefix tree where that proves exact."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from deciderflow.core.errors import first_line
from deciderflow.data.prompts import Row
from deciderflow.models.decoder.network import recurrence
from deciderflow.models.decoder.network.attention import IMPLEMENTATION, Prefix, TreeAttention
from deciderflow.models.decoder.network.recurrence import choose_kernels
from deciderflow.models.decoder.network.tree import TREE_FAMILIES, Indices, build_tree, cut_for_padding, cut_for_tree
from deciderflow.models.devices import matmul_kernels, to_device
from deciderflow.models.network import Network, Parts, TokenBudget

log = logging.getLogger(__name__)
# Relative to how much the rows differ. Rounding stays well below these, and a leak between rows well above.
TOLERANCE = {torch.float32: 1e-3, torch.float16: 0.05, torch.bfloat16: 0.2}


@dataclass(frozen=True)
class Batch:
    tokens: Tensor
    slots: Tensor  # indices into the flattened tokens
    options: Tensor  # how many each row offers
    width: int  # the most that any row offers
    tree_arguments: dict[str, Any] = field(default_factory=dict)
    distinct_slots: Tensor | None = None  # on a tree, where equal rows share one

    def places(self, row: int) -> Tensor:
        """Where a row's tokens stand among the flattened tokens."""
        slot = int(self.slots[row])
        if not self.tree_arguments:
            return torch.arange(row * self.tokens.shape[1], slot + 1)
        return torch.from_numpy(np.flatnonzero(self.tree_arguments["tree_attention"].tree.reach[: slot + 1] > slot))


def _batch(tokens: Indices, slots: Indices, rows: Sequence[Row], device: torch.device) -> Batch:
    options = [row.options for row in rows]
    return Batch(to_device(tokens, device), to_device(slots, device), to_device(options, device), max(options))


def _padded_batch(rows: Sequence[Row], device: torch.device) -> Batch:
    """Padded on the right, where a causal model never looks, so no mask is needed."""
    lengths = np.array([len(row.tokens) for row in rows])
    tokens = np.zeros((len(rows), lengths.max()), dtype=np.int64)
    for index, row in enumerate(rows):
        tokens[index, : len(row.tokens)] = row.tokens
    return _batch(tokens, np.arange(len(rows)) * lengths.max() + lengths - 1, rows, device)


def _tree_batch(
    rows: Sequence[Row], device: torch.device, kernel_size: int | None, prefix: Prefix | None = None
) -> Batch:
    """`kernel_size` is that of the model's recurrent layers, if it has any."""
    tree = build_tree([row.tokens for row in rows], recurrence.LEAST_SHARED if kernel_size else 1)
    skipped = (attention := TreeAttention(tree, prefix)).skipped
    arguments = {"position_ids": to_device(tree.positions[None, skipped:], device), "tree_attention": attention}
    if kernel_size:
        arguments["tree_recurrence"] = recurrence.plan_recurrence(tree, kernel_size, device)
    batch = _batch(tree.tokens[None, skipped:], tree.slots - skipped, rows, device)
    return replace(batch, tree_arguments=arguments, distinct_slots=to_device(np.unique(tree.slots) - skipped, device))


class LabelHead(nn.Module):
    """Label rows as `start + change @ basis`.

    A slot's state is a large constant plus a small signal, and plain descent on the rows is slow there. The basis
    evens the scales out. All of it is linear and has no bias, so it folds exactly into the output layer.
    """

    start: Tensor
    basis: Tensor

    def __init__(self, rows: Tensor) -> None:
        super().__init__()
        self.register_buffer("start", rows.detach().float().clone())
        self.register_buffer("basis", torch.eye(rows.shape[1], device=rows.device))
        self.change = nn.Parameter(torch.zeros_like(self.start))

    def forward(self, width: int) -> Tensor:
        return self.start[:width] + self.change[:width] @ self.basis


class _AtSlots:
    """Runs the last layer's feed-forward part at the slots alone, since nothing reads the other tokens after it."""

    def __init__(self, feed_forward: nn.Module) -> None:
        # Kept until the next pass, so that gradient checkpointing finds them again. None: every token.
        self.slots: Tensor | None = None
        self._plain = feed_forward.forward
        feed_forward.forward = self._forward

    def _forward(self, states: Tensor) -> Any:
        if self.slots is None:
            return self._plain(states)
        output = self._plain(states.index_select(1, self.slots))
        return torch.zeros_like(states, dtype=output.dtype).index_copy_(1, self.slots, output)


class DecisionNetwork(Network):
    label_tokens: Tensor

    def __init__(
        self, language_model: Any, label_tokens: Sequence[int], *, own_head: bool = False, pools: bool = False
    ) -> None:
        super().__init__()
        self.pools = pools  # the last layer is an added pooling layer
        self.language_model = language_model
        self.register_buffer("label_tokens", torch.tensor(label_tokens), persistent=False)
        self.head = LabelHead(language_model.lm_head.weight[self.label_tokens]) if own_head else None
        self._kernel_size: int | None = None
        self._plain_attention = language_model.config._attn_implementation
        self._last_feed_forward: _AtSlots | None = None
        self._softcap = getattr(language_model.config.get_text_config(), "final_logit_softcapping", None)

    @property
    def device(self) -> torch.device:
        return self.label_tokens.device

    @property
    def last_layer(self) -> Any:
        return self.language_model.model.layers[-1]

    @property
    def body(self) -> Any:
        return self.language_model

    def head_parameters(self) -> list[nn.Parameter]:
        return [self.head.change] if self.head else []

    def tuned_tensors(self) -> dict[str, Tensor]:
        added = set(self.last_layer.parameters() if self.pools else ())
        weights = {name: weight for name, weight in self.named_parameters() if weight.requires_grad or weight in added}
        return {**weights, **dict(self.head.named_buffers("head") if self.head else ())}

    def try_kernels(self, precision: torch.dtype) -> None:
        choose_kernels(self.language_model, self.device, precision)

    def try_fast_path(self, precision: torch.dtype, everywhere: Callable[[bool], bool] = bool) -> None:
        if fault := self._fault_of_tree(precision):
            log.warning("The shared-prefix path %s: using plain padded rows.", fault)
        self.use_tree(everywhere(not fault))

    def use_tree(self, on: bool) -> None:
        if on and self._last_feed_forward is None:
            self._kernel_size = recurrence.teach_tree(self.language_model)
            self._last_feed_forward = _AtSlots(self.last_layer.mlp)
        self.language_model.config._attn_implementation = IMPLEMENTATION if on else self._plain_attention
        self.fast_path = on

    def cut(self, rows: Sequence[Row], budget: int) -> list[list[int]]:
        return (cut_for_tree if self.fast_path else cut_for_padding)([row.tokens for row in rows], budget)

    def pack(self, rows: Sequence[Row]) -> Batch:
        return _tree_batch(rows, self.device, self._kernel_size) if self.fast_path else _padded_batch(rows, self.device)

    @property
    def keeps_prefixes(self) -> bool:
        """Recurrent layers have no keys and values to keep."""
        return self.fast_path and self._kernel_size is None

    @torch.no_grad()
    def score_after(self, prefix: Prefix, rows: Sequence[Row], budget: TokenBudget) -> list[Tensor]:
        """Each row's logits, where all open with the prefix."""

        def attempt(parts: Parts) -> list[Tensor]:
            found: dict[int, Tensor] = {}
            for part in parts:
                logits, _ = self(_tree_batch([rows[index] for index in part], self.device, None, prefix))
                prefix.known = True
                found |= zip(part, logits.cpu(), strict=True)
            return [found[index] for index in range(len(rows))]

        return budget.run(lambda tokens: self.cut(rows, tokens + prefix.length), attempt)

    def label_rows(self, width: int) -> Tensor:
        rows: Tensor = self.head(width) if self.head else self.language_model.lm_head.weight[self.label_tokens[:width]]
        return rows

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        if self._last_feed_forward:
            self._last_feed_forward.slots = batch.distinct_slots
        with matmul_kernels(self.device):
            output = self.language_model.model(input_ids=batch.tokens, use_cache=False, **batch.tree_arguments)
        states = output.last_hidden_state.flatten(0, 1).index_select(0, batch.slots).float()
        with torch.autocast(self.device.type, enabled=False):
            logits = states @ self.label_rows(batch.width).float().T
        if self._softcap:
            logits = torch.tanh(logits / self._softcap) * self._softcap
        absent = torch.arange(batch.width, device=logits.device) >= batch.options[:, None]
        return logits.masked_fill(absent, -torch.inf), states

    def _fault_of_tree(self, precision: torch.dtype) -> str | None:
        if (family := self.language_model.config.model_type) not in TREE_FAMILIES:
            return f"is not proven on {family} models"
        with torch.no_grad():
            padded = self._trial_states(on_tree=False)
        try:
            error = float((self._trial_states(on_tree=True) - padded).norm() / (padded - padded.mean(0)).norm())
        except (RuntimeError, NotImplementedError) as problem:
            return f"fails here ({first_line(problem)})"
        return None if error <= TOLERANCE[precision] else f"is off by {error:.2g} on this model"

    def _trial_states(self, *, on_tree: bool) -> Tensor:
        """Of two rows that share a prefix and one that does not, with short ends, where a leak shows most."""
        tokens = self.label_tokens.tolist()
        rows = [Row(tuple(row), 2) for row in (tokens[:32] + tokens[40:46], tokens[:32] + tokens[50:52], tokens[60:64])]
        self.use_tree(on_tree)
        self.train().eval()  # the path must outlast a change of mode
        # Before a training the backward pass is tried too. Not on sharded weights, whose gradients FSDP would keep.
        trained = [weight for weight in self.body.parameters() if weight.requires_grad]
        backward = torch.is_grad_enabled() and bool(trained) and not hasattr(trained[0], "full_tensor")
        with torch.set_grad_enabled(backward):
            states: Tensor = self(self.pack(rows))[1]
        if backward:
            torch.autograd.grad(states.sum(), trained[0], allow_unused=True)
        return states.detach()

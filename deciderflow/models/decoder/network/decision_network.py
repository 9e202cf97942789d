"""A causal language model read at its answer slots, on the prefix tree where that proves exact."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from deciderflow.core.errors import first_line
from deciderflow.data.prompts import Row
from deciderflow.models.decoder.network import attention, recurrence
from deciderflow.models.decoder.network.batches import Batch, padded_batch, tree_batch
from deciderflow.models.decoder.network.kernels import choose_kernels
from deciderflow.models.decoder.network.lean_layers import make_lean
from deciderflow.models.decoder.network.shortcuts import AtSlots, fuse_norms
from deciderflow.models.decoder.network.tree import TREE_FAMILIES, cut_for_padding, cut_for_tree
from deciderflow.models.matmul import matmul_kernels
from deciderflow.models.network import Network, Parts, TokenBudget

log = logging.getLogger(__name__)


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


# Relative to how much the rows differ. Rounding stays well below these, and a leak between rows well above.
TOLERANCE = {torch.float32: 1e-3, torch.float16: 0.05, torch.bfloat16: 0.2}


def _trial_rows(network: "DecisionNetwork") -> list[Row]:
    """Two rows that share a prefix and one that does not, with short ends, where a leak shows most."""
    tokens = network.label_tokens.tolist()
    shared = tokens[:32]
    return [Row(tuple(row), 2) for row in (shared + tokens[40:46], shared + tokens[50:52], tokens[60:64])]


def choose_path(network: "DecisionNetwork", precision: torch.dtype) -> bool:
    """Put the network on the tree if that is exact for it. Says why where it is not."""
    family = network.language_model.config.model_type
    if family not in TREE_FAMILIES:
        log.warning("The shared-prefix path is not proven on %s models: using plain padded rows.", family)
        return False
    with torch.no_grad():
        padded = _states(network, on_tree=False)
    try:
        error = float((_states(network, on_tree=True) - padded).norm() / (padded - padded.mean(0)).norm())
        fault = None if error <= TOLERANCE[precision] else f"is off by {error:.2g} on this model"
    except (RuntimeError, NotImplementedError) as problem:
        fault = f"fails here ({first_line(problem)})"
    if fault:
        log.warning("The shared-prefix path %s: using plain padded rows.", fault)
        network.use_tree(False)
    return network.fast_path


def _states(network: "DecisionNetwork", *, on_tree: bool) -> Tensor:
    """Before a training the backward pass is tried too. Not on sharded weights, whose gradients FSDP would keep."""
    network.use_tree(on_tree)
    network.train().eval()  # the path must outlast a change of mode
    trained = [each for each in network.body.parameters() if each.requires_grad]
    backward = torch.is_grad_enabled() and bool(trained) and not hasattr(trained[0], "full_tensor")
    with torch.set_grad_enabled(backward):
        states: Tensor = network(network.pack(_trial_rows(network)))[1]
    if backward:
        torch.autograd.grad(states.sum(), trained[0], allow_unused=True)
    return states.detach()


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
        self._last_feed_forward: AtSlots | None = None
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
        weights = {name: each for name, each in self.named_parameters() if each.requires_grad or each in added}
        return {**weights, **dict(self.head.named_buffers("head") if self.head else ())}

    def try_kernels(self, precision: torch.dtype) -> None:
        choose_kernels(self.language_model, self.device, precision)

    def try_fast_path(self, precision: torch.dtype, everywhere: Callable[[bool], bool] = bool) -> None:
        self.use_tree(everywhere(choose_path(self, precision)))

    def use_tree(self, on: bool) -> None:
        if on and self._kernel_size is None:
            self._kernel_size = recurrence.teach_tree(self.language_model)
        self.language_model.config._attn_implementation = attention.IMPLEMENTATION if on else self._plain_attention
        if on and self._last_feed_forward is None:
            make_lean(self.language_model)
            self._last_feed_forward = AtSlots(self.last_layer.mlp)
            fuse_norms(self.language_model)
        self.fast_path = on

    def cut(self, rows: Sequence[Row], budget: int) -> list[list[int]]:
        return (cut_for_tree if self.fast_path else cut_for_padding)([row.tokens for row in rows], budget)

    def pack(self, rows: Sequence[Row]) -> Batch:
        return tree_batch(rows, self.device, self._kernel_size) if self.fast_path else padded_batch(rows, self.device)

    @property
    def keeps_prefixes(self) -> bool:
        """Recurrent layers have no keys and values to keep."""
        return self.fast_path and self._kernel_size is None

    @torch.no_grad()
    def score_after(self, prefix: attention.Prefix, rows: Sequence[Row], budget: TokenBudget) -> list[Tensor]:
        """Each row's logits, where all open with the prefix."""

        def attempt(parts: Parts) -> list[Tensor]:
            found: dict[int, Tensor] = {}
            for part in parts:
                logits, _ = self(tree_batch([rows[index] for index in part], self.device, None, prefix))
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

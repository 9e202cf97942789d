"""The arithmetic of a step: micro-batches, precision, gradients, and the optimizer's update."""

import itertools
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from deciderflow.core.environment import release_free_pages
from deciderflow.core.formats.training import Plan
from deciderflow.core.params.sections import TrainParams
from deciderflow.data.prompts import Row
from deciderflow.models.devices import autocast, matmul_kernels, to_device
from deciderflow.models.distributed import ProcessGroup, placed_like, whole
from deciderflow.models.examples import Example
from deciderflow.models.network import Network, Parts, TokenBudget, row_losses, score_rows, target_matrix

Tensors = dict[str, Tensor]
# Keeps a process in step with the others when it has no row of its own.
FILLER = Example(Row((0, 0), 2), (1.0, 0.0), 0.0)
# The step after a release pays for every page again, so releases are spread out.
STEPS_BETWEEN_RELEASES = 8
# Below this the loss scale would round small gradients to zero, and the steps would learn nothing in silence.
LEAST_LOSS_SCALE = 1.0


def make_optimizer(network: Network, params: TrainParams) -> Optimizer:
    body = [parameter for parameter in network.body.parameters() if parameter.requires_grad]
    groups: list[dict[str, Any]] = [
        {
            "name": "matrices",
            "params": [weight for weight in body if weight.ndim > 1],
            "weight_decay": params.weight_decay,
        },
        {"name": "norms and biases", "params": [weight for weight in body if weight.ndim <= 1]},
        {"name": "label rows", "params": network.head_parameters(), "lr": params.head_lr},
    ]
    groups = [{**group, "peak": group.get("lr", params.lr)} for group in groups if group["params"]]
    shared: dict[str, Any] = {"lr": params.lr, "weight_decay": 0.0, "fused": True}
    if params.optimizer == "sgd":
        # The fused kernel would keep the momentum of a first step that loss scaling skips.
        return torch.optim.SGD(groups, momentum=params.momentum, **shared | {"fused": False})
    kind = torch.optim.AdamW if params.optimizer == "adamw" else torch.optim.Adam
    return kind(groups, betas=(params.momentum, params.beta2), **shared)


def describe_optimizer(optimizer: Optimizer, params: TrainParams) -> str:
    settings = f"momentum {params.momentum}" if params.optimizer == "sgd" else f"betas {params.momentum, params.beta2}"
    clipping = f"gradients clipped at {params.clip_norm:g}" if params.clip_norm else "no clipping"
    groups = [
        f"  {group['name']}: {sum(weight.numel() for weight in group['params']):,} weights, "
        f"peak rate {group['peak']:g}, weight decay {group['weight_decay']:g}"
        for group in optimizer.param_groups
    ]
    return "\n".join([f"{type(optimizer).__name__}, {settings}, {clipping}, {params.schedule} schedule", *groups])


class Learner:
    def __init__(self, network: Network, params: TrainParams, plan: Plan, group: ProcessGroup) -> None:
        self.network = network
        self.group = group
        self.budget = TokenBudget(plan.micro_batch_tokens, shrinks=not group.sharded)
        self._params = params
        self._steps_taken = 0
        self.precision: torch.dtype = getattr(torch, plan.precision)
        if plan.gradient_checkpointing:
            network.body.activation_checkpointing_enable({"use_reentrant": False})
        self._module = group.prepare(network, network.layers())
        network.follow(plan, lambda exact: not any(group.most(not exact)))
        self.optimizer = make_optimizer(network, params)
        self._trained = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
        self._scaler = torch.amp.GradScaler(group.device.type, enabled=plan.precision == "float16")

    def step(self, examples: Sequence[Example], rate_share: float) -> Tensor:
        """Returns the loss, the accuracy, the gradient's norm and the overflows, still on the device."""
        if self.group.device.type == "cpu" and self._steps_taken % STEPS_BETWEEN_RELEASES == 0:
            release_free_pages()
        self._steps_taken += 1
        trained = list(self._trained.values())
        for overflows in itertools.count():  # noqa: B007 - reported below
            loss_and_accuracy = self.accumulate(examples)
            self._scaler.unscale_(self.optimizer)
            norm = torch.nn.utils.get_total_norm([weight.grad for weight in trained if weight.grad is not None])
            if not self._scale_down(norm):
                break
        if self._params.clip_norm:
            torch.nn.utils.clip_grads_with_norm_(trained, self._params.clip_norm, norm)
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * rate_share
        self._scaler.step(self.optimizer)
        self._scaler.update()
        self.optimizer.zero_grad()
        return torch.cat([loss_and_accuracy, whole(norm)[None], loss_and_accuracy.new_full((1,), overflows)])

    def _scale_down(self, norm: Tensor) -> bool:
        """Whether float16 overflowed, and a smaller loss scale may mend it. GradScaler alone would skip the step."""
        if not self._scaler.is_enabled() or whole(norm).isfinite() or self._scaler.get_scale() <= LEAST_LOSS_SCALE:
            return False
        self._scaler.update(self._scaler.get_scale() / 2)
        return True

    def accumulate(self, examples: Sequence[Example]) -> Tensor:
        """Leave the gradient of the step's weighted mean loss on the weights, however the step is cut up."""
        self.network.train()
        weight = sum(example.weight for example in examples)
        mine = self.group.share(sorted(examples, key=lambda example: example.row.tokens))

        def attempt(cut: Parts) -> Tensor:
            self.optimizer.zero_grad()
            parts = [[mine[index] for index in part] for part in cut]
            sums = torch.zeros(2, device=self.group.device)
            with self.group.accumulating(self._module):
                for part in parts + [[FILLER]] * self._lag(len(parts)):
                    sums += self._backward(part, weight)
            return sums

        sums = self.budget.run(partial(self.network.cut, [example.row for example in mine]), attempt)
        if self.group.size > 1 and not self.group.sharded:
            # DDP averages in a backward pass. One of its own lets processes differ in their number of micro-batches.
            self._backward([FILLER], weight)
        return self.group.total(sums) / weight

    def score(self, rows: Sequence[Row]) -> tuple[list[Tensor], Tensor]:
        """Each row's logits and the states, on the CPU of every process."""
        self.network.eval()
        mine = self.group.share(rows) or [FILLER.row]
        with self.autocast():
            for _ in range(self._lag(len(self.network.cut(mine, self.budget.tokens)))):
                score_rows(self.network, [FILLER.row], self.budget)
            logits, states = score_rows(self.network, mine, self.budget)
        count = len(self.group.share(rows))
        shares = self.group.gather((logits[:count].cpu(), states[:count].cpu()))
        padded = [scores for part, _ in shares for scores in part]
        row_logits = [scores[: row.options] for scores, row in zip(padded, rows, strict=True)]
        return row_logits, torch.cat([part for _, part in shares])

    def snapshot(self) -> tuple[Tensors, Tensors]:
        """The tuned weights and the optimizer's state. Every process must ask, and the leader gets them."""
        state = {
            f"{name}/{key}": value
            for name, parameter in self._trained.items()
            for key, value in self.optimizer.state.get(parameter, {}).items()
            if value is not None
        }
        state |= {f"scaler/{key}": torch.tensor(value) for key, value in self._scaler.state_dict().items()}
        return self._collect(self.network.tuned_tensors()), self._collect(state)

    @torch.no_grad()
    def restore(self, weights: Tensors, state: Tensors) -> None:
        tensors = self.network.tuned_tensors()
        for name, saved in weights.items():
            tensors[name].copy_(placed_like(saved, tensors[name]))
        self.optimizer.state.clear()
        scaler = {}
        for path, value in state.items():
            name, key = path.split("/")
            if name == "scaler":
                scaler[key] = value.item()
            else:
                parameter = self._trained[name]
                placed = placed_like(value, parameter) if value.ndim else value.to(parameter.device, copy=True)
                self.optimizer.state[parameter][key] = placed
        if scaler:
            self._scaler.load_state_dict(scaler | {"scale": max(scaler["scale"], LEAST_LOSS_SCALE)})

    def _collect(self, tensors: Tensors) -> Tensors:
        joined = ((name, whole(tensor)) for name, tensor in tensors.items())
        return {name: tensor.cpu().contiguous() for name, tensor in joined if self.group.leads}

    def autocast(self) -> AbstractContextManager[Any]:
        return autocast(self.group.device, self.precision)

    def _lag(self, passes: int) -> int:
        """Sharded weights are gathered in each pass, so every process must make as many. Ask before the first."""
        return self.group.most(passes)[0] - passes if self.group.sharded else 0

    def _backward(self, part: Sequence[Example], step_weight: float) -> Tensor:
        targets = to_device(target_matrix(part), self.group.device)
        weights = to_device([example.weight for example in part], self.group.device)
        with self.autocast():
            logits, _ = self._module(self.network.pack([example.row for example in part]))
        loss = (row_losses(logits, targets, self._params.brier_weight, self._params.label_smoothing) * weights).sum()
        with matmul_kernels(self.group.device):
            self._scaler.scale(loss * (self.group.size / step_weight)).backward()
        return torch.stack([loss.detach(), ((logits.argmax(-1) == targets.argmax(-1)) * weights).sum()])

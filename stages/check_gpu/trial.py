"""One real step on the GPU, since much that is wrong with one shows in no query."""

import logging

import torch

from deciderflow.core.errors import UserError, first_line
from deciderflow.core.planning.plan import Plan
from deciderflow.models.budget import TokenBudget
from deciderflow.models.devices import autocast
from deciderflow.models.interface import TrainingSetup
from deciderflow.models.kinds import KINDS
from deciderflow.models.matmul import matmul_kernels

log = logging.getLogger(__name__)


def try_a_step(setup: TrainingSetup, plan: Plan) -> None:
    """Not under FSDP, whose model may not fit one GPU."""
    if setup.hardware.strategy == "fsdp":
        return
    trainee = KINDS[setup.model.kind].make_trainee(setup, plan)
    device, precision = torch.device(plan.device), getattr(torch, plan.precision)
    rows = [each.row for each in trainee.writer.examples([setup.records[0]], "trial")]
    network = trainee.network

    def step(parts: list[list[int]]) -> None:
        for part in parts:
            with autocast(device, precision):
                logits, _ = network.train()(network.pack([rows[index] for index in part]))
            if not (loss := -logits.log_softmax(-1)[:, 0].sum()).isfinite():
                raise UserError(f"The base overflows in {plan.precision}. Set `hardware.precision: float32`.")
            with matmul_kernels(device):
                loss.backward()

    try:
        if plan.gradient_checkpointing:
            network.body.activation_checkpointing_enable({"use_reentrant": False})
        network.to(device).follow(plan)
        TokenBudget(plan.micro_batch_tokens).run(lambda tokens: network.cut(rows, tokens), step)
    except RuntimeError as error:
        raise UserError(
            f"A trial step failed on {plan.device_name}: {first_line(error)}. Check the card with `nvidia-smi` and "
            "torch with `python -m torch.utils.collect_env`, or set `hardware.device: cpu`."
        ) from None
    log.info("A trial step ran on %s.", plan.device_name)

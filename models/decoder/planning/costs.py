"""What a plan costs in time and on disk."""

import math

from deciderflow.core.params.model import PROBE_RECORDS, PROBE_ROWS
from deciderflow.core.planning.machine import Machine
from deciderflow.core.planning.plan import Plan
from deciderflow.models.decoder.planning.job import PlannedJob

LAYER_SECONDS = 0.002  # however small a pass is, each layer's kernels must be launched
FLOAT32_SLOWDOWN = 8  # on CUDA
MODEL_COPIES = 3  # out/model with DVC's cache, the champion, and MLflow's artifact


def training_seconds(job: PlannedJob, plan: Plan, machine: Machine) -> float:
    """Steps and the probe, without validation."""
    workload, layers = job.workload, job.shape.layers
    # Forward, back through the activations, back to the weights, and forward again.
    sweeps = 2 + (job.model.method == "full") + plan.gradient_checkpointing
    attention = 4 * workload.context * sum(layer.queries for layer in layers)
    forward = 2 * job.shape.active_weights + attention
    flops = machine.devices[0].flops / (FLOAT32_SLOWDOWN if (plan.device, plan.precision) == ("cuda", "float32") else 1)
    # Processes on a CPU share its cores.
    tokens = job.tokens.per_step / (job.processes if plan.device == "cuda" else job.hardware.machines)
    launches = math.ceil(tokens / plan.micro_batch_tokens) * len(layers) * LAYER_SECONDS
    step = max(tokens * (sweeps * forward + 1.5 * attention) / flops, launches)
    probed = min(workload.records, max(PROBE_ROWS / workload.rows_per_record, PROBE_RECORDS))
    probe = probed / workload.records_per_step / sweeps if job.model.label_rows == "probe" and workload.steps else 0
    return (workload.full_steps + probe) * step


def disk_bytes(job: PlannedJob, keep: int, downloaded: bool) -> dict[str, int]:
    shape = job.shape
    # Trained label rows untie the output layer.
    untied = shape.embedding if shape.tied and job.model.label_rows == "probe" else 0
    return {
        "download": 0 if downloaded else 2 * shape.weights,
        # Beside those kept stand the best and the one being written.
        "checkpoints": (keep + 2) * (4 * job.trained_weights + job.optimizer_bytes),
        "model and its copies": MODEL_COPIES * (shape.weights + untied) * 4,
    }

"""What a plan costs in memory, in time and on disk. benchmarks/memory.py measures how good the estimate is."""

import math
from dataclasses import dataclass

from deciderflow.core.console import GIB
from deciderflow.core.formats.training import Plan
from deciderflow.core.params.sections import PROBE_RECORDS, PROBE_ROWS
from deciderflow.models.decoder.network.attention import block_queries
from deciderflow.models.decoder.planning.job import Layer, PlannedJob
from deciderflow.models.machine import Machine


@dataclass(frozen=True)
class Overhead:
    fixed: float  # bytes: the libraries on a CPU, the context and the kernels' workspaces on a GPU
    slack: float  # what the allocator holds for each byte of activations
    stranded: float  # the share of what checkpointing frees that fragmentation keeps from being used again


OVERHEAD = {
    "cpu": Overhead(0.5 * GIB, 1.1, 0.25),
    "mps": Overhead(0.5 * GIB, 1.1, 0),
    "cuda": Overhead(0.8 * GIB, 1.1, 0),
}
# Bytes that a recurrent layer keeps for each token and each channel of its values, with and without fast kernels.
RECURRENT_BYTES = {True: 24, False: 96}
PACKED_BYTES = 0.5 + 4 / 64  # 4 bits, and a scale for each block


def pass_tokens(job: PlannedJob, plan: Plan) -> int:
    """The most that one pass holds. A row is never cut, and a pass never outgrows a process's share of a step."""
    share = max(job.tokens.largest_step // job.processes, job.tokens.largest_record)
    return max(min(plan.micro_batch_tokens, share), job.workload.longest_row)


def peak_memory(job: PlannedJob, plan: Plan, fast_kernels: bool = False) -> int:
    overhead = OVERHEAD[plan.device]
    layers = [_layer_bytes(layer, job, plan, fast_kernels) for layer in job.shape.layers]
    # Checkpointing keeps each layer's input. Either way the backward pass works in one more layer's room.
    checkpointed = len(layers) * 4 * job.shape.hidden + max(layers) + overhead.stranded * sum(layers)
    kept = checkpointed if plan.gradient_checkpointing else sum(layers)
    activations = pass_tokens(job, plan) * (kept + max(layers))
    return round(overhead.fixed + _weight_bytes(job, plan) + overhead.slack * activations)


def frozen_bytes(job: PlannedJob, plan: Plan) -> float:
    """The base under LoRA."""
    size = 4 if plan.precision == "float32" else 2
    packed = job.shape.linear_weights * plan.qlora
    return size * (job.shape.weights - packed) + PACKED_BYTES * packed


def _weight_bytes(job: PlannedJob, plan: Plan) -> float:
    """The weights, their gradients and the optimizer's state."""
    shape, lora = job.shape, job.model.method == "lora"
    held = (frozen_bytes(job, plan) if lora else 0) + 8 * job.trained_weights + job.optimizer_bytes
    if job.processes > 1 and job.hardware.strategy == "fsdp":
        # The embeddings and two layers are whole at any time.
        whole = shape.embedding * (1 if shape.tied else 2) + 2 * max(layer.active_weights for layer in shape.layers)
        held = held / job.processes + whole * (4 if lora else 8)
    elif job.processes > 1:
        held += 4 * job.trained_weights  # DDP's buckets
    if plan.precision != "float32" and not lora:
        held += 2 * shape.active_weights  # autocast's copies
    # The embeddings get a dense gradient in each pass, beside the one that is accumulating.
    return held if lora else held + 4 * shape.embedding


def _layer_bytes(layer: Layer, job: PlannedJob, plan: Plan, fast_kernels: bool) -> float:
    """What one token leaves in one layer for the backward pass."""
    size = 4 if plan.precision == "float32" else 2
    # Each output of a linear map is kept about twice: as it is, and after what follows it.
    kept: float = 2 * size * layer.outputs
    # Norms work in float32, and keep their result too where their own weights are tuned.
    kept += layer.norms * ((4 - size) + (4 if job.model.method == "full" else 0))
    if job.model.method == "lora" and plan.device == "cpu":  # the adapters' temporaries leave holes in the heap
        kept += 1.5 * size * layer.outputs
    if job.model.lora_dropout and job.model.method == "lora":
        kept += 2 * size * layer.inputs
    if plan.fast_path:
        kept += size * layer.keys * job.workload.copied_context / block_queries(plan.device, job.workload.context)
    return kept + layer.recurrent * RECURRENT_BYTES[fast_kernels]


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

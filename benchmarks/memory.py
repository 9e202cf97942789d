"""The planner's estimate of peak memory, against real training steps on random weights of real shapes.

python benchmarks/memory.py --device cpu
python benchmarks/memory.py --device cuda
"""

import argparse
import gc
import itertools
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import torch
import transformers
from shapes import RECORDS, SHAPES, tiny_tokenizer

from deciderflow.core.console import GIB
from deciderflow.core.environment import keep_heap
from deciderflow.core.formats.base_model import Conventions
from deciderflow.core.params.sections import HardwareParams, ModelParams, TrainParams
from deciderflow.data.prompts import PromptBuilder
from deciderflow.models.decoder.planning.costs import pass_tokens, peak_memory
from deciderflow.models.decoder.planning.job import PlannedJob, measure_workload, read_shape
from deciderflow.models.decoder.planning.plans import fit
from deciderflow.models.decoder.training.examples import PromptExamples
from deciderflow.models.decoder.training.trainee import trainee_of, weights_dtype
from deciderflow.models.decoder.training.tuning import quantize_base
from deciderflow.models.distributed import ProcessGroup
from deciderflow.models.machine import detect_machine
from deciderflow.training.learner import Learner
from deciderflow.training.schedule import StepOrder

DEFAULT_SHAPES = {"cpu": ["smollm2-135m"], "cuda": ["smollm2-135m", "qwen3.5-0.8b"]}
STATE_TOKENS = 1536
BATCH = {"cpu": {"short": 16, "long": 1}, "cuda": {"short": 64, "long": 8}}
# The allocator strands more memory as the steps' shapes vary, so a few steps show too low a peak.
STEPS = 20


def records_of(texts, count):
    """Tickets, or states of many tickets that run past the limit."""
    if texts == "short":
        return RECORDS[:count]
    states = [record.state for record in RECORDS]
    return [replace(RECORDS[2], state=" ".join(states[start : start + 120])) for start in range(count)]


def measure(device, shape, method, texts, checkpointing, layers, steps):
    config = transformers.AutoConfig.for_model(
        **SHAPES[shape] | ({"num_hidden_layers": layers} if layers else {}), tie_word_embeddings=True
    )
    model = ModelParams(method=method.removeprefix("q"), pooling_depth=None)
    train = TrainParams(batch_size=BATCH[device][texts], lr=1e-5)
    hardware = HardwareParams(device=device, gradient_checkpointing=checkpointing, qlora=method == "qlora")
    builder = PromptBuilder(tiny_tokenizer(), Conventions(max_state_tokens=STATE_TOKENS))
    records = records_of(texts, steps * train.batch_size)
    with tempfile.TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        job = PlannedJob(read_shape(Path(folder)), measure_workload(builder, records, train), model, train, hardware)
    machine = detect_machine(device)
    plan = fit(job, machine)

    keep_heap()
    dtype = weights_dtype(model, plan)
    with torch.device("cpu" if plan.qlora else device):
        base = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16 if plan.qlora else dtype)
    network = trainee_of(base, builder, [], model, train).network
    if plan.qlora:
        quantize_base(network, dtype)
    weights = sum(
        tensor.nbytes for tensor in {tensor.data_ptr(): tensor for tensor in network.state_dict().values()}.values()
    )
    learner = Learner(network, train, plan, ProcessGroup(torch.device(device)))
    writer, order = PromptExamples(builder, records, train), StepOrder(records, builder, train)
    for step in range(steps):
        started = time.perf_counter()
        learner.step(writer.examples(order[step].records, order[step].seed), 1.0).tolist()
    seconds = time.perf_counter() - started
    return pass_tokens(job, plan), weights, peak_memory(job, plan, machine.fast_kernels), seconds


def on_cpu(*case):
    """The peak resident size of the whole process, which must be a fresh one."""
    *results, seconds = measure("cpu", *case)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return *results, peak, f"{seconds:.1f} s a step"


def on_cuda(*case):
    """What the allocator reserved at its peak, and the context beside it."""
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    *results, seconds = measure("cuda", *case)
    free, total = torch.cuda.mem_get_info()
    context = total - free - torch.cuda.memory_reserved()
    note = f"{seconds:.2f} s a step; tensors {torch.cuda.max_memory_allocated() / GIB:.2f}, context {context / GIB:.2f}"
    return *results, context + torch.cuda.max_memory_reserved(), note


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=list(BATCH), default="cpu")
    parser.add_argument("--shape", nargs="+", choices=list(SHAPES), help=f"default: {DEFAULT_SHAPES}")
    parser.add_argument("--method", nargs="+", choices=["lora", "qlora", "full"], default=["lora", "full"])
    parser.add_argument("--texts", nargs="+", choices=["short", "long"], default=["short", "long"])
    parser.add_argument("--checkpointing", nargs="+", choices=["no", "yes"], help="default: no on a CPU, both on CUDA")
    parser.add_argument("--layers", type=int, help="fewer layers than the real model has, to save time")
    parser.add_argument("--steps", type=int, default=STEPS)
    asked = parser.parse_args()
    cuda = asked.device == "cuda"
    shapes = asked.shape or DEFAULT_SHAPES[asked.device]
    checkpointings = asked.checkpointing or ["no", "yes"][: None if cuda else 1]

    print(f"{detect_machine(asked.device).devices[0].name}, torch {torch.__version__}\n")
    print("| Shape | Method | Texts | Checkpointing | Tokens a pass | Weights, GiB | Estimate | Peak | Error | Note |")
    print("|---" * 10 + "|")
    for shape, method, texts, checkpointing in itertools.product(shapes, asked.method, asked.texts, checkpointings):
        case = shape, method, texts, checkpointing == "yes", asked.layers, asked.steps
        if cuda:
            tokens, weights, estimate, peak, note = on_cuda(*case)
        else:
            with ProcessPoolExecutor(max_tasks_per_child=1) as fresh:
                tokens, weights, estimate, peak, note = fresh.submit(on_cpu, *case).result()
        figures = " | ".join([f"{tokens:,}", *(f"{size / GIB:.2f}" for size in (weights, estimate, peak))])
        figures += f" | {estimate / peak - 1:+.0%}"
        print(f"| {shape} | {method} | {texts} | {checkpointing} | {figures} | {note} |", flush=True)


if __name__ == "__main__":
    main()

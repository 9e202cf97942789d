"""deciderflow's training step and scoring against decider-ai's own, on the same rows.

python benchmarks/speed.py DATA --device cpu --upstream-tokens 2000
python benchmarks/speed.py DATA --device cuda --shape qwen3.5-0.8b

Without DATA it takes the sample and a small tokenizer, and downloads nothing.
"""

import argparse
import gc
import os
import random
import resource
import tempfile
import time
from bisect import bisect
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import accumulate
from multiprocessing import get_context
from pathlib import Path

import torch
from decider.infer import Decider
from decider.model import DecisionModel, collate
from decider.train import batches_by_tokens, loss_fn
from shapes import SHAPES, save_random_model, tiny_tokenizer
from works import WORKS, Work

from deciderflow.core.environment import keep_heap
from deciderflow.core.formats.base_model import Conventions
from deciderflow.core.params.sections import HardwareParams, ModelParams, TrainParams
from deciderflow.data.prompts import PromptBuilder
from deciderflow.models.decoder.network.tree import build_tree
from deciderflow.models.decoder.planning.job import PlannedJob, Shape, measure_workload, read_shape
from deciderflow.models.decoder.planning.plans import fit
from deciderflow.models.decoder.scoring import DecoderScorer
from deciderflow.models.decoder.training.examples import PromptExamples
from deciderflow.models.decoder.training.trainee import trainee_of, weights_dtype
from deciderflow.models.devices import matmul_kernels
from deciderflow.models.distributed import ProcessGroup
from deciderflow.models.folder import ModelFolder
from deciderflow.models.machine import detect_machine
from deciderflow.models.pretrained import load_language_model, load_tokenizer
from deciderflow.training.learner import Learner

# Multiplications and additions for each weight and token. Frozen weights need no gradient of their own.
FLOPS_FOR_A_WEIGHT = {"full": 6, "lora": 4, "scoring": 2}
FLOPS_FOR_A_KEY = {"full": 12, "lora": 12, "scoring": 4}
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
UPSTREAM_MICRO_BATCH = {"cpu": 2048, "cuda": 16384}


@dataclass(frozen=True)
class Trial:
    work: Work
    folder: Path
    device: str
    steps: int
    upstream_tokens: int | None = None
    cpu_bfloat16: bool = False

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.device == "cuda" or self.cpu_bfloat16 else torch.float32

    def writer(self) -> PromptExamples:
        builder = PromptBuilder(load_tokenizer(self.folder), Conventions(layout=self.work.layout))
        return PromptExamples(builder, [], TrainParams())

    def batches(self) -> list:
        size = self.work.batch_size
        return [self.work.records[step * size : (step + 1) * size] for step in range(self.steps)]

    def upstream_part(self, records: list) -> list:
        """The first records of a step, until their plain rows hold `upstream_tokens`."""
        writer = self.writer()
        totals = accumulate(
            sum(len(example.row.tokens) for example in writer.examples([record], "")) for record in records
        )
        return records[: bisect(list(totals), self.upstream_tokens) + 1] if self.upstream_tokens else records

    def seconds(self, action, batches) -> float:
        """On a GPU a first round compiles the kernels for these shapes. On a CPU one batch warms the allocator."""
        for batch in batches if self.device == "cuda" else batches[:1]:
            action(batch)
        started = self.now()
        for batch in batches:
            action(batch)
        return self.now() - started

    def seconds_at_best(self, action, batches) -> float:
        """Gives the baseline and the limit the quick products that our side chooses for itself."""
        with matmul_kernels(torch.device(self.device)):
            return self.seconds(action, batches)

    def now(self) -> float:
        if self.device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()


def our_training(trial: Trial, method: str) -> float:
    """On the whole model, as upstream trains it: with no pooling layer, and so with all the base's layers."""
    writer, model = trial.writer(), ModelParams(method=method, layout=trial.work.layout, pooling_depth=None)
    train = TrainParams(lr=1e-6, batch_size=trial.work.batch_size)
    hardware = HardwareParams(device=trial.device, cpu_bfloat16=trial.cpu_bfloat16)
    workload = measure_workload(writer.builder, trial.work.records, train)
    plan = fit(PlannedJob(read_shape(trial.folder), workload, model, train, hardware), detect_machine(trial.device))
    language_model = load_language_model(trial.folder, weights_dtype(model, plan))
    group = ProcessGroup(torch.device(trial.device))
    learner = Learner(trainee_of(language_model, writer.builder, [], model, train).network, train, plan, group)
    assert learner.network.fast_path
    return trial.seconds(lambda records: learner.step(writer.examples(records, ""), 1.0), trial.batches())


def upstream_training(trial: Trial) -> float:
    """Its own model, batching, collation and loss, without gradient checkpointing, on rows tokenized beforehand."""
    model = DecisionModel(trial.folder, dtype=trial.dtype, grad_ckpt=False).to(trial.device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6, betas=(0.9, 0.95))
    writer = trial.writer()

    def items_of(records):
        examples = writer.examples(trial.upstream_part(records), "")
        rows = [(list(example.row.tokens), example.row.options, example.target.index(1)) for example in examples]
        return [{"ids": ids, "slots": [len(ids) - 1], "nopts": [count], "golds": [gold]} for ids, count, gold in rows]

    def backward(items):
        for part in batches_by_tokens(items, UPSTREAM_MICRO_BATCH[trial.device], random.Random(0)):
            batch = collate([items[index] for index in part], 0)
            batch = {name: value.to(trial.device) if torch.is_tensor(value) else value for name, value in batch.items()}
            loss, cross_entropy = loss_fn(model(batch), batch["golds"], batch["nopts"])
            loss.backward()
            cross_entropy.item()

    def update(_):
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    batches = [items_of(records) for records in trial.batches()]
    all_tokens = sum(len(example.row.tokens) for records in trial.batches() for example in writer.examples(records, ""))
    timed_share = sum(len(item["ids"]) for items in batches for item in items) / all_tokens
    return trial.seconds_at_best(backward, batches) / timed_share + trial.seconds(update, batches)


def our_scoring(trial: Trial) -> float:
    scorer = DecoderScorer(ModelFolder(trial.folder), trial.device, Conventions(layout=trial.work.layout))
    requests = [
        (record.state, asked.question) for batch in trial.batches() for record in batch for asked in record.decisions
    ]
    return trial.seconds(lambda batch: list(scorer.probabilities(batch)), [requests])


def upstream_scoring(trial: Trial) -> float:
    """Without CUDA graphs, since their schema cache raises on this transformers."""
    decider = Decider(str(trial.folder), device=trial.device, use_graphs=False)
    decider.m.tok.pad_token = decider.m.tok.eos_token
    records = [record for batch in trial.batches() for record in batch]
    timed = [record for batch in trial.batches() for record in trial.upstream_part(batch)]

    def answer(record):
        questions = {asked.id: asked.question.request() for asked in record.decisions}
        decider.system_one(record.state, questions, layout=trial.work.layout)

    return trial.seconds_at_best(answer, timed) * len(records) / len(timed)


def with_peak(side, trial: Trial, *arguments) -> tuple[float, float]:
    if trial.device == "cpu":
        keep_heap()
        return side(trial, *arguments), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return side(trial, *arguments), torch.cuda.max_memory_allocated() / 1e9


def measure(side, trial: Trial, *arguments) -> tuple[float, float]:
    """Seconds and gigabytes. A process's peak never falls, so on the CPU each side gets its own."""
    if trial.device == "cuda":
        return with_peak(side, trial, *arguments)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(with_peak, side, trial, *arguments).result()


def product_rate(trial: Trial) -> float:
    size = 8192 if trial.device == "cuda" else 2048
    matrix = torch.randn(size, size, dtype=trial.dtype, device=trial.device)
    return max(2 * size**3 * 4 / trial.seconds_at_best(lambda _: matrix @ matrix, range(4)) for _ in range(8))


def report(name: str, trial: Trial, shape: Shape, rate: float) -> None:
    writer = trial.writer()
    steps = [[example.row.tokens for example in writer.examples(records, "")] for records in trial.batches()]
    if trial.work.scoring:
        steps = [[row for rows in steps for row in rows]]
        baseline, sides = measure(upstream_scoring, trial), {"scoring": measure(our_scoring, trial)}
    else:
        baseline = measure(upstream_training, trial)
        sides = {method: measure(our_training, trial, method) for method in ("full", "lora")}
    count, trees = sum(map(len, trial.batches())), [build_tree(rows) for rows in steps]
    weight_uses = shape.active_weights * sum(len(tree.tokens) for tree in trees)
    key_reads = sum(layer.queries for layer in shape.layers) * sum(int((tree.positions + 1).sum()) for tree in trees)
    print(f"| {name} | upstream | {count / baseline[0]:.2f} | {baseline[1]:.1f} | | | |")
    for side, (seconds, peak) in sides.items():
        layers, attention = FLOPS_FOR_A_WEIGHT[side] * weight_uses, FLOPS_FOR_A_KEY[side] * key_reads
        shares = f"{layers / rate / seconds:.0%} | {(layers + attention) / rate / seconds:.0%}"
        print(f"| | {side} | {count / seconds:.2f} | {peak:.1f} | {baseline[0] / seconds:.1f} | {shares} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?", help="the folder of the public data sets")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--shape", choices=SHAPES, default="smollm2-135m", help="a model with random weights")
    parser.add_argument("--tokenizer", default=TOKENIZER, help="a Hub name or a folder")
    parser.add_argument("--work", choices=WORKS, nargs="+", default=list(WORKS))
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--batch-size", type=int, help="records for each step, in place of each work's own")
    parser.add_argument("--upstream-tokens", type=int, help="time upstream on this much of each step, and scale up")
    arguments = parser.parse_args()
    keep_heap()
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"  # for each side's own process
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer = load_tokenizer(arguments.tokenizer) if arguments.data else tiny_tokenizer()
        save_random_model(Path(scratch), arguments.shape, tokenizer)
        names = arguments.work if arguments.data else ["sample"]
        works = {name: WORKS[name](arguments.data).resized(arguments.batch_size) for name in names}
        settings = (Path(scratch), arguments.device, arguments.steps, arguments.upstream_tokens)
        trials = {name: Trial(work, *settings) for name, work in works.items()}
        rate = product_rate(next(iter(trials.values())))
        device = torch.cuda.get_device_name() if arguments.device == "cuda" else f"{torch.get_num_threads()} cores"
        print(f"{arguments.shape} on {device}, torch {torch.__version__}; a large product: {rate / 1e9:,.0f} GFLOP/s")
        print("| Work | Side | Records/s | Peak GB | Times upstream | Share of the limit | With attention |")
        print("|---" * 7 + "|")
        for name, trial in trials.items():
            report(name, trial, read_shape(Path(scratch)), rate)


if __name__ == "__main__":
    main()

"""A decoder's out/plan.json: the hardware, the plan, and what the training will cost."""

from deciderflow.core.data.questions import Layout
from deciderflow.core.files import Frozen, StoredFile
from deciderflow.core.planning.machine import Machine
from deciderflow.core.planning.plan import Plan
from deciderflow.core.planning.units import duration, gib


class LayoutCost(Frozen):
    tokens: int  # computed in the whole training
    seconds: float


class DecoderForecast(StoredFile):
    machine: Machine
    plan: Plan
    weights: int
    trained_weights: int
    steps: int
    longest_row: int
    plain_tokens: int  # in the whole training, before any sharing
    layout: Layout
    layouts: dict[Layout, LayoutCost]
    peak_memory: int  # of each process
    disk: dict[str, int]
    free_disk: int

    @property
    def seconds(self) -> float:
        return self.layouts[self.layout].seconds

    def describe(self) -> str:
        plan = self.plan
        lines = self.machine.describe()
        lines += [
            f"Model: {self.weights:,} weights, with {self.trained_weights:,} to train",
            f"Plan: {plan.precision}{' over a 4-bit base' * plan.qlora}, "
            f"up to {plan.micro_batch_tokens:,} tokens a pass, "
            f"{'with' if plan.gradient_checkpointing else 'no'} gradient checkpointing, "
            f"{'shared prefixes computed once' if plan.fast_path else 'plain padded rows'}",
            f"Memory: about {gib(self.peak_memory)} at the peak",
            f"Disk: about {gib(sum(self.disk.values()))} of {gib(self.free_disk)} free "
            f"({', '.join(f'{name} {gib(size)}' for name, size in self.disk.items() if size)})",
            f"Work: {self.steps:,} steps, {self.plain_tokens:,} tokens as plain rows, "
            f"{self.longest_row:,} in the longest row",
        ]
        lines += [
            f"  {layout}{' (chosen)' * (layout == self.layout)}: {cost.tokens:,} tokens to compute, "
            f"roughly {duration(cost.seconds)}"
            for layout, cost in self.layouts.items()
        ]
        return "\n".join(lines)

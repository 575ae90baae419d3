"""The least time in which this machine could do the job, if nothing cost anything but arithmetic and reading memory."""

from collections.abc import Sequence
from statistics import fmean

from secondthoughts.activations.settings import Frozen
from secondthoughts.experiments.bench.workload import Setup
from secondthoughts.interp.models.weights.benchmark import MatmulBenchmark


class Rates(Frozen):
    flops: float
    bandwidth: float

    @classmethod
    def measure(cls, gauge: MatmulBenchmark) -> "Rates":
        return cls(flops=gauge.flops(gauge.hardware.step_tokens), bandwidth=gauge.bandwidth())

    @classmethod
    def mean(cls, measured: Sequence["Rates"]) -> "Rates":
        return cls(flops=fmean(one.flops for one in measured), bandwidth=fmean(one.bandwidth for one in measured))


class Demand(Frozen):
    """What the job takes, with every token read once."""

    flop: float
    bytes_read: float

    @classmethod
    def of(cls, setup: Setup) -> "Demand":
        shape, jobs, shared = setup.checkpoint.shape, setup.jobs, len(setup.shared)
        head, size = shape.vocab * shape.d_model, setup.hardware.dtype.itemsize
        body = setup.checkpoint.parameters - setup.checkpoint.outer_parameters
        tokens, logits, seen, stored = shared, 0, shared**2 / 2, 0.0
        for job in jobs:
            prompt, cuts, suffix = len(job.prompt_ids), setup.cuts(job), len(job.suffix_ids)
            tokens += prompt - shared + job.cap + suffix * len(cuts)
            logits += job.cap + len(cuts)
            seen += ((prompt + job.cap) ** 2 - shared**2) / 2 + suffix * sum(prompt + cut for cut in cuts)
            stored += job.cap * (prompt - shared + job.cap / 2)
        steps = max(max(job.cap for job in jobs), sum(job.cap for job in jobs) / setup.batch_size)
        return cls(
            flop=2 * (body * tokens + head * logits) + 4 * shape.n_layers * shape.d_model * seen,
            bytes_read=size * (steps * (body + head) + stored * shape.kv_values),
        )

    def seconds(self, rates: Rates) -> float:
        return max(self.flop / rates.flops, self.bytes_read / rates.bandwidth)

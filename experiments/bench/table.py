"""A benchmark's results as a Markdown table."""

from statistics import median

from secondthoughts.experiments.bench.limit import Rates
from secondthoughts.experiments.bench.runner import CONTENDERS, Results


def table(results: Results) -> str:
    workload, ours = results.workload, results.of("ours")
    lengths, unit = ours[0].timing.lengths or [], median(entry.timing.seconds for entry in ours)
    measured = [rates for entry in results.entries for rates in entry.rates]
    lines = [
        f"{workload.model}: {len(lengths)} traces, {sum(lengths):,} thinking tokens, the longest {max(lengths)}; "
        f"a cut every {workload.cut_every}.",
        "",
        "| Contender | Seconds | Range | Runs | Against ours | Peak GB | GFLOP/s around it |",
        "| --- | ---: | ---: | ---: | ---: | ---: | ---: |",
    ]
    notes = []
    for name, contender in CONTENDERS.items():
        if not (entries := results.of(name)):
            continue
        generating = median(e.timing.generating or 0 for e in results.of("script")) if name == "hooked" else 0
        times, scaled = [entry.timing.seconds + generating for entry in entries], entries[0].timing.scaled
        speed = median(rates.flops for entry in entries for rates in entry.rates)
        lines.append(
            f"| {contender.about}{' (scaled)' * bool(scaled)} | {median(times):.1f} "
            f"| {min(times):.1f} to {max(times):.1f} | {len(times)} | {median(times) / unit:.2f} "
            f"| {max(e.timing.peak_bytes or 0 for e in entries) / 1e9:.2f} "
            f"| {speed / 1e9:.0f} |"
        )
        if scaled:
            notes.append(f"{contender.about}: {scaled}" + ", plus the generation of (a)" * (name == "hooked") + ".")
    rates = Rates(flops=median(r.flops for r in measured), bandwidth=median(r.bandwidth for r in measured))
    demand = ours[0].demand
    limits = [demand.seconds(one) for one in measured]
    lines += [
        f"| (d) the machine's limit | {demand.seconds(rates):.1f} | {min(limits):.1f} to {max(limits):.1f} "
        f"| {len(limits)} | {demand.seconds(rates) / unit:.2f} | | {rates.flops / 1e9:.0f} |",
        "",
        *notes,
        f"(d) is the longer of {demand.flop / 1e12:.1f} TFLOP at {rates.flops / 1e9:.0f} GFLOP/s and "
        f"{demand.bytes_read / 1e9:.0f} GB at {rates.bandwidth / 1e9:.0f} GB/s.",
    ]
    return "\n".join(lines)

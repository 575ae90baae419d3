"""A benchmark's results as a Markdown table."""

from statistics import median

from secondthoughts.experiments.bench.machine import Rates
from secondthoughts.experiments.bench.runner import CONTENDERS, Results, TimedRun


def table(results: Results) -> str:
    workload, ours = results.workload, results.entries_of("ours")
    lengths, demand = ours[0].timing.lengths or [], ours[0].demand
    our_rates = Rates.mean([rates for entry in ours for rates in entry.rates])

    def times(name: str, *, corrected: bool) -> list[float]:
        """Corrected times are what they would be, had the machine always run as it did during ours."""

        def speed(entry: TimedRun) -> float:
            return Rates.mean(entry.rates).flops / our_rates.flops if corrected else 1

        # A pass per cut needs traces to cut, and is spared making them again.
        makers = results.entries_of("script") if name == "hooked" else []
        generating = median([(entry.timing.generating or 0) * speed(entry) for entry in makers] or [0])
        return [entry.timing.seconds * speed(entry) + generating for entry in results.entries_of(name)]

    def ratio(name: str, *, corrected: bool) -> float:
        return median(times(name, corrected=corrected)) / median(times("ours", corrected=corrected))

    lines = [
        f"{workload.model}: {len(lengths)} traces, {sum(lengths):,} thinking tokens, the longest {max(lengths)}; "
        f"a cut every {workload.cut_every}.",
        "",
        "| Contender | Seconds | Range | Runs | Against ours | GFLOP/s meanwhile | At equal speed | Peak GB |",
        "| --- | ---: | ---: | ---: | ---: | ---: | ---: | ---: |",
    ]
    notes = []
    for name, contender in CONTENDERS.items():
        if not (entries := results.entries_of(name)):
            continue
        seconds, scaled = times(name, corrected=False), entries[0].timing.scaled
        flops = Rates.mean([rates for entry in entries for rates in entry.rates]).flops
        lines.append(
            f"| {contender.about}{' (scaled)' if scaled else ''} | {_spread(seconds)} "
            f"| {ratio(name, corrected=False):.2f} | {flops / 1e9:.0f} | {ratio(name, corrected=True):.2f} "
            f"| {max(entry.timing.peak_bytes or 0 for entry in entries) / 1e9:.2f} |"
        )
        if (tokens := sum(entries[0].timing.lengths or lengths)) != sum(lengths):
            notes.append(f"{contender.about}: its traces took other turns, and have {tokens:,} thinking tokens.")
        if scaled:
            added = ", plus the generation of (a)" if name == "hooked" else ""
            notes.append(f"{contender.about}: {scaled}{added}.")
    limits = [entry.demand.seconds(Rates.mean(entry.rates)) for entry in ours]
    share = median(limit / entry.timing.seconds for limit, entry in zip(limits, ours, strict=True))
    lines += [
        f"| (d) the machine's limit | {_spread(limits)} | {share:.2f} | {our_rates.flops / 1e9:.0f} | {share:.2f} | |",
        "",
        *notes,
        f"(d) is the longer of {demand.flop / 1e12:.1f} TFLOP at {our_rates.flops / 1e9:.0f} GFLOP/s and "
        f"{demand.bytes_read / 1e9:.0f} GB at {our_rates.bandwidth / 1e9:.0f} GB/s, the rates measured during ours.",
    ]
    return "\n".join(lines)


def _spread(seconds: list[float]) -> str:
    return f"{median(seconds):.1f} | {min(seconds):.1f} to {max(seconds):.1f} | {len(seconds)}"

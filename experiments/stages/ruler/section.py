"""What `ruler` found, in sentences."""

from collections.abc import Iterator

from secondthoughts.experiments.display.phrases import Numbers, count, decimal, percent


def ruler(result: Numbers) -> Iterator[str]:
    for row in result["cues"]:
        yield (
            f"With {row['cue']}, the forced answer is the same at {percent(row['same'])} of "
            f"{count(row['cuts'], 'cut')} in {count(result['traces'], 'trace')}, and the log-odds correlate at "
            f"{decimal(row['r'])}. The options hold a median of {row['median_option_mass']:.0%} of the probability."
        )
    yield f"The two orders agree with each other at {percent(result['orders'])} of those cuts."
    if rows := result["continuations"]:
        parts = ", ".join(f"{percent(row['same'])} of {row['count']} from {row['from']}" for row in rows[1:])
        yield (
            f"Of {count(rows[0]['count'], 'free continuation')}, {percent(rows[0]['same'])} end in the answer that was "
            f"forced where they set out: {parts} in the trace."
        )

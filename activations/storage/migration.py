"""What format 1 stored of a written answer, as today's code would have stored it. No file is changed."""

from dataclasses import replace

from secondthoughts.activations.storage.manifest import Manifest
from secondthoughts.activations.trace import Trace


def from_format_1(trace: Trace, manifest: Manifest) -> Trace:
    """Returns the trace with its answer read again from its text, who chose it, and whether it was cut off."""
    if trace.ending == "readout":
        return replace(trace, coded_by="readout")
    if trace.answer and not trace.answer_text:
        return replace(trace, coded_by="forced")
    if manifest.is_closed and trace.reason:
        return _unanswered_reply(trace, manifest)
    if trace.ending not in ("closed", "budget"):
        return trace
    # Format 1 did not note where the closer ends, so an answer that ended just short of the limit may be counted too.
    limit, closer = manifest.format_1_max_answer or 0, int(trace.dose.thinks)
    is_cut_off = not manifest.is_closed and len(trace.answer_ids) >= closer + limit
    answer = "" if trace.item.is_open else trace.item.parse(trace.answer_text)
    if is_cut_off and answer != trace.answer:
        answer = answer and trace.item.parse(trace.answer_text, complete=False)
    # Where no written answer commits, the stages count the forced one.
    counted_before, counted_now = (written or trace.forced_answer for written in (trace.answer, answer))
    return replace(
        trace,
        answer=answer,
        coded_by="rules" if answer else "",
        cut_off_at=limit if is_cut_off else None,
        revision=int(counted_now != counted_before),
    )


def _unanswered_reply(trace: Trace, manifest: Manifest) -> Trace:
    """Format 1 stored a refusal as finished thinking, and told a cut-off answer only by its `reason`."""
    if trace.reason == "The reply was cut off in its answer.":
        return replace(trace, cut_off_at=manifest.format_1_max_answer)
    is_empty = trace.reason == "The reply was empty." and not trace.reported_tokens
    if is_empty or trace.reason == "The provider refused.":
        return replace(trace, ending="unclosed", reported_tokens=trace.reported_tokens or None)
    return trace

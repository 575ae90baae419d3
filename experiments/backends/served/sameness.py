"""Whether a server has the model whose config and tokenizer are here. Only token ids pass between the two."""

from collections.abc import Sequence

from secondthoughts.activations import UserError
from secondthoughts.experiments.backends.served.connection import Refusal
from secondthoughts.experiments.backends.served.servers import Server
from secondthoughts.interp.generation.jobs import Job
from secondthoughts.interp.models.checkpoint import Checkpoint

SAMPLED_TOKENS = 500
SIZE_TOLERANCE = 0.1
"""A conversion may add or leave out small parts, such as a layer that drafts tokens."""


def check_server(server: Server, checkpoint: Checkpoint, jobs: Sequence[Job]) -> None:
    if difference := _other_size(server, checkpoint) or _other_tokens(server, checkpoint, jobs):
        raise UserError(f"{server.connection.name} does not have {checkpoint.name}: {difference}.")
    if (needed := max(job.most_tokens for job in jobs)) > server.context:
        raise UserError(
            f"{server.connection.name} has room for {server.context} tokens in a request, and a trace may need "
            f"{needed}. Start it with a longer context, or lower --max-thinking."
        )


def _other_size(server: Server, checkpoint: Checkpoint) -> str:
    if not (sizes := server.card.get("meta")):
        return ""
    shape, ours, theirs = checkpoint.shape, checkpoint.parameters, sizes["n_params"]
    if sizes["n_embd"] != shape.d_model:
        return f"its model is {sizes['n_embd']} wide, and not {shape.d_model}"
    untied = ours + 2 * shape.vocab * shape.d_model - checkpoint.outer_parameters
    if all(abs(theirs / count - 1) > SIZE_TOLERANCE for count in (ours, untied)):
        return f"its model has {theirs:,} parameters, and not {ours:,}"
    return ""


def _other_tokens(server: Server, checkpoint: Checkpoint, jobs: Sequence[Job]) -> str:
    """Tokens are decoded and not encoded, since llama.cpp splits some texts otherwise with the same vocabulary."""
    chat = checkpoint.chat
    used = {token for job in jobs for token in job.prompt_ids + job.suffix_ids}
    used |= {token for job in jobs for spellings in job.option_ids for ids in spellings for token in ids}
    size = chat.tokenizer.vocab_size
    sample = sorted(used | chat.stop_ids | set(range(0, size, max(size // SAMPLED_TOKENS, 1))))
    # Spaces and parts of characters are written in more than one way.
    ids = [token for token in sample if (text := chat.decode([token]).strip()).isascii() and text.isprintable()]

    def differ(tokens: Sequence[int]) -> bool:
        return "".join(server.decode(tokens).split()) != "".join(chat.decode(tokens).split())

    try:
        if not differ(ids):
            return ""
        while len(ids) > 1:
            half = ids[: len(ids) // 2]
            ids = half if differ(half) else ids[len(half) :]
        return f"its tokenizer reads token {ids[0]} as {server.decode(ids)!r}, and not as {chat.decode(ids)!r}"
    except Refusal as refusal:
        return f"its tokenizer cannot read this one's tokens ({str(refusal).rstrip('.')})"

"""Raw completions with token ids from vLLM and from llama.cpp, and the check that either has the right model."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any

from secondthoughts.activations import Sampling, UserError
from secondthoughts.experiments.backends.served.connection import Connection, RequestRejected
from secondthoughts.interp.generation.jobs import Job
from secondthoughts.interp.models.chat import Chat
from secondthoughts.interp.models.checkpoint import Checkpoint
from secondthoughts.interp.models.source import repository_of

SAMPLED_TOKENS = 500
SIZE_TOLERANCE = 0.1
"""A conversion may add or leave out small parts, such as a layer that drafts tokens."""


class Server(ABC):
    """A server that has the model loaded. Only token ids pass between it and the tokenizer here."""

    kind: str
    slots: float = math.inf
    """More requests at once than this would only take each other's cached prompts away."""

    def __init__(self, connection: Connection, card: dict[str, Any], chat: Chat) -> None:
        """`card` is the model's entry at /v1/models."""
        self.connection, self.card, self.chat = connection, card, chat
        self.context = card.get("max_model_len") or math.inf

    @abstractmethod
    def generate(self, ids: Sequence[int], most: int, sampling: Sampling, seed: int, stop: str | None) -> list[int]:
        """Returns the tokens that follow, up to and including the end of the turn or the last token of `stop`."""

    @abstractmethod
    def logprobs(self, ids: Sequence[int], wanted: Collection[int]) -> dict[int, float]:
        """Returns the next token's log-probabilities at temperature 1: all that are `wanted`, or the likeliest."""

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str: ...

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, AttributeError) as error:
            raise UserError(
                f"{self.connection.name} does not answer as {self.kind} is known to ({error!r}). It may be too old "
                "to give token ids and log-probabilities."
            ) from None


class Vllm(Server):
    kind = "vLLM"
    TOP = 20
    """The most that it gives unless it was started with more."""

    def _complete(self, ids: Sequence[int], **settings: Any) -> dict[str, Any]:
        # Whatever is not set here, it takes from the model's generation_config.json.
        plain = {"top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1, "presence_penalty": 0}
        body = {"model": self.card["id"], "prompt": list(ids), "add_special_tokens": False, "frequency_penalty": 0}
        return self.connection.ask("/v1/completions", body | plain | settings)["choices"][0]

    def generate(self, ids: Sequence[int], most: int, sampling: Sampling, seed: int, stop: str | None) -> list[int]:
        with self._reading():
            choice = self._complete(
                ids,
                max_tokens=most,
                seed=seed,
                stop=[stop] if stop else [],
                stop_token_ids=sorted(self.chat.stop_ids),
                skip_special_tokens=False,  # or a closer that is a special token is never seen
                return_token_ids=True,
                **sampling.model_dump(include={"temperature", "top_p", "top_k"}),
            )
            return list(choice["token_ids"])

    def logprobs(self, ids: Sequence[int], wanted: Collection[int]) -> dict[int, float]:
        # A release that does not know `logprob_token_ids` passes over it, and gives the likeliest.
        asked = {"logprobs": self.TOP, "logprob_token_ids": sorted(wanted), "return_tokens_as_token_ids": True}
        with self._reading():
            top = self._complete(ids, max_tokens=1, temperature=0, **asked)["logprobs"]["top_logprobs"][0]
            return {int(token.split("token_id:")[1]): logprob for token, logprob in top.items()}

    def decode(self, ids: Sequence[int]) -> str:
        with self._reading():
            return self.connection.ask("/detokenize", {"model": self.card["id"], "tokens": list(ids)})["prompt"]


class LlamaCpp(Server):
    kind = "llama.cpp"
    TOP = 512
    NO_PARSING = json.dumps({"parsers": [{"type": "epsilon"}], "rules": {}, "root": 0})

    def __init__(self, connection: Connection, card: dict[str, Any], chat: Chat) -> None:
        super().__init__(connection, card, chat)
        with self._reading():
            properties = connection.ask("/props")
            self.context, self.slots = properties["default_generation_settings"]["n_ctx"], properties["total_slots"]
        self._letter = chat.encode("a")[-1]

    def _complete(self, ids: Sequence[int], field: str, **settings: Any) -> Any:
        body = {"prompt": list(ids), "cache_prompt": True, "mirostat": 0, "response_fields": [field]} | settings
        try:
            return self.connection.ask("/completion", body)[field]
        except RequestRejected as refusal:
            if "Failed to parse input" not in str(refusal):
                raise
        # It parses even a raw completion as chat, and fails on bytes that are not UTF-8, as after a split character.
        # The field that prevents this is not documented, so it is sent only where it is needed.
        return self.connection.ask("/completion", body | {"chat_parser": self.NO_PARSING})[field]

    def generate(self, ids: Sequence[int], most: int, sampling: Sampling, seed: int, stop: str | None) -> list[int]:
        with self._reading():
            tokens = self._complete(
                ids,
                "tokens",
                n_predict=most,
                seed=seed,
                stop=[stop] if stop else [],
                # Any other special token is left out of the text in which `stop` is sought.
                preserved_tokens=[self.chat.decode([token]) for token in self.chat.encode(stop or "")],
                return_tokens=True,
                samplers=["temperature", "top_k", "top_p"],  # by default there are more, and temperature comes last
                dynatemp_range=0,
                **sampling.model_dump(include={"temperature", "top_p", "top_k"}),
            )
            return list(tokens)

    def logprobs(self, ids: Sequence[int], wanted: Collection[int]) -> dict[int, float]:
        # It gives none if the token that it draws is part of a character. The bias steers the draw, and not these.
        asked = {"n_probs": self.TOP, "post_sampling_probs": False, "logit_bias": [[self._letter, 1000]]}
        with self._reading():
            step = self._complete(ids, "completion_probabilities", n_predict=1, temperature=0, **asked)[0]
            return {entry["id"]: entry["logprob"] for entry in step["top_logprobs"]}

    def decode(self, ids: Sequence[int]) -> str:
        with self._reading():
            return self.connection.ask("/detokenize", {"tokens": list(ids)})["content"]


def find_server(connection: Connection, checkpoint: Checkpoint) -> Server:
    """Returns the server behind the connection, by what it says of itself."""
    listed = connection.ask("/v1/models")
    cards = listed.get("data") or [] if isinstance(listed, dict) else []
    owners = {card.get("owned_by") for card in cards}
    if owners == {"llamacpp"}:
        if len(cards) > 1 or not cards[0].get("meta"):
            raise UserError(f"{connection.name} routes between models. Start llama-server with --model, for one.")
        return LlamaCpp(connection, cards[0], checkpoint.chat)
    if owners != {"vllm"}:
        raise UserError(
            f"{connection.name} is neither vLLM nor llama.cpp. For a chat API, use --model api:openai/NAME."
        )
    # vLLM tells nothing of a model but its names: the one that it is served under, and where it was loaded from.
    name = PurePath(repository_of(checkpoint.info.name)).name
    for field in ("id", "root"):
        for card in cards:
            if PurePath(card.get(field) or "").name.lower() == name.lower():
                return Vllm(connection, card, checkpoint.chat)
    raise UserError(
        f"{connection.name} has {', '.join(card['id'] for card in cards)}, and not {checkpoint.name}. "
        f"If they are the same weights, start it with --served-model-name {name}."
    )


def check_server(server: Server, checkpoint: Checkpoint, jobs: Sequence[Job]) -> None:
    """Refuses a server whose model has other sizes or tokens than the checkpoint, or no room for the jobs."""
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
    except RequestRejected as refusal:
        return f"its tokenizer cannot read this one's tokens ({str(refusal).rstrip('.')})"

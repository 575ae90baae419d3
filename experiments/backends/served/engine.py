"""Serves a `TraceGenerator`'s script from a server, in the place of the engines that have the weights."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache

import numpy as np
from jaxtyping import Float

from secondthoughts.activations import Sampling, UserError
from secondthoughts.experiments.backends.served.servers import Server
from secondthoughts.interp.engine import Branch, Read, Reply, Script
from secondthoughts.interp.engine.sampling import GREEDY
from secondthoughts.interp.generation.jobs import Job
from secondthoughts.interp.models.options import forcing_tokens

MOST_AHEAD = 512
"""Tokens in one request, so that a slow server still answers within minutes."""
GREEDY_AHEAD = 8
"""Most short answers take fewer tokens."""
MOST_UNSEEN = 1e-3
"""The share of an option's probability that may lie in spellings which the server did not list."""
ROUNDING = 1e-7
"""A spelling whose start has less than this share is not worth a request."""
IMPOSSIBLE = -9999
"""JSON has no infinity, so servers write this or less."""


class ServedStream:
    """A script asks for one token at a time. The server is asked for many, which are then handed out."""

    def __init__(self, server: Server, job: Job, sampling: Sampling, on_step: Callable[[int], None]) -> None:
        self.server, self.job, self.sampling, self.on_step = server, job, sampling, on_step
        self._tokens: list[int] = []
        self._ahead: deque[int] = deque()
        self._answer_start = None if job.doses[0].thinks else len(job.prompt_ids)

    def serve(self, script: Script, foreseen: Sequence[int] = ()) -> None:
        """Runs the script. `foreseen` is thinking that was drawn before, with its end, and has to come out the same."""
        with suppress(StopIteration):
            request = next(script)
            self._ahead.extend(foreseen[len(request.tokens) - len(self.job.prompt_ids) :])
            while True:
                request = script.send(self._reply(request))

    def _reply(self, request: Read) -> Reply:
        if request.after is not None:
            del self._tokens[request.after :]
            self._ahead.clear()
        self._tokens += request.tokens
        if request.after is not None or (request.unedited and self._answer_start is None):
            self._answer_start = len(self._tokens)
        reply = Reply(option_logprobs=[self._force(position, request.branch) for position in request.branches])
        if request.draw is not None:
            if not self._ahead:
                self._ahead.extend(self._generate(request.draw))
            reply.token = self._ahead.popleft()
        return reply

    def _generate(self, draw: float) -> list[int]:
        job, sampling, seed, stop = self.job, self.sampling, int(draw * 2**31), None
        if draw == GREEDY:
            sampling, seed = sampling.model_copy(update={"temperature": 0.0}), 0
            end = min(len(self._tokens) + GREEDY_AHEAD, job.most_tokens)
        elif self._answer_start is None:
            # One more than the limit tells a trace that was cut from one that ends just there.
            end, stop = len(job.prompt_ids) + job.most_thinking + 1, self.server.chat.under(job.under).protocol.closer
        else:
            end = min(self._answer_start + self.sampling.max_answer, job.most_tokens)
        most = min(max(end - len(self._tokens), 1), MOST_AHEAD)
        if not (tokens := self.server.generate(self._tokens, most, sampling, seed, stop)):
            raise UserError(f"{self.server.connection.name} gave no token for item {job.item.id!r}.")
        self.on_step(len(tokens))
        return tokens

    def _force(self, position: int, branch: Branch | None) -> Float[np.ndarray, " option"]:
        asked = branch or self.job
        self.on_step(forcing_tokens(asked.suffix_ids, asked.option_ids))
        return forced_answer(self.server, [*self._tokens[:position], *asked.suffix_ids], asked.option_ids)


def forced_answer(
    server: Server, context: list[int], option_ids: Sequence[Sequence[Sequence[int]]]
) -> Float[np.ndarray, " option"]:
    """Returns each option's log-probability after the context, summed over its spellings.

    It takes a request for each token that is not the last of its spelling. A token that is not listed is no likelier
    than the last that is, and all such together have what the list leaves over at most. An option is NaN unless that
    shows its unlisted spellings to be negligible.
    """
    every = [tuple(ids) for spellings in option_ids for ids in spellings]

    @cache
    def after(start: tuple[int, ...]) -> tuple[dict[int, float], float, float]:
        wanted = {ids[len(start)] for ids in every if len(ids) > len(start) and ids[: len(start)] == start}
        top = server.logprobs([*context, *start], wanted)
        listed = np.logaddexp.reduce(list(top.values()))
        if not -np.inf < listed < 0.01:
            raise UserError(f"{server.connection.name} gives no log-probabilities. For vLLM, see --logprobs-mode.")
        # The sum is rounded, so a smaller remainder than this cannot be trusted.
        left_over = np.log(max(-np.expm1(listed), 1e-4))
        return {token: logprob for token, logprob in top.items() if logprob > IMPOSSIBLE}, min(top.values()), left_over

    def option(spellings: Sequence[Sequence[int]]) -> float:
        seen, unlisted = -np.inf, dict[tuple[tuple[int, ...], float], set[int]]()
        for ids in sorted(spellings, key=len):
            logprob = 0.0
            for depth, token in enumerate(ids):
                if logprob < seen + np.log(ROUNDING):
                    break
                if token not in (top := after(start := tuple(ids[:depth]))[0]):
                    unlisted.setdefault((start, logprob), set()).add(token)
                    break
                logprob += top[token]
            else:
                seen = np.logaddexp(seen, logprob)
        unseen = -np.inf
        for (start, logprob), tokens in unlisted.items():
            _, least, left_over = after(start)
            unseen = np.logaddexp(unseen, logprob + min(least + np.log(len(tokens)), left_over))
        return seen if seen > -np.inf and unseen - seen <= np.log(MOST_UNSEEN) else np.nan

    return np.array([option(spellings) for spellings in option_ids], np.float32)

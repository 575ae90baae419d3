"""A Hugging Face model behind the requests and replies of vLLM 0.35's completion endpoint."""

import threading
from dataclasses import dataclass
from typing import Any

import torch

from support.mock import Failure

FIELDS = {
    *("model", "prompt", "max_tokens", "seed", "stop", "logprobs", "temperature", "top_p"),
    *("frequency_penalty", "presence_penalty", "top_k", "min_p", "repetition_penalty", "stop_token_ids"),
    *("skip_special_tokens", "logprob_token_ids", "add_special_tokens"),
    *("return_tokens_as_token_ids", "return_token_ids"),
}
"""Of its `CompletionRequest`. vLLM passes over a field that it does not know, where this refuses it."""
_ONE_AT_A_TIME = threading.Lock()


@dataclass
class Vllm:
    model: Any
    tokenizer: Any
    root: str
    context: int = 1024
    knows_token_ids: bool = True
    """Earlier releases have no `logprob_token_ids`."""
    raw_logits: bool = False

    def __call__(self, request):
        path, body = request.path.partition("?")[0], request.body
        if path == "/v1/models":
            card = {"id": "served", "owned_by": "vllm", "root": self.root, "max_model_len": self.context}
            return {"object": "list", "data": [card]}
        if body["model"] != "served":
            return Failure(404, "The model does not exist.")
        with _ONE_AT_A_TIME:
            if path == "/detokenize":
                return {"prompt": self.tokenizer.decode(body["tokens"])}
            fits = len(body["prompt"]) + body["max_tokens"] <= self.context and body.get("logprobs", 0) <= 20
            if path != "/v1/completions" or body.keys() - FIELDS or not fits:
                return Failure(400, "Bad request.")
            return {"object": "text_completion", "choices": [{"index": 0, "text": ""} | self._complete(body)]}

    @torch.inference_mode()
    def _complete(self, body):
        tokens, tops, cache = [], [], None
        generator = torch.Generator().manual_seed(body.get("seed", 0))
        while len(tokens) < body["max_tokens"] and not self._has_ended(tokens, body):
            output = self.model(torch.tensor([tokens[-1:] or body["prompt"]]), past_key_values=cache, logits_to_keep=1)
            logits, cache = output.logits[0, -1], output.past_key_values
            weights = (logits / max(body["temperature"], 1e-6)).softmax(-1)
            tokens.append(int(torch.multinomial(weights, 1, generator=generator)))
            if "logprobs" in body:
                values = logits if self.raw_logits else logits.log_softmax(-1)
                asked = self.knows_token_ids and body.get("logprob_token_ids")
                ids = [tokens[-1], *(asked or logits.topk(body["logprobs"]).indices.tolist())]
                name = "token_id:{}".format if body.get("return_tokens_as_token_ids") else self.tokenizer.decode
                tops.append({name(id_): max(float(values[id_]), -9999.0) for id_ in ids})
        return {
            "token_ids": tokens if body.get("return_token_ids") else None,
            "logprobs": {"top_logprobs": tops} if tops else None,
        }

    def _has_ended(self, tokens, body):
        text = self.tokenizer.decode(tokens, skip_special_tokens=body.get("skip_special_tokens", True))
        stops = {self.tokenizer.eos_token_id, *body.get("stop_token_ids", ())}
        return bool(stops.intersection(tokens)) or any(stop in text for stop in body.get("stop", ()))

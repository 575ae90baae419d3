"""Replies in each provider's format. A reply reads 10 tokens, and writes 2 beside its thinking."""


def openai(text="Yes", thinking=None, finish="stop", **message):
    """DeepSeek's too."""
    written = 2 + (thinking or 0)
    details = {} if thinking is None else {"completion_tokens_details": {"reasoning_tokens": thinking}}
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": text, **message}}
    usage = {"prompt_tokens": 10, "completion_tokens": written, "total_tokens": 10 + written} | details
    return {"id": "c", "object": "chat.completion", "created": 1, "model": "m-1", "choices": [choice], "usage": usage}


def anthropic(text="Yes", thinking=None, finish="end_turn", summary=None):
    blocks = [{"type": "thinking", "thinking": summary, "signature": "s"}] if summary else []
    blocks += [{"type": "text", "text": text}] if text else []
    details = {} if thinking is None else {"output_tokens_details": {"thinking_tokens": thinking}}
    usage = {"input_tokens": 10, "output_tokens": 2 + (thinking or 0)} | details
    message = {"id": "m", "type": "message", "role": "assistant", "model": "m-1"}
    return message | {"content": blocks, "stop_reason": finish, "usage": usage}


def gemini(text="Yes", thinking=None, finish="STOP"):
    content = {"role": "model"} | ({"parts": [{"text": text}]} if text else {})
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 2, "totalTokenCount": 12 + (thinking or 0)}
    usage |= {} if thinking is None else {"thoughtsTokenCount": thinking}
    return {"candidates": [{"content": content, "finishReason": finish}], "usageMetadata": usage, "modelVersion": "m-1"}


def reply_to(request, **how):
    path = request.path
    return (gemini if "generateContent" in path else anthropic if path.endswith("/messages") else openai)(**how)

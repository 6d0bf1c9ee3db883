"""Steps into the attention of any of timm's transformers, in this thread alone."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

QUERIES = 2048  # whose weights are held at once


class Attention(TorchFunctionMode):
    """Keeps the class token's logits (B, heads, N), which fused attention hides, and takes a CPU's faster path."""

    def __init__(self, keeps: bool) -> None:
        super().__init__()
        self.keeps, self.logits = keeps, list[Tensor]()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is not F.scaled_dot_product_attention:
            return function(*args, **(kwargs or {}))
        (query, keys, values), mask = args, kwargs.get("attn_mask")
        if self.keeps:
            logits = (query[:, :, :1].float() * keys).sum(3) * query.shape[3] ** -0.5
            self.logits.append(logits if mask is None else logits.masked_fill(~mask[:, 0], -torch.inf))
        if values.is_cpu and values.dtype == torch.bfloat16 and not values.requires_grad:
            return _head_by_head(query * query.shape[3] ** -0.5, keys, values, mask)
        return function(*args, **kwargs)


def _head_by_head(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    """Without AMX, torch's fused kernel gains nothing from bfloat16, and plain products take 60% of its time."""
    result = torch.empty_like(values)
    for photo in range(len(values)):
        own = (
            (keys[photo], values[photo])
            if mask is None
            else (each[photo][:, mask[photo, 0, 0]] for each in (keys, values))
        )
        for out, queries, key, value in zip(result[photo], query[photo], *own, strict=True):
            out.copy_(torch.cat([(some @ key.T).softmax(1) @ value for some in queries.split(QUERIES)]))
    return result

"""An attention problem as its peers and its operands see it."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import torch
from native import Problem

BLOCK = 128
# Small enough to change the result.
SOFTCAP = 5.0

# Both take indices that broadcast: the batch, the query head, the query and the key.
MaskMod = Callable[..., torch.Tensor]
# It takes the score first.
ScoreMod = Callable[..., torch.Tensor]


@dataclasses.dataclass
class Attention:
    fields: dict[str, Any]

    @classmethod
    def of(cls, problem: Problem) -> "Attention":
        return cls(problem.fields["attention"])

    def size(self, name: str) -> int:
        return int(self.fields.get(name, 0))

    def has(self, *names: str) -> bool:
        return any(name in self.fields for name in names)

    @property
    def backward(self) -> bool:
        return self.has("pass")

    @property
    def top_left(self) -> bool:
        return self.fields.get("causal") == "TOP_LEFT"

    @property
    def scale(self) -> float:
        return 1 / math.sqrt(self.size("head_dim"))

    @property
    def page_size(self) -> int:
        return int(self.fields.get("paging", {}).get("page_size", 0))

    def forward_fields(self) -> dict[str, Any]:
        """The problem that makes a backward pass's "o" and "lse"."""
        fields = {name: value for name, value in self.fields.items() if name != "pass"}
        return {"attention": fields | {"log_sum_exp": True}}

    def _position(self, t: dict[str, torch.Tensor]) -> Callable[..., torch.Tensor]:
        """A query's place among the keys, from its batch entry and its index."""
        if self.has("packed"):
            starts, key_starts = t["query_offsets"], t["key_offsets"]
            shifts = (key_starts - starts)[:-1] if self.top_left else (key_starts - starts)[1:]
            shift_of = shifts.repeat_interleave(starts.diff())
            return lambda b, q: q + shift_of[q]
        queries, lengths = self.size("seq_q"), t.get("key_lengths")
        if lengths is not None and not self.top_left:
            return lambda b, q: q + lengths[b] - queries
        shift = 0 if self.top_left else self.size("seq_kv") - queries
        return lambda b, q: q + shift if shift else q

    def masks(self, t: dict[str, torch.Tensor]) -> list[MaskMod]:
        """A key is seen if all of these keep it. Packed sequences count as one."""
        position, window, document = self._position(t), self.size("window"), self.size("document")
        masks: list[MaskMod] = []
        if self.has("causal"):
            masks.append(lambda b, h, q, k: k <= position(b, q))
        if window:
            masks.append(lambda b, h, q, k: k > position(b, q) - window)
        if document:
            masks.append(lambda b, h, q, k: q // document == k // document)
        if "key_lengths" in t:
            lengths = t["key_lengths"]
            masks.append(lambda b, h, q, k: k < lengths[b])
        if self.has("packed"):
            of_query = torch.repeat_interleave(t["query_offsets"].diff())
            of_key = torch.repeat_interleave(t["key_offsets"].diff())
            masks.append(lambda b, h, q, k: of_query[q] == of_key[k])
        if self.has("block_mask"):
            masks.append(self._block_mask(t))
        return masks

    def _block_mask(self, t: dict[str, torch.Tensor]) -> MaskMod:
        mask, batch, heads = self.fields["block_mask"], self.size("batch"), self.size("heads_q")
        stored = (batch if "per_batch" in mask else 1, heads if "per_head" in mask else 1)
        entries = t["block_mask"].view(*stored, math.ceil(self.size("seq_q") / BLOCK), -1)
        entries = entries.expand(batch, heads, -1, -1)
        none = entries.new_zeros(1, BLOCK, BLOCK // 32)
        partial = t.get("partial_masks", none).view(-1, BLOCK, BLOCK // 32)
        words = torch.cat([none, ~none, partial])

        def keeps(b: Any, h: Any, q: Any, k: Any) -> torch.Tensor:
            word = words[entries[b, h, q // BLOCK, k // BLOCK], q % BLOCK, k % BLOCK // 32]
            return (word >> k % 32) & 1 != 0

        return keeps

    def score_mod(self, t: dict[str, torch.Tensor]) -> ScoreMod | None:
        if not self.has("softcap", "bias", "alibi"):
            return None
        capped, bias, slopes = self.has("softcap"), t.get("bias"), t.get("alibi_slopes")
        position = self._position(t)

        def change(score: Any, b: Any, h: Any, q: Any, k: Any) -> torch.Tensor:
            if capped:
                score = SOFTCAP * torch.tanh(score / SOFTCAP)
            if bias is not None:
                score = score + bias[b, h, q, k]
            if slopes is not None:
                score = score - slopes[h] * (position(b, q) - k).abs()
            return score

        return change

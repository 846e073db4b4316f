"""Generating token ids, written once for every decoder: greedy, sampled, and by beam search."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from vmt.base.card import Generation
from vmt.base.errors import NOT_NUMBERS, require
from vmt.base.transfers import upload
from vmt.data.batches import derive_seed
from vmt.infer.replaying import Replayed, has_graphs
from vmt.models.text import Writer
from vmt.ops.selection import best_of

Ids = Sequence[int]
Extras = Mapping[str, Tensor] | None
"""Further inputs for the model's `prefill`, with a row for each prompt."""
_TOKENS_WORTH_A_GRAPH = 24


@dataclass(frozen=True)
class Sampling:
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0
    seed: int = 0
    numbers: Sequence[int] = ()
    """Each prompt's number in the whole job. It seeds that prompt's draws, so batch mates do not change them."""

    def __post_init__(self) -> None:
        require(0 < self.temperature < math.inf, f"temperature must be positive, not {self.temperature}")
        require(self.top_k is None or self.top_k > 0, f"top_k must be positive, not {self.top_k}")
        require(0 < self.top_p <= 1, f"top_p must be above 0 and at most 1, not {self.top_p}")
        require(self.seed >= 0, f"seed must be zero or more, not {self.seed}")

    def draw(self, logits: Tensor, chance: Tensor) -> Tensor:
        """A token for each row of (batch, vocabulary), from a uniform `chance` (batch, 1)."""
        order = None
        if self.top_k or self.top_p < 1:
            logits, order = logits.topk(min(self.top_k or logits.shape[1], logits.shape[1]))
        shares = (logits / self.temperature).softmax(1)
        if self.top_p < 1:
            shares = shares * (shares.cumsum(1) - shares < self.top_p)
        totals = shares.cumsum(1)
        picked = torch.searchsorted(totals, (1 - chance) * totals[:, -1:])
        return (picked if order is None else order.gather(1, picked))[:, 0]


class _Decoding:
    """The rows that are being written, and the model's state."""

    def __init__(self, model: Writer, prompts: Sequence[Ids], rules: Generation, copies: int, extras: Extras) -> None:
        assert rules.max_tokens
        self.model, self.rules, self.limit = model, rules, rules.max_tokens
        longest = max(map(len, prompts))
        pads = [longest - len(each) for each in prompts]
        inputs = {"ids": torch.tensor([[model.config.pad_id] * (longest - len(each)) + list(each) for each in prompts])}
        if any(pads):
            inputs["padding_mask"] = torch.arange(longest) >= torch.tensor(pads)[:, None]
        inputs = {name: each.to(model.device) for name, each in {**inputs, **(extras or {})}.items()}
        static = has_graphs(model.device) and self.limit >= _TOKENS_WORTH_A_GRAPH
        self.state = model.prefill(inputs, self.limit - 1, copies, static)  # the last token is never read
        self._step = self._new_step()
        self.ids, self.start = self.state.start, self.state.start.shape[1]
        if self.state.ctx.padding_mask is not None:  # padding is no part of the text
            self.ids = self.ids.masked_fill(~self.state.ctx.padding_mask[:, : self.start], -1)
        self.ends = torch.tensor(rules.end_ids, dtype=torch.long, device=model.device)

    @property
    def written(self) -> int:
        return self.ids.shape[1] - self.start

    def logits(self) -> Tensor:
        """(rows, vocabulary) for the next token."""
        hidden = self._step(self.ids[:, -1]) if self.written else self.state.hidden
        logits = self.model.tokens.logits(hidden).float()
        require((logits.amax() + hidden.sum()).isfinite(), NOT_NUMBERS)  # int8 would hide a NaN
        return logits

    def _new_step(self) -> Callable[[Tensor], Tensor]:
        """From each row's last token to its hidden state, for as long as the batch keeps its size."""
        model, state = self.model, self.state

        def step(tokens: Tensor) -> Tensor:
            model.step(state, tokens)
            return state.hidden

        return Replayed(step) if state.cache.static else step

    def constrain(self, scores: Tensor) -> Tensor:
        """Apply what the checkpoint asks for."""
        rules, ids = self.rules, self.ids
        if rules.repetition_penalty != 1:
            penalized = torch.where(scores < 0, scores * rules.repetition_penalty, scores / rules.repetition_penalty)
            scores = torch.where(_marked(ids, scores), penalized, scores)
        if 0 < rules.no_repeat <= ids.shape[1]:
            runs = ids.unfold(1, rules.no_repeat, 1)
            again = (runs[..., :-1] == runs[:, -1:, 1:]).all(-1)
            scores = scores.masked_fill(_marked(runs[..., -1].masked_fill(~again, -1), scores), -math.inf)
        if self.written < rules.min_tokens:
            scores = scores.index_fill(1, self.ends, -math.inf)
        for forced, step in ((rules.forced_first_id, 0), (rules.forced_last_id, self.limit - 1)):
            if forced is not None and self.written == step:
                scores = torch.full_like(scores, -math.inf)
                scores[:, forced].zero_()
        return scores

    def append(self, tokens: Tensor) -> None:
        self.ids = torch.cat((self.ids, tokens[:, None]), 1)

    def select(self, rows: Tensor) -> None:
        if len(rows) < len(self.ids):
            self._step = self._new_step()
        self.ids = self.ids[rows]
        self.state.select(rows)


def _marked(ids: Tensor, like: Tensor) -> Tensor:
    """(rows, vocabulary): true at each row's `ids`, where -1 is none."""
    return like.new_zeros(len(like), like.shape[1] + 1, dtype=torch.bool).scatter_(1, ids + 1, True)[:, 1:]


def _worth_shrinking(active: int, rows: int) -> bool:
    return active <= 0.75 * rows  # it copies the whole cache


@torch.inference_mode()
def steps(
    model: Writer, prompts: Sequence[Ids], rules: Generation, sampling: Sampling | None = None, extras: Extras = None
) -> Iterator[list[tuple[int, int]]]:
    """Greedy or sampled decoding: for each step, (prompt's index, token) of those still going."""
    decoding = _Decoding(model, prompts, rules, 1, extras)
    rows, going = list(range(len(prompts))), set(range(len(prompts)))
    seeds = [derive_seed(sampling.seed, number) for number in sampling.numbers or rows] if sampling else []
    draws = [torch.Generator().manual_seed(seed) for seed in seeds]
    while going and decoding.written < decoding.limit:
        scores = decoding.constrain(decoding.logits())
        if sampling:
            chance = torch.stack([torch.rand(1, generator=draws[row]) for row in rows])
            tokens = sampling.draw(scores, upload(chance, scores.device))
        else:
            tokens = best_of(scores, 1)[1][:, 0]
        decoding.append(tokens)
        new = [(row, token) for row, token in zip(rows, tokens.tolist(), strict=True) if row in going]
        yield new
        going -= {row for row, token in new if token in rules.end_ids}
        if going and _worth_shrinking(len(going), len(rows)):
            decoding.select(tokens.new_tensor([at for at, row in enumerate(rows) if row in going]))
            rows = sorted(going)


@torch.inference_mode()
def beam_search(model: Writer, prompts: Sequence[Ids], rules: Generation, extras: Extras = None) -> list[list[int]]:
    """For each prompt, the text whose log-probability over `length ** length_penalty` is the highest found."""
    beams = rules.beams
    decoding = _Decoding(model, prompts, rules, beams, extras)
    totals = torch.full((len(prompts), beams), -1e9)
    totals[:, 0] = 0  # the beams start alike, so only one may branch
    finished: list[list[tuple[float, list[int]]]] = [[] for _ in prompts]
    rows, going = list(range(len(prompts))), set(range(len(prompts)))
    while going:
        scores = decoding.constrain(decoding.logits().log_softmax(1))
        size = scores.shape[1]
        # Enough that `beams` are left even if every beam could end.
        count = min(beams * max(2, 1 + len(rules.end_ids)), beams * size)
        candidates = (scores + upload(totals, scores.device).view(-1, 1)).view(len(rows), -1)
        best, flat = (each.cpu() for each in best_of(candidates, count))  # the bookkeeping is the host's
        tokens, parents = (flat % size, flat // size + beams * torch.arange(len(rows))[:, None])
        length = decoding.written + 1
        ending = torch.isin(tokens, tokens.new_tensor(rules.end_ids)) | (length == decoding.limit)
        for at, rank in ending[:, :beams].nonzero().tolist():
            if rows[at] in going and best[at, rank] > -1e8:
                ids = [*decoding.ids[int(parents[at, rank]), decoding.start :].tolist(), int(tokens[at, rank])]
                found = [*finished[rows[at]], (float(best[at, rank]) / length**rules.length_penalty, ids)]
                finished[rows[at]] = sorted(found, reverse=True)[:beams]
        totals, ranks = best.masked_fill(ending, -math.inf).topk(beams)
        hoped = decoding.limit if rules.early_stopping == "never" and rules.length_penalty > 0 else length
        for row, hope in zip(rows, (totals[:, 0] / hoped**rules.length_penalty).tolist(), strict=True):
            full = len(finished[row]) == beams
            if length == decoding.limit or (full and (rules.early_stopping is True or hope <= finished[row][-1][0])):
                going.discard(row)
        tokens, parents = tokens.gather(1, ranks), parents.gather(1, ranks)
        if going and _worth_shrinking(len(going), len(rows)):
            kept = flat.new_tensor([at for at, row in enumerate(rows) if row in going])
            rows, totals, tokens, parents = sorted(going), totals[kept], tokens[kept], parents[kept]
        decoding.select(upload(parents.flatten(), scores.device))
        decoding.append(upload(tokens.flatten(), scores.device))
    return [each[0][1] if each else [] for each in finished]


def generate(
    model: Writer, prompts: Sequence[Ids], rules: Generation, sampling: Sampling | None = None, extras: Extras = None
) -> list[list[int]]:
    """The new tokens for each prompt, with the end token if one was reached."""
    if rules.beams > 1 and not sampling:
        return beam_search(model, prompts, rules, extras)
    written: list[list[int]] = [[] for _ in prompts]
    for step in steps(model, prompts, rules, sampling, extras):
        for row, token in step:
            written[row].append(token)
    return written

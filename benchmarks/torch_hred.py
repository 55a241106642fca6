"""A peer: an HRED from PyTorch's `nn.GRU`, on packed (context, reply) pairs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence

START = 2


class PackedHRED(nn.Module):
    def __init__(self, size: int, units: int, layers: int, embedding_dim: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.words, self.drop = nn.Embedding(size, embedding_dim), nn.Dropout(dropout)
        self.over_words, self.over_turns = nn.GRU(embedding_dim, units, layers), nn.GRU(units, units, layers)
        self.decoder = nn.GRU(embedding_dim + units, units, layers)
        self.features, self.logits = nn.Linear(units, embedding_dim), nn.Linear(embedding_dim, size)
        nn.init.normal_(self.words.weight, std=embedding_dim**-0.5)
        self.logits.weight = self.words.weight

    def encode(self, contexts: list[list[list[int]]]) -> torch.Tensor:
        """A turn that stands in several contexts is encoded once."""
        distinct: dict[tuple[int, ...], int] = {}
        which = [distinct.setdefault(tuple(turn), len(distinct)) for c in contexts for turn in c or [[START]]]
        turns = pack_sequence([torch.tensor(turn) for turn in distinct], False)
        _, last = self.over_words(turns._replace(data=self.drop(self.words(turns.data))))
        windows = last[-1][which].split([len(c) or 1 for c in contexts])
        return self.over_turns(pack_sequence(windows, False))[1][-1]

    def forward(self, contexts: list[list[list[int]]], replies: list[list[int]]) -> torch.Tensor:
        rows = [torch.tensor([[START, *r[:-1]], r, [i] * len(r)]).T for i, r in enumerate(replies)]
        packed = pack_sequence(rows, False)
        before, wanted, row = packed.data.T
        inputs = torch.cat([self.drop(self.words(before)), self.encode(contexts)[row]], 1)
        states = self.decoder(packed._replace(data=inputs))[0].data
        return nn.functional.cross_entropy(self.logits(self.drop(self.features(states))), wanted)

    @torch.inference_mode()
    def greedy(self, contexts: list[list[list[int]]], lengths: list[int]) -> list[list[int]]:
        """Writes until the longest reply has ended."""
        vector, state = self.encode(contexts), None
        words = [torch.full([len(contexts)], START)]
        for _ in range(max(lengths)):
            output, state = self.decoder(torch.cat([self.words(words[-1]), vector], 1)[None], state)
            words.append(self.logits(self.features(output[0])).log_softmax(1).argmax(1))
        return [row[:length] for row, length in zip(torch.stack(words[1:], 1).tolist(), lengths, strict=True)]


def trainer(data: dict[str, Any], **sizes: Any) -> Callable[[int], int]:
    """A function that trains on the batch of that number, and says how many reply tokens it held."""
    model = PackedHRED(**sizes)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def train(step: int) -> int:
        optimizer.zero_grad()
        model(*map(list, zip(*data["steps"][step]["pairs"], strict=True))).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        optimizer.step()
        return data["steps"][step]["tokens"]

    return train

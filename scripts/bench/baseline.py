"""DRUM as its paper states it, in plain PyTorch: stock BiLSTMs, one sparse product an operator, dense states."""

import statistics
import time
from pathlib import Path

import torch
from torch import Tensor, nn

import nsrules

RANK, BATCH, HIDDEN = 3, 128, 128


class Baseline(nn.Module):
    def __init__(self, graph: nsrules.Graph, length: int, device: str) -> None:
        super().__init__()
        self.length, self.count = length, len(graph.entities)
        self.matrices = []
        for operator in range(graph.stay):
            chosen = graph.operators == operator
            cells = torch.stack([torch.tensor(graph.targets[chosen]), torch.tensor(graph.sources[chosen])])
            matrix = torch.sparse_coo_tensor(
                cells, torch.ones(cells.shape[1]), (self.count,) * 2, check_invariants=True
            )
            self.matrices.append(matrix.coalesce().to(device))
        self.embedding = nn.Embedding(graph.stay, HIDDEN)
        self.lstms = nn.ModuleList(nn.LSTM(HIDDEN, HIDDEN, bidirectional=True) for _ in range(RANK))
        self.output = nn.Linear(2 * HIDDEN, graph.operator_count)

    def forward(self, sources: Tensor, relations: Tensor, answers: Tensor) -> Tensor:
        tokens = self.embedding(relations).expand(self.length, -1, -1)
        scores = tokens.new_zeros(self.count, len(sources))
        for lstm in self.lstms:
            state = nn.functional.one_hot(sources, self.count).T.float().contiguous()  # [N, B]
            for attention in self.output(lstm(tokens)[0]).softmax(-1):
                moved = state * attention[:, -1]
                for k, matrix in enumerate(self.matrices):
                    moved = moved + torch.sparse.mm(matrix, state) * attention[:, k]
                state = moved / moved.sum(0).clamp_min(1e-20)
            scores = scores + state
        return -scores.gather(0, answers[None]).clamp_min(1e-20).log().mean()


def baseline_speed(data: Path, length: int, device: str = "cpu") -> float:
    """Training queries a second."""
    graph = nsrules.load_data(data).train_graph
    queries, model = nsrules.Queries.from_facts(graph, graph.facts), Baseline(graph, length, device).to(device)
    optimizer, seconds = torch.optim.Adam(model.parameters(), 0.001), []
    while len(seconds) < 3 or sum(seconds) < 5:
        began, batch = time.monotonic(), queries[torch.randint(len(queries), (BATCH,)).numpy()]
        optimizer.zero_grad()
        loss = model(*(torch.tensor(ids, device=device) for ids in (batch.sources, batch.relations, batch.answers)))
        loss.backward()
        optimizer.step()
        loss.item()  # waits for a GPU
        seconds.append(time.monotonic() - began)
    return BATCH / statistics.mean(seconds[1:])  # the first step warms up

"""DRUM as in its paper, in plain PyTorch: standard BiLSTMs, one sparse product per operator, and dense states."""

import time
from pathlib import Path

import torch
from torch import Tensor, nn

import nsrules

RANK = 3
BATCH = 128
HIDDEN = 128
_MIN_STEPS = 10
_MIN_SECONDS = 5


class Baseline(nn.Module):
    def __init__(self, graph: nsrules.Graph, length: int, device: str) -> None:
        super().__init__()
        self.length = length
        self.count = len(graph.entities)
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


def baseline_speed(data: Path | str, length: int, device: str = "cpu") -> float:
    """Return the baseline's throughput in its fastest step, in training queries per second.

    Its dense states are large, so slower steps may spend most of their time on memory allocation.
    """
    graph = nsrules.load_data(data).train_graph
    queries = nsrules.Queries.from_facts(graph, graph.facts)
    model = Baseline(graph, length, device).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 0.001)
    seconds: list[float] = []
    while len(seconds) < _MIN_STEPS or sum(seconds) < _MIN_SECONDS:
        batch = queries[torch.randint(len(queries), (BATCH,)).numpy()]
        began = time.perf_counter()
        sources = torch.tensor(batch.sources, device=device)
        relations = torch.tensor(batch.relations, device=device)
        answers = torch.tensor(batch.answers, device=device)
        optimizer.zero_grad()
        loss = model(sources, relations, answers)
        loss.backward()
        optimizer.step()
        loss.item()  # waits for a GPU
        seconds.append(time.perf_counter() - began)
    return BATCH / min(seconds)

"""`Queries` as a torch dataset."""

import pickle

import numpy as np
import pytest
import torch
from helpers import graph_of, random_case
from torch.utils.data import ConcatDataset, DataLoader, Subset

from nsrules import Queries
from nsrules.neural import Drum

GRAPH, QUERIES = random_case(1)


def rows_of(queries):
    return [
        (source, relation, answer, *hidden[hidden >= 0])
        for source, relation, answer, hidden in zip(
            queries.sources, queries.relations, queries.answers, queries.hidden, strict=True
        )
    ]


@pytest.mark.parametrize("index", [2, -5, np.int32(2), torch.tensor(2), torch.tensor([2]), torch.arange(7) == 2])
def test_one_index_gives_a_batch_of_one(index):
    one = QUERIES[index]
    one.check(GRAPH)
    assert rows_of(one) == rows_of(QUERIES)[2:3]


def test_queries_come_one_by_one_and_join_up_again():
    assert rows_of(Queries.joined(QUERIES)) == rows_of(QUERIES)
    with pytest.raises(IndexError):
        QUERIES[len(QUERIES)]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_shuffling_loader_gives_each_query_once_with_its_facts_hidden(workers):
    torch.manual_seed(0)
    batches = list(DataLoader(QUERIES, batch_size=3, shuffle=True, num_workers=workers))
    rows = [row for batch in batches for row in rows_of(batch)]
    assert [len(batch) for batch in batches] == [3, 3, 1]
    assert rows != rows_of(QUERIES) and sorted(rows) == sorted(rows_of(QUERIES))
    module = Drum(2, controller="table", backend="sparse")
    torch.testing.assert_close(
        sum(module.loss(GRAPH, batch).sum() for batch in batches), module.loss(GRAPH, QUERIES).sum()
    )


def test_datasets_that_wrap_queries_give_batches_too():
    in_view = Queries.ask([1, 0], 0, [2, 5])
    (batch,) = DataLoader(ConcatDataset([Subset(QUERIES, [2, 0]), in_view]), batch_size=4)
    batch.check(GRAPH)
    assert rows_of(batch.on(GRAPH)) == rows_of(QUERIES[[2, 0]]) + rows_of(in_view)


def test_batches_that_were_hidden_apart_hide_their_facts_on_another_graph_too():
    facts = [(0, 0, 1), (1, 0, 2), (2, 0, 0)]
    small, other, whole = (graph_of(some, 3, 1) for some in (facts[:1], facts[1:2], facts))
    queries = Queries.from_facts(whole, whole.facts)
    for second_graph in (small, other):
        joined = Queries.joined([queries[:3].hiding(small), queries[3:].hiding(second_graph)])
        for graph in (small, other, whole):
            assert rows_of(joined.on(graph)) == rows_of(queries.hiding(graph))


def test_a_batch_from_another_process_hides_what_it_hid():
    assert rows_of(pickle.loads(pickle.dumps(QUERIES[2:5])).on(GRAPH)) == rows_of(QUERIES[2:5])

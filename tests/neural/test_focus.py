"""Signed DRUM's bounded loss."""

import torch
from helpers import random_case, twins


def test_focus_bounds_the_gradient_of_an_unanswerable_query():
    graph, queries = random_case(0)
    plain, focused = (twins("SignedDrum", "table", {"focus": q}, graph, queries, 2, 2)[0] for q in (0.0, 0.5))
    chances = (-plain.loss(graph, queries)).exp()
    torch.testing.assert_close(focused.loss(graph, queries), 2 * (1 - chances.sqrt()))
    focused.itself.data.fill_(200)  # the asked entity now beats every other answer
    hopeless = focused.loss(graph, queries[[4, 5]])
    hopeless.sum().backward()
    assert hopeless.tolist() == [2, 2] and focused.itself.grad.abs().max() < 1e-30

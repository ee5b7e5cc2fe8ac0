"""The team of processes that `torchrun` starts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist

from nsrules.util.parallel import thread_count, use_threads
from nsrules.util.process_group import Team, working_in


class _Group(Team):
    def __init__(self) -> None:
        self.number, self.size = dist.get_rank(), dist.get_world_size()
        self.talk = dist.new_group(backend="gloo")  # small values need not wait for a GPU

    def gather(self, value: Any) -> list[Any]:
        values = [None] * self.size
        dist.all_gather_object(values, value, self.talk)
        return values


@contextmanager
def together() -> Iterator[Team]:
    """Within this, `learn` and `evaluate` share their work with the other processes of a `torchrun`.

    Each process takes one of its machine's GPUs, if there are enough, and an equal share of its cores.
    """
    here = int(os.environ["LOCAL_WORLD_SIZE"])
    own_gpu = torch.cuda.device_count() >= here
    if own_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("cpu:gloo,cuda:nccl" if own_gpu else "gloo")
    try:
        with working_in(crew := _Group()), use_threads(max(1, thread_count() // here)):
            yield crew
    finally:
        dist.destroy_process_group()

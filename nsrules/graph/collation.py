"""Importing this module lets torch's `DataLoader` batch `Queries` without a custom `collate_fn`."""

from collections.abc import Iterable
from typing import Any

from torch.utils.data._utils.collate import default_collate_fn_map  # `default_collate` documents this table

from nsrules.graph.queries import Queries


def _collate(batch: Iterable[Queries], **_: Any) -> Queries:
    """`Queries.__getitems__` gives a ready batch, while a dataset that wraps `Queries` gives a list of single ones."""
    return batch if isinstance(batch, Queries) else Queries.joined(batch)


default_collate_fn_map[Queries] = _collate

"""Importing this lets torch's `DataLoader` put `Queries` into batches with no `collate_fn` of the user's."""

from collections.abc import Iterable
from typing import Any

from torch.utils.data._utils.collate import default_collate_fn_map  # `default_collate` documents this table

from nsrules.graph.queries import Queries


def _collate(batch: Iterable[Queries], **_: Any) -> Queries:
    """A batch comes whole from `Queries.__getitems__`, and a query at a time from a dataset that wraps them."""
    return batch if isinstance(batch, Queries) else Queries.joined(batch)


default_collate_fn_map[Queries] = _collate

"""What an updated model is measured on."""

from dataclasses import replace
from typing import Any

import numpy as np

from nsrules.commands.update.facts import without_added
from nsrules.data import Dataset, load_data
from nsrules.data.attributes.classes import take_classes, with_split_of
from nsrules.storage import UPDATES, Contents
from nsrules.util.display import counted
from nsrules.util.progress import log


def without_added_facts(contents: Contents) -> Contents:
    """Return the model without the facts that updates added, and without the probability fits that may have seen them.

    Such facts may be the model's own predictions. Filtering them would remove the held-out answers' strongest
    competitors, and walking them would use what was derived from held-out facts.
    """
    if not len(contents.data.added):
        return contents
    log.warning(
        "Measuring without the %s that `update` added. To measure on a changed graph, give it to `evaluate` as --data",
        counted(len(contents.data.added), "fact"),
    )
    data = without_added(contents.data, contents.predictor.concluded_entities())
    return replace(contents, predictor=contents.predictor.on_changed_data(data), data=data, calibration={})


def trains_on(contents: Contents, other: Dataset, facts: np.ndarray) -> np.ndarray:
    """Tell which `facts` [F, 3] of `other` data the model was fitted to. Added ones count in a refitted relation."""
    own = contents.data
    updates = contents.record.get(UPDATES, [])
    refitted = [rule["relation"] for update in updates for rule in (*update["rules_removed"], *update["rules_added"])]
    is_fitted = np.isin(own.added[:, 1], own.relations.encode(refitted))
    if is_fitted.any():
        own = replace(own, added=own.added[~is_fitted])
    return own.trains_on(other, facts)


def for_measuring(contents: Contents, attributes: Any, split: str, encoding: str | None = None) -> Contents:
    """Return the model with a table's values. A column that is headed as a relation is gives the facts of `split`."""
    own = contents.data
    data, classes = take_classes(load_data(own, attributes=attributes, encoding=encoding), own)
    if classes:
        log.info("Measuring on the %s of the table, in place of the model's own", counted(len(classes), "fact"))
        data = with_split_of(data, split, classes)
    else:
        log.info("No column of the table is headed as a relation is, so the model's own %s facts are measured", split)
    return replace(contents, predictor=contents.predictor.on_changed_data(data), data=data)

"""An attribute that repeats a relation to learn is left out, and one that only predicts it is kept."""

import itertools

import numpy as np
import pyarrow
import pytest

from nsrules import load_data
from nsrules.training.training_data import prepare

PEOPLE = [f"p{number}" for number in range(90)]
CLASSES = np.random.default_rng(0).integers(3, size=len(PEOPLE))
GRADES = [(person, "grade", ["junior", "middle", "senior"][code]) for person, code in zip(PEOPLE, CLASSES, strict=True)]
MENTORS = [(mentor, "mentors", person) for mentor, person in itertools.pairwise(PEOPLE)]


def kept(columns, facts=GRADES, relations=()):
    data = load_data([*facts, *MENTORS], attributes=pyarrow.table({"id": PEOPLE, **columns}))
    return list(prepare(data, relations).graph.attributes)


@pytest.mark.parametrize("name", ["grade", "y"])
@pytest.mark.parametrize("relations", [(), ("grade",)])
@pytest.mark.parametrize(
    "codes",
    [
        [1, 2, 3],
        [0.5, -7, 2e6],
        ["b", "c", "a"],
        ["2020-01-31", "1999-12-01", "2001-01-01"],
        [["a"], ["a", "b"], ["b"]],
    ],
)
def test_a_copy_is_left_out_in_any_coding(name, relations, codes, caplog):
    assert kept({name: [codes[code] for code in CLASSES]}, relations=relations) == []
    assert f"{name!r}: it repeats the relation 'grade'" in caplog.text


def test_a_copy_of_the_heads_is_left_out():
    assert kept({"y": CLASSES}, [(tail, "has", head) for head, _, tail in GRADES]) == []


def test_a_copy_with_mistakes_is_left_out_only_under_the_relations_name():
    stale = np.concatenate([(CLASSES[:5] + 1) % 3, CLASSES[5:]])
    assert kept({"Grade": stale, "assay": stale}) == ["assay"]


def test_a_number_that_decides_the_class_by_thresholds_is_kept():
    rows = np.arange(len(PEOPLE))
    columns = {"salary": 45_000 * CLASSES + 100 * rows, "band": 2 * CLASSES + rows % 2, "constant": 0 * rows}
    assert kept(columns) == list(columns)


def test_a_copy_is_kept_if_its_header_says_so_or_the_relation_is_not_learned():
    assert kept({"y:keep": CLASSES}) == ["y"]
    assert kept({"y": CLASSES, "grade": CLASSES}, relations=("mentors",)) == ["y", "grade"]

import random

import numpy as np
import pytest

from nsrules import Graph, InputError
from nsrules.graph.attributes import Attribute
from nsrules.graph.names import Names
from nsrules.graph.premises import SIGNS, WITHIN, Comparison, HasFact, IsEntity, Premise, ValueTest, in_order
from nsrules.rules.clauses import ARROW, EXCEPTION_ARROW
from nsrules.rules.premise_parsing import parse_premise
from nsrules.rules.premise_text import premise_text

RELATIONS = ["p", "q", "r", "12 steps", "spoken, written (or signed)", "R&D and sales", "linked", "P27"]
ENTITIES = ["senior", "A", "_", "Washington, D.C.", "Tom & Jerry (1940)", "a ∧ b", "Q1", "Q2", "Q3", "x) = 3"]
CATEGORIES = ["Kinase", "a, b", "R&D", " padded", "", "5", "size(X)", "line\nbreak", "this and that"]
KINDS = {"salary": "number", "height (m)": "number", "hired": "date", "born-on": "date", "type": "category"}
LABELS = {"P27": "country of citizenship", "Q1": "Paris", "Q2": "Paris", "Q3": "tab\there"}
ATTRIBUTES = {
    name: Attribute.from_values(kind, np.arange(9), np.arange(9), CATEGORIES, label="pay" if name == "salary" else None)
    for name, kind in KINDS.items()
}
GRAPH = Graph(Names("entity", ENTITIES, LABELS), Names("relation", RELATIONS, LABELS), np.empty((0, 3)), ATTRIBUTES)
P, Q, R = range(3)
BACK = len(RELATIONS)
NUMBERS = [0.0, 1.0, -2.5, 1999.0, 90_000.0, -1_234_567.125, 1e-7, 3e20]


def random_test(rng, untested):
    variable = rng.randint(0, untested.last)
    attribute, kind = rng.choice(list(KINDS.items()))
    sign = "=" if kind == "category" else rng.choice(SIGNS)
    form = rng.choice([ValueTest, Comparison, HasFact])
    if form is HasFact and rng.random() < 0.4:
        step, through = rng.choices(range(GRAPH.stay), k=2)
        return HasFact(variable, step, rng.choice(ENTITIES[3:]), through, rng.choice([1, 2, 12_000]))
    if form is HasFact:
        return HasFact(variable, rng.randrange(GRAPH.stay), rng.choice([None, *ENTITIES[3:]]))
    if form is ValueTest:
        values = {"number": NUMBERS, "date": [1.0, 737_000.0], "category": CATEGORIES}[kind]
        return ValueTest(variable, attribute, kind, sign, rng.choice(values))
    other = rng.choice([other for other in range(untested.last + 1) if untested.may_compare(variable, other)])
    other_attribute = rng.choice([name for name in KINDS if KINDS[name] == kind])
    amount = 0.0 if kind == "category" else rng.choice(NUMBERS)
    if amount > 0:
        sign = rng.choice([sign, WITHIN])
    unit = kind if kind != "date" else rng.choice(["days", "months", "years"]) if amount else "days"
    return Comparison(variable, attribute, other, other_attribute, sign, amount, unit)


def random_premise(rng):
    untested = Premise(tuple(rng.choices(range(GRAPH.stay + 1), k=rng.randint(0, 4))))
    tests = [random_test(rng, untested) for _ in range(rng.randint(0 if untested.body else 1, 2))]
    if rng.random() < 0.3:
        tests.append(IsEntity(rng.choice([0, untested.last]), rng.choice(ENTITIES[:3])))
    return Premise(untested.body, in_order(tests))


def test_what_is_printed_reads_back_the_same():
    rng = random.Random(0)
    for _ in range(200):
        rule = (rng.randrange(len(RELATIONS)), random_premise(rng), rng.random() < 0.3)
        verb = EXCEPTION_ARROW if rule[2] else ARROW
        text = premise_text(GRAPH, *rule[:2], labels=rng.random() < 0.5, verb=verb)
        assert parse_premise(GRAPH, text) == rule, text


@pytest.mark.parametrize(
    "text",
    [
        "r(X,Y) <- p(X,A) & q(Y,A)",
        "r(X,Y) <= p(X,A), q(Y,A)",
        "r(S, T) :- q(T, M), p(S, M).",
        "r(X, Y) <- p(X, A) and q(Y, A)",
        "       1  +0.934  1.411e+04  <0.1%  ~1,462  8.6%  r(X, Y) ← p(X, A) ∧ q(Y, A)\n      e.g. X = Q1, Y = Q2\n",
        "99deed83d0 2 12% 234 14% r(X, Y) ← p(X, A) ∧ q(Y, A)",
    ],
)
def test_a_path_as_people_type_or_paste_it(text):
    assert parse_premise(GRAPH, text) == (R, Premise((P, BACK + Q)), False)


@pytest.mark.parametrize(
    "text, body, tests",
    [
        ("r(X,senior) <- pay(X)>=90,000", (), [IsEntity(1, "senior"), ValueTest(0, "salary", "number", "≥", 9e4)]),
        ("r(X,Y) <= p(X,Y), salary(Y) <= 5, q(Z,X)", (P,), [ValueTest(1, "salary", "number", "≤", 5), HasFact(0, 9)]),
        ("r(X,Y) <- hired(Y)-hired(X) > 1 year", (), [Comparison(1, "hired", 0, "hired", ">", 1, "years")]),
        ("r(X,senior) <- p(X,A) & q(A,senior)", (P, Q), [IsEntity(2, "senior")]),
        ("r(X,senior) <- count(A)>=4, p(X,A), q(A,senior)", (), [IsEntity(1, "senior"), HasFact(0, Q, "senior", P, 4)]),
    ],
)
def test_tests_as_people_type_them(text, body, tests):
    assert parse_premise(GRAPH, text).premise == Premise(body, in_order(tests))


@pytest.mark.parametrize("neighbours", [1, 2])
def test_tests_of_neighbours_read_back_as_tests(neighbours):
    tests = [HasFact(0, Q, "senior", through=P), HasFact(0, R, "Q1", through=Q)][:neighbours]
    premise = Premise((), in_order([*tests, IsEntity(1, "senior")]))
    assert parse_premise(GRAPH, premise_text(GRAPH, R, premise)).premise == premise


def test_an_attribute_may_be_named_count():
    graph = Graph(GRAPH.entities, GRAPH.relations, GRAPH.facts, {"count": ATTRIBUTES["height (m)"]})
    premise = Premise((P,), in_order([ValueTest(0, "count", "number", "≥", 3), HasFact(1, Q, "Q1", P, at_least=4)]))
    assert parse_premise(graph, premise_text(graph, R, premise)).premise == premise


@pytest.mark.parametrize(
    "text, message",
    [
        ("r is p then q", "expected a rule such as"),
        ("r(X, Y)", "1 to 12 steps, or a test"),
        ("r(X, Y) <- country of citizenshp(X, Y)", "unknown relation .* Did you mean 'country of citizenship'"),
        ("r(X, Y) <- p(X, A) & q(B, Y)", "one path from X to Y"),
        ("r(X, Y) <- p(X, Y) & q(X, Y)", "one path from X to Y"),
        ("r(X, Y) <- p(X, A) & q(A, Y) & count(A) >= 2", "goes with a test of neighbours"),
        ("r(X, senior) <- p(X, Z) & q(Z, Q1) & count(Z) < 2", "≥ a whole number above 0, got < 2"),
        ("r(X, senior) <- p(X, Z) & q(Z, Q1) & count(Z) >= 2.5", "≥ a whole number above 0"),
        ("r(X, X) <- p(X, A)", "two different ends"),
        ("r(X, Y) <- p(X, Y) & q(Y, Paris)", "'Paris' belongs to more than one entity"),
        ("r(X, Y) <- p(X, Y) & salry(X) > 5", "unknown attribute 'salry'"),
        ("r(X, Y) <- p(X, Y) & salary(X) > 1,5", "expected a number"),
        ("r(X, Y) <- p(X, Y) & hired(X) > 2020", "expected a date"),
        ("r(X, Y) <- p(X, Y) & type(X) = kinase", "no entity has the type 'kinase'. Did you mean 'Kinase'"),
        ("r(X, Y) <- p(X, Y) & hired(X) - hired(Y) > 5", "such as 5 years"),
        ("r(X, Y) <- p(X, Y) & hired(X) > salary(Y)", "'hired' is a date, but 'salary' is a number"),
        ("r(X, Y) <- p(X, A) & p(A, B) & p(B, Y) & salary(X) > salary(B)", "compares X with Y, or two"),
    ],
)
def test_a_refusal_says_what_is_wrong(text, message):
    with pytest.raises(InputError, match=message):
        parse_premise(GRAPH, text)

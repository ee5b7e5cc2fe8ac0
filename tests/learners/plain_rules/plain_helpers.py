"""Fixed and random models of plain rules, so that no test waits for learning."""

import json
import random
from datetime import date
from itertools import pairwise, product

import numpy as np

from nsrules import Dataset, Model
from nsrules.graph.attributes import Attribute
from nsrules.learners.plain_rules.file import parse_rules
from nsrules.learners.plain_rules.predictor import PlainRules
from nsrules.storage import Contents

ENTITIES = "abcdefg"
RELATIONS = ("p", "q", "r")
KINDS = {"size": "number", "need": "number", "born": "date", "died": "date", "kind": "category", "likes": "category"}
TEXTS = {
    "number": ["-2.5", "0", "0.1", "3", "10000"],
    "date": ["1899-12-31", "1900-03-01", "2019-02-28", "2020-01-31", "2020-02-28", "2020-02-29", "2021-02-28"],
    "category": ["red", "it's ∧ 7", "007"],
}


def forward(relation):
    return {"forward": relation}


def backward(relation):
    return {"backward": relation}


def family(weight, *bodies, gain=1.0):
    return {"weight": weight, "rules": [{"gain": gain, "body": body} for body in bodies]}


def document_of(facts, sections, hub_limit=0):
    """Return the content of a rules.json for a graph of these facts."""
    relations = sorted({relation for _, relation, _ in facts})
    return {
        "format": "nsrules-plain-rules",
        "version": 2,
        "widest": hub_limit,
        "relations": relations,
        "sections": sections,
    }


def data_of(facts, values):
    """Make a dataset with values that are given as (entity, attribute, text). KINDS has their types."""
    data = Dataset.from_splits({"train": facts})
    if not values:
        return data
    data = data.with_entities([entity for entity, _, _ in values])
    attributes = {}
    for name, kind in KINDS.items():
        entities, texts = zip(*((entity, text) for entity, own, text in values if own == name), strict=True)
        read = {"number": float, "date": lambda text: date.fromisoformat(text).toordinal(), "category": texts.index}
        numbers = [read[kind](text) for text in texts]
        attributes[name] = Attribute.from_values(kind, data.entities.encode(entities), numbers, texts)
    return data.with_attributes(attributes)


def model_of(document, facts, values=()):
    """Make the model as a run would: with its rules counted and in order."""
    data = data_of(facts, values)
    sections, hub_limit = parse_rules(json.dumps(document).encode(), data)
    predictor = PlainRules.counted(sections, hub_limit, data.graph)
    learned = np.arange(len(data.relations))
    return Model(Contents(predictor, data, learned, {"method": "plain-rules"}, {"method": "plain-rules"}))


def random_facts(seed, entities=ENTITIES, relations=RELATIONS):
    """Draw a small graph. It has self-loops, a pair with three links, a hub, and an entity with a single fact."""
    rng = random.Random(seed)
    a, b, c, *others, leaf = entities
    p, q, *_ = relations
    facts = {(a, p, a), (a, q, a), (b, p, c), (b, q, c), (c, p, b), (leaf, q, b)}
    facts |= {(other, p, c) for other in others}
    for relation in relations:
        for _ in range(3):
            facts.add((rng.choice(entities[:-1]), relation, rng.choice(entities[:-1])))
    return sorted(facts)


def _random_section(rng, relation, steps):
    bodies = [["linked"], ["linked", "linked"]]
    while len(bodies) < 9:
        body = rng.choices(steps, k=rng.randint(1, 3))
        if rng.random() < 0.4:  # a prefix in common with another rule, whose walk the two then share
            body = rng.choice(bodies)[:2] + body[:1]
        if body not in bodies:
            bodies.append(body)
    rng.shuffle(bodies)
    rules = [{"gain": rng.uniform(0.5, 20), "body": body} for body in bodies]
    families = [
        {"weight": rng.uniform(0.5, 3), "rules": rules[:4]},
        {"weight": -rng.uniform(0.5, 3), "rules": rules[4:6]},
        {"weight": rng.uniform(0.5, 3), "rules": rules[6:]},
    ]
    priors = []
    for end in "XY":
        for kind in ("has", "count"):
            for step in [*rng.sample(steps[:-1], 2), "linked"]:
                priors.append({"weight": rng.gauss(0, 1), "of": end, kind: step})
    return {"relation": relation, "families": families, "priors": priors, "itself": rng.gauss(0, 2)}


def _random_group(rng, form, tested, entities):
    """Draw a few rules with constants of one form. Some are exceptions, and some have no held-out weight."""
    pairs = sorted({(rng.choice(tested), rng.choice(entities)) for _ in range(3)})
    rows = [[*pair, rng.gauss(0.5, 1), rng.gauss(0.5, 1)][: rng.choice([3, 4, 4, 4])] for pair in pairs]
    return form | {"rules": rows}


def _random_constants(rng, relation, facts):
    """Draw rules that test either end, by a fact of its own or of enough of its neighbours."""
    entities = sorted({entity for head, _, tail in facts for entity in (head, tail)})
    others = [fact for fact in facts if fact[1] != relation]  # a test of neighbours cannot use the rule's relation
    groups = []
    for end, (way, place) in product("XY", [(forward, 2), (backward, 0)]):
        other = rng.choice(others)[1]
        forms = [({"has": way(relation)}, relation), ({"has": way(other)}, other)]
        for through, count in product([forward, backward], [{}, {"at_least": 2}]):
            forms.append(({"through": through(rng.choice(others)[1]), "has": way(other), **count}, other))
        for form, last in forms:
            tested = [fact[place] for fact in facts if fact[1] == last]
            groups.append(_random_group(rng, {"of": end, **form}, tested, entities))
    return groups


def random_document(seed, facts, hub_limit=0):
    """Draw rules with and without constants, exceptions and prior terms. The last relation has no section."""
    rng = random.Random(seed)
    document = document_of(facts, [], hub_limit)
    relations = document["relations"]
    steps = [*map(forward, relations), *map(backward, relations), "linked"]
    document["sections"] = [_random_section(rng, relation, steps) for relation in relations[:-1]]
    for section in document["sections"]:
        section["constants"] = _random_constants(rng, section["relation"], facts)
    return document


def random_values(seed, entities=ENTITIES):
    """Draw none, one or two values of each attribute for the entities, and for one that has no fact."""
    rng = random.Random(seed)
    values = []
    for entity in [*entities, "newcomer"]:
        for name, kind in KINDS.items():
            values += [(entity, name, text) for text in rng.sample(TEXTS[kind], rng.choice([0, 1, 1, 1, 2]))]
    return values


def _random_test(rng, body, facts):
    variables = ["X", *"ABC"[: max(len(body) - 1, 0)], "Y"]
    name, kind = rng.choice(list(KINDS.items()))
    sign = "=" if kind == "category" else rng.choice([">=", ">", "<=", "<", "="])
    head, relation, tail = rng.choice(facts)
    choice = rng.randrange(8)
    if choice == 7:
        through = rng.choice([forward, backward])(rng.choice(facts)[1])
        count = rng.choice([{}, {"at_least": 2}])
        return {"of": rng.choice(variables), "through": through, "has": forward(relation), "entity": tail, **count}
    if choice == 0:
        return {"of": rng.choice(variables), "has": rng.choice([forward, backward])(relation)}
    if choice == 1:
        return {
            "of": rng.choice(variables),
            **rng.choice([{"has": forward(relation), "entity": tail}, {"has": backward(relation), "entity": head}]),
        }
    if choice < 4:
        text = rng.choice(TEXTS[kind])
        return {
            "of": rng.choice(variables),
            "attribute": name,
            "sign": sign,
            "value": float(text) if kind == "number" else text,
        }
    first, second = rng.sample(rng.choice([("X", "Y"), *pairwise(variables)]), 2)
    other = rng.choice([other for other in KINDS if KINDS[other] == kind])
    test = {"of": first, "attribute": name, "minus": {"of": second, "attribute": other}, "sign": sign, "value": 0}
    if kind != "category":
        test |= {"sign": rng.choice([sign, "within"]), "value": rng.choice([0, 1, 3])}
    if kind == "date":
        test["unit"] = rng.choice(["days", "months", "years"])
    return test


def with_random_tests(document, seed, facts):
    """Give each family some copies of its rules with tests of every kind, and some rules with an empty body.

    Each section also gets rules with constants that test a category.
    """
    rng = random.Random(seed)
    entities = sorted({head for head, _, _ in facts})
    for section in document["sections"]:
        for number, own in enumerate(section["families"]):
            for body in [rule["body"] for rule in own["rules"]] * 2 + [[], [], []]:
                tests = [_random_test(rng, body, facts) for _ in range(rng.choice([1, 1, 2]))]
                if rng.random() < (0.1 if body else 0.6):
                    tests.append({"of": "XYY"[number], "is": rng.choice(entities)})
                listed = [rule for family in section["families"] for rule in family["rules"]]
                if not any((rule["body"], rule.get("tests")) == (body, tests) for rule in listed):
                    own["rules"].append({"gain": rng.uniform(0.5, 20), "body": body, "tests": tests})
        for end, attribute in product("XY", ["kind", "likes"]):
            section["constants"].append(
                _random_group(rng, {"of": end, "attribute": attribute}, TEXTS["category"], entities)
            )
    return document


def without(facts, hidden):
    return [fact for fact in facts if fact not in hidden]


def body_of(rule):
    """Read the steps of a path rule off the atoms that `rules --json` gives for it."""
    body = []
    reached = rule["atoms"][0]["head"]
    for atom in rule["atoms"][1:]:
        is_forward = atom["head"] == reached
        body.append(step_of(atom, is_forward))
        reached = atom["tail"] if is_forward else atom["head"]
    return body


def key_of(rule):
    """Identify a rule of the interpreter, or a line of `rules --json`, by its body and its tests."""
    body = body_of(rule) if "atoms" in rule else rule["body"]
    tests = (
        {key: float(value) if type(value) is int else value for key, value in test.items()}
        for test in rule.get("tests", [])
    )
    is_constant = rule.get("kind") == "constant" or "held_out" in rule
    return is_constant, str(body), frozenset(json.dumps(test, sort_keys=True) for test in tests)


def step_of(atom, is_forward):
    if atom["relation"] is None:
        return "linked"
    return forward(atom["relation"]) if is_forward else backward(atom["relation"])

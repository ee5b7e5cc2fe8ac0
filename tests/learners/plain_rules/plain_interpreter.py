"""Apply rules.json as docs/user/plain-rules.md describes it: in plain Python, path by path, without nsrules.

Facts are (head, relation, tail) names. To hide a fact, leave it out. Values are (entity, attribute, value) as text.
"""

import math
import operator
from collections import Counter
from datetime import date
from typing import NamedTuple

SIGNS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt, "=": operator.eq}


def compares(test, value, other):
    """Tell whether two values of a comparison meet it."""
    amount = test["value"]
    if test.get("unit") == "days":
        difference = (date.fromisoformat(value) - date.fromisoformat(other)).days
    elif "unit" in test:
        later, earlier = date.fromisoformat(value), date.fromisoformat(other)
        months = 12 * (later.year - earlier.year) + later.month - earlier.month
        difference = 31 * months + later.day - earlier.day
        amount *= 31 * {"months": 1, "years": 12}[test["unit"]]
    elif test["sign"] == "=" and amount == 0:
        return value == other
    else:
        difference = float(value) - float(other)
    return abs(difference) <= amount if test["sign"] == "within" else SIGNS[test["sign"]](difference, amount)


class Path(NamedTuple):
    entities: list  # from X to Y
    facts: list
    mass: float


class Interpreter:
    def __init__(self, document, facts, values=()):
        self.values = list(values)
        self.sections = {section["relation"]: section for section in document["sections"]}
        self.hub_limit = document.get("widest") or math.inf
        self.facts = sorted({fact for fact in facts if fact[1] in document["relations"]})

    def edges(self, step):
        """List (from, to, fact) for each way to take a step."""
        edges = []
        for fact in self.facts:
            head, relation, tail = fact
            if step in ("linked", {"forward": relation}):
                edges.append((head, tail, fact))
            if step in ("linked", {"backward": relation}):
                edges.append((tail, head, fact))
        return edges

    def values_of(self, entity, attribute):
        return [value for owner, name, value in self.values if (owner, name) == (entity, attribute)]

    def meets(self, test, entities):
        """Tell whether the entities of a path meet a test."""
        variables = dict(zip(["X", *"ABCDEFGHIJK"[: len(entities) - 2], "Y"], entities, strict=True))
        entity = variables[test["of"]]
        if "is" in test:
            return entity == test["is"]
        if "has" in test:
            starts = {entity}
            if "through" in test:
                starts = {end for start, end, _ in self.edges(test["through"]) if start == entity}
            return any(start in starts and end == test.get("entity", end) for start, end, _ in self.edges(test["has"]))
        values = self.values_of(entity, test["attribute"])
        if "minus" in test:
            others = self.values_of(variables[test["minus"]["of"]], test["minus"]["attribute"])
            return any(compares(test, value, other) for value in values for other in others)
        read = str if isinstance(test["value"], str) else float  # ISO dates sort as text
        return any(SIGNS[test["sign"]](read(value), test["value"]) for value in values)

    def tested_paths(self, rule, x, y):
        """List the rule's paths from x to y that meet its tests."""
        paths = self.paths(rule["body"], x, y) if rule["body"] else [Path([x, y], [], 1.0)]
        return [path for path in paths if all(self.meets(test, path.entities) for test in rule.get("tests", []))]

    def paths(self, body, x, y):
        """List the body's paths from x to y."""
        paths = [Path([x], [], 1.0)]
        for depth, step in enumerate(body):
            edges = self.edges(step)
            leaving = Counter(start for start, _, _ in edges)
            arriving = Counter(end for _, end, _ in edges)
            longer = []
            for start, end, fact in edges:
                starts_at_a_hub = depth > 0 and leaving[start] > self.hub_limit
                ends_at_a_hub = depth < len(body) - 1 and arriving[end] > self.hub_limit
                if starts_at_a_hub or ends_at_a_hub:
                    continue
                value = 1 / math.sqrt(leaving[start] * arriving[end])
                for path in paths:
                    if path.entities[-1] == start:
                        longer.append(Path([*path.entities, end], [*path.facts, fact], path.mass * value))
            paths = longer
        return [path for path in paths if path.entities[-1] == y]

    def rule_terms(self, x, relation, y):
        """List (body, contribution) for each rule that has a path from x to y."""
        terms = []
        for family in self.sections.get(relation, {}).get("families", []):
            parts = []
            for rule in family["rules"]:
                paths = self.tested_paths(rule, x, y)
                if paths:
                    parts.append((rule["body"], rule["gain"] * sum(path.mass for path in paths)))
            total = sum(part for _, part in parts)
            for body, part in parts:
                share = part / total if total else 0.0
                terms.append((body, share * family["weight"] * math.log1p(total)))
        return terms

    def prior(self, x, relation, y):
        section = self.sections.get(relation, {})
        total = section.get("itself", 0) if x == y else 0
        for term in section.get("priors", []):
            entity = x if term["of"] == "X" else y
            step = term["count"] if "count" in term else term["has"]
            count = sum(start == entity for start, _, _ in self.edges(step))
            total += term["weight"] * (math.log1p(count) if "count" in term else min(count, 1))
        return total

    def score(self, x, relation, y):
        return sum(amount for _, amount in self.rule_terms(x, relation, y)) + self.prior(x, relation, y)

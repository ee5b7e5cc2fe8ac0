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


class Term(NamedTuple):
    rule: dict  # as a family has it in the file, or as `Interpreter.constants` gives it
    weight: float
    fires: bool
    contribution: float


class Interpreter:
    def __init__(self, document, facts, values=(), excluded=()):
        self.document = document
        self.excluded = excluded
        self.values = list(values)
        self.sections = {section["relation"]: section for section in document["sections"]}
        self.hub_limit = document.get("widest") or math.inf
        self.stated = sorted({fact for fact in facts if fact[1] in document["relations"]})
        self.facts = [fact for fact in self.stated if fact[1] not in excluded]

    def hiding(self, fact):
        return Interpreter(self.document, set(self.stated) - {fact}, self.values, self.excluded)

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
            having = {start for start, end, _ in self.edges(test["has"]) if end == test.get("entity", end)}
            return len(starts & having) >= test.get("at_least", 1)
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

    def mass(self, rule, x, y):
        return sum(path.mass for path in self.tested_paths(rule, x, y))

    def families(self, relation):
        return self.sections.get(relation, {}).get("families", [])

    def constants(self, relation):
        """List the rules with constants, each as an empty body with its test and then the test of its answer."""
        rules = []
        for group in self.sections.get(relation, {}).get("constants", []):
            form = {key: value for key, value in group.items() if key != "rules"}
            for tested, answer, *weights in group["rules"]:
                test = form | ({"sign": "=", "value": tested} if "attribute" in form else {"entity": tested})
                other_end = {"of": "Y" if form["of"] == "X" else "X", "is": answer}
                rules.append({"body": [], "tests": [test, other_end], "weight": weights[0], "held_out": weights[-1]})
        return rules

    def fired(self, x, relation, y):
        """List the rules of any kind that apply to a fact."""
        rules = [rule for family in self.families(relation) for rule in family["rules"]] + self.constants(relation)
        return [rule for rule in rules if self.tested_paths(rule, x, y)]

    def prior(self, x, relation, y):
        section = self.sections.get(relation, {})
        total = section.get("itself", 0) if x == y else 0
        for term in section.get("priors", []):
            entity = x if term["of"] == "X" else y
            step = term["count"] if "count" in term else term["has"]
            count = sum(start == entity for start, _, _ in self.edges(step))
            total += term["weight"] * (math.log1p(count) if "count" in term else min(count, 1))
        return total

    def score(self, x, relation, y, is_training_fact=False):
        total = self.prior(x, relation, y)
        for family in self.families(relation):
            masses = [rule["gain"] * self.mass(rule, x, y) for rule in family["rules"]]
            total += family["weight"] * math.log1p(sum(masses))
        for rule in self.constants(relation):
            total += rule["held_out" if is_training_fact else "weight"] * self.mass(rule, x, y)
        return total

    def heads(self, relation):
        return {head for head, own, _ in self.stated if own == relation}

    def against_baseline(self, x, relation, y):
        """Return each rule's term for a fact, and the baseline. A stated fact is hidden, and is a training fact."""
        seen = self.hiding((x, relation, y))
        heads = self.heads(relation)

        def typical(rule):
            return sum(self.mass(rule, head, y) for head in heads) / len(heads)

        terms = []
        baseline = 0.0
        for family in self.families(relation):
            weight, rules = family["weight"], family["rules"]
            own = [rule["gain"] * seen.mass(rule, x, y) for rule in rules]
            usual = [rule["gain"] * typical(rule) for rule in rules]
            total, usual_total = sum(own), sum(usual)
            factor = weight / (1 + total)
            if abs(total - usual_total) > 1e-9:
                factor = weight * (math.log1p(total) - math.log1p(usual_total)) / (total - usual_total)
            terms += [Term(rule, weight, a > 0, factor * (a - b)) for rule, a, b in zip(rules, own, usual, strict=True)]
            baseline += weight * math.log1p(usual_total)
        for rule in self.constants(relation):
            if seen.meets(rule["tests"][1], [x, y]):  # a rule that names another head or tail is not about this fact
                fires = seen.mass(rule, x, y)
                weight = rule["held_out" if fires and (x, relation, y) in self.stated else "weight"]
                share = typical(rule)
                if rule["tests"][0]["of"] == "Y":  # x is the only head that it can fire for
                    share = fires * (x in heads) / len(heads)
                terms.append(Term(rule, rule["weight"], bool(fires), weight * (fires - share)))
                baseline += weight * share
        return terms, baseline

    def peers(self, x, relation, y, end, test=None):
        """Count the relation's other heads that pass a test of X, and first those of them that have the tail y.

        If `end` is "Y", count its other tails that pass a test of Y, and those that have the head x.
        """
        pairs = {(head, tail) for head, own, tail in self.stated if own == relation}
        if end == "Y":
            x, y, pairs = y, x, {pair[::-1] for pair in pairs}
        others = {one for one, _ in pairs if one != x and (test is None or self.meets(test, [one, one]))}
        return sum((other, y) in pairs for other in others), len(others)

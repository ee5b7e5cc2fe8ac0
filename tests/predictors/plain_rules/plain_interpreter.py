"""Applies rules.json as docs/plain-rules.md describes it: in plain Python, path by path, with nothing from nsrules.

Facts are (head, relation, tail) names. To hide a fact, leave it out.
"""

import math
from collections import Counter
from typing import NamedTuple


class Path(NamedTuple):
    entities: list  # from X to Y
    facts: list
    mass: float


class Interpreter:
    def __init__(self, document, facts):
        self.sections = {section["relation"]: section for section in document["sections"]}
        self.widest = document.get("widest") or math.inf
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

    def paths(self, body, x, y):
        """List the body's paths from x to y."""
        paths = [Path([x], [], 1.0)]
        for depth, step in enumerate(body):
            edges = self.edges(step)
            leaving = Counter(start for start, _, _ in edges)
            arriving = Counter(end for _, end, _ in edges)
            longer = []
            for start, end, fact in edges:
                starts_at_a_hub = depth > 0 and leaving[start] > self.widest
                ends_at_a_hub = depth < len(body) - 1 and arriving[end] > self.widest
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
                paths = self.paths(rule["body"], x, y)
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

"""Applies a rulebook as docs/research/rulebook.md describes it, in plain Python, with nothing from nsrules."""

import math
from collections import Counter, defaultdict


def scores(rulebook, facts, entities, source, relation, asks):
    facts = [fact for fact in set(facts) if fact[1] in rulebook["relations"]]
    edges = [(h, "forward", r, t) for h, r, t in facts] + [(t, "backward", r, h) for h, r, t in facts]
    leaving, arriving = Counter(edge[:3] for edge in edges), Counter(edge[1:] for edge in edges)
    section = next((s for s in rulebook["sections"] if (s["relation"], s["asks"]) == (relation, asks)), {})
    result = dict.fromkeys(entities, 0.0)

    for rule in section.get("rules", []):
        mass = {source: 1.0}
        for step in rule["steps"]:
            moved = defaultdict(float, {entity: amount * step.get("stay", 0) for entity, amount in mass.items()})
            for start, way, name, end in edges:
                cut = leaving[start, way, name] > (rulebook.get("widest") or math.inf)
                if start in mass and not cut and not (rulebook["no_return"] and end == source):
                    value = (leaving[start, way, name] * arriving[way, name, end]) ** -rulebook["damping"]
                    moved[end] += mass[start] * value * step.get(way, {}).get(name, step.get("other", 0))
            for entity, way, name in leaving:
                moved[entity] *= step.get(f"if_{way}", {}).get(name, 1)
            mass = moved
        for entity, amount in mass.items():
            result[entity] += rule["weight"] * math.log1p(rule["gain"] * amount)

    prior = section.get("prior", {})
    result[source] += prior.get("itself", 0)
    for (entity, way, name), count in leaving.items():
        result[entity] += prior.get(f"has_{way}", {}).get(name, 0)
        result[entity] += prior.get(f"count_{way}", {}).get(name, 0) * math.log1p(count)
    return result

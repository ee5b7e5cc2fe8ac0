"""Convert a relation's rules with constants to and from JSON. docs/user/plain-rules.md describes the format.

There may be thousands, so they are grouped by the form of their test, and each rule is one short row.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from nsrules.data import Dataset
from nsrules.errors import InputError
from nsrules.graph.names import Names
from nsrules.graph.premises import HasFact, Premise, ValueTest
from nsrules.learners.plain_rules.premise_json import premise_tests_json, read_test
from nsrules.learners.plain_rules.rules import ConstantRule
from nsrules.predictors.files import check_keys, list_text, numbered_items, to_json

_ROW = "[tested entity or category, concluded entity, weight, held-out weight]"


def constants_text(rules: Sequence[ConstantRule], relations: Names) -> str:
    """Write the rules in their order, one per line. Consecutive rules whose tests have one form make a group."""
    groups = []
    for _, members in groupby(rules, lambda rule: rule.form):
        own = list(members)
        (test,) = premise_tests_json(Premise((), (own[0].test,)), relations)
        form = {key: value for key, value in test.items() if key not in ("entity", "sign", "value")}
        rows = (to_json([test.value if isinstance(test, ValueTest) else test.entity, *rest]) for test, *rest in own)
        groups.append(f'{to_json(form)[:-1]}, "rules": {list_text(rows, 6)}}}')
    return list_text(groups, 4)


def _read_form(group: dict[str, Any], where: str, relation: int, data: Dataset) -> Callable[..., HasFact | ValueTest]:
    """Return a function that makes the group's test for an entity or a category."""
    form = {key: value for key, value in group.items() if key != "rules"}
    if "attribute" in form:
        attribute = data.attributes.get(form["attribute"]) if isinstance(form["attribute"], str) else None
        if attribute is not None and attribute.kind != "category":
            raise InputError(f"{where}: {form['attribute']!r} is a {attribute.kind}. Test it in a family's rule.")
    blank = {"sign": "=", "value": ""} if "attribute" in form else {"entity": ""}
    test = read_test(form | blank, where, Premise(()), data.relations, data.attributes)
    if isinstance(test, ValueTest):
        return partial(ValueTest, test.variable, test.attribute, test.kind, test.sign)
    assert isinstance(test, HasFact)
    if test.through is not None and relation in (step % len(data.relations) for step in test.steps):
        raise InputError(f"{where}: this test of a neighbour uses the section's own relation. Move it to a family.")
    return partial(HasFact, test.variable, test.step, through=test.through, at_least=test.at_least)


def read_constants(value: object, where: str, relation: int, data: Dataset) -> tuple[ConstantRule, ...]:
    """Read the "constants" of a relation's section. `where` is the section's location, for error messages."""
    rules: dict[tuple, ConstantRule] = {}
    for item, location in numbered_items(value, where, "group of constants"):
        group = check_keys(
            item, location, required=("of", "rules"), optional=("has", "through", "at_least", "attribute")
        )
        if ("has" in group) == ("attribute" in group):
            raise InputError(f'{location}: a group has either "has" or "attribute".')
        make_test = _read_form(group, location, relation, data)
        for row, place in numbered_items(group["rules"], location, "rule"):
            match row:
                case [str(tested), str(answer), float(weight), float(held_out)] if math.isfinite(weight + held_out):
                    rule = ConstantRule(make_test(tested), answer, weight, held_out)
                case [str(tested), str(answer), float(weight)] if math.isfinite(weight):
                    rule = ConstantRule(make_test(tested), answer, weight, weight)
                case _:
                    raise InputError(f"{place}: expected {_ROW}, where the last is optional; got {row!r:.60}.")
            if rules.setdefault((rule.form, tested, answer), rule) is not rule:
                raise InputError(f"{place}: the section already has this rule. Keep one of the two.")
    return tuple(rules.values())

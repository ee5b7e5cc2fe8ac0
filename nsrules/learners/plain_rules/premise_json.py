"""Convert a plain rule's steps and tests to and from JSON. docs/user/plain-rules.md describes the format."""

from typing import Any

from nsrules.errors import InputError, suggest
from nsrules.graph.attributes import Attributes, date_text, parse_date
from nsrules.graph.names import Names
from nsrules.graph.premises import DATE_UNITS, WITHIN, Comparison, HasFact, IsEntity, Premise, Test, ValueTest, in_order
from nsrules.predictors.files import check_keys, checked_number, checked_relation, numbered_items
from nsrules.rules.premise_text import variable_names
from nsrules.settings import MAX_BODY_LENGTH

_LINKED = "linked"
_ASCII_SIGNS = {"≥": ">=", ">": ">", "≤": "<=", "<": "<", "=": "=", WITHIN: WITHIN}


def step_json(step: int, relations: Names) -> object:
    """Convert a step to JSON."""
    if step == 2 * len(relations):
        return _LINKED
    if step < len(relations):
        return {"forward": relations[step]}
    return {"backward": relations[step - len(relations)]}


def _test_json(test: Test, variables: list[str], relations: Names) -> dict[str, Any]:
    written: dict[str, Any] = {"of": variables[test.variable]}
    if isinstance(test, IsEntity):
        written["is"] = test.entity
    elif isinstance(test, HasFact):
        if test.through is not None:
            written["through"] = step_json(test.through, relations)
        written["has"] = step_json(test.step, relations)
        if test.entity is not None:
            written["entity"] = test.entity
        if test.at_least > 1:
            written["at_least"] = test.at_least
    elif isinstance(test, ValueTest):
        value = date_text(float(test.value)) if test.kind == "date" else test.value
        written |= {"attribute": test.attribute, "sign": _ASCII_SIGNS[test.sign], "value": value}
    else:
        written["attribute"] = test.attribute
        written["minus"] = {"of": variables[test.other_variable], "attribute": test.other_attribute}
        written |= {"sign": _ASCII_SIGNS[test.sign], "value": test.amount}
        if test.unit in DATE_UNITS:
            written["unit"] = test.unit
    return written


def premise_tests_json(premise: Premise, relations: Names) -> list[dict[str, Any]]:
    """Convert a premise's tests to JSON."""
    return [_test_json(test, variable_names(premise), relations) for test in premise.tests]


def read_step(value: object, where: str, relations: Names) -> int:
    """Read a step. `where` is its location in the file, for error messages."""
    if value == _LINKED:
        return 2 * len(relations)
    if not isinstance(value, dict) or len(value) != 1:
        raise InputError(f'{where}: expected {{"forward": NAME}}, {{"backward": NAME}} or "linked", got {value!r:.60}.')
    check_keys(value, where, optional=("forward", "backward"))
    if "forward" in value:
        return checked_relation(value["forward"], where, relations)
    return len(relations) + checked_relation(value["backward"], where, relations)


def _one_of(value: object, choices: list[str], where: str) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{where}: expected one of {', '.join(choices)}, got {value!r:.60}.")
    return value


def _read_text(value: object, where: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{where}: expected text in quotes, got {value!r:.60}.")
    return value


def _read_variable(test: dict[str, Any], where: str, untested: Premise) -> int:
    variables = variable_names(untested)
    return variables.index(_one_of(test["of"], variables, f"{where}, of"))


def _read_attribute(test: dict[str, Any], where: str, attributes: Attributes) -> str:
    name = _read_text(test["attribute"], f"{where}, attribute")
    if name not in attributes:
        raise InputError(f"{where}: unknown attribute {name!r}.{suggest(name, attributes)}")
    return name


def _read_sign(test: dict[str, Any], where: str, kind: str) -> str:
    signs = {text: sign for sign, text in _ASCII_SIGNS.items() if sign != WITHIN or "minus" in test}
    return signs[_one_of(test["sign"], ["="] if kind == "category" else list(signs), f"{where}, sign")]


def _read_value_test(test: dict[str, Any], where: str, untested: Premise, attributes: Attributes) -> ValueTest:
    check_keys(test, where, required=("of", "attribute", "sign", "value"))
    attribute = _read_attribute(test, where, attributes)
    kind = attributes[attribute].kind
    value: float | str
    if kind == "number":
        value = checked_number(test["value"], f"{where}, value", signed=True)
    else:
        value = _read_text(test["value"], f"{where}, value")
    if kind == "date":
        try:
            value = parse_date(test["value"])
        except ValueError as error:
            raise InputError(f"{where}, value: expected a date such as 2020-01-31, got {value!r:.60}.") from error
    return ValueTest(_read_variable(test, where, untested), attribute, kind, _read_sign(test, where, kind), value)


def _read_comparison(test: dict[str, Any], where: str, untested: Premise, attributes: Attributes) -> Comparison:
    check_keys(test, where, required=("of", "attribute", "minus", "sign", "value"), optional=("unit",))
    other = check_keys(test["minus"], f"{where}, minus", required=("of", "attribute"))
    variable = _read_variable(test, where, untested)
    other_variable = _read_variable(other, f"{where}, minus", untested)
    if not untested.may_compare(variable, other_variable):
        raise InputError(f"{where}: a test compares X with Y, or two variables that one step joins.")
    attribute = _read_attribute(test, where, attributes)
    other_attribute = _read_attribute(other, f"{where}, minus", attributes)
    kind = attributes[attribute].kind
    if attributes[other_attribute].kind != kind:
        raise InputError(f"{where}: {attribute!r} is a {kind}, but {other_attribute!r} is not.")

    unit: str = kind
    if kind == "date":
        unit = _one_of(test.get("unit"), list(DATE_UNITS), f"{where}, unit")
    elif "unit" in test:
        raise InputError(f'{where}: only a difference of dates has a "unit".')
    amount = checked_number(test["value"], f"{where}, value", signed=True)
    if kind == "category" and amount != 0:
        raise InputError(f'{where}: two categories can only be equal, which is the "value" 0.')
    sign = _read_sign(test, where, kind)
    return Comparison(variable, attribute, other_variable, other_attribute, sign, amount, unit)


def _read_fact_test(test: dict[str, Any], where: str, variable: int, relations: Names) -> HasFact:
    required = ("of", "has", "entity") if "through" in test else ("of", "has")
    check_keys(test, where, required, optional=("entity", "through", "at_least"))
    if _LINKED in (test["has"], test.get("through")):
        raise InputError(f'{where}: a test names its relation, so it cannot have a "linked" step.')
    entity = _read_text(test["entity"], f"{where}, entity") if "entity" in test else None
    through = read_step(test["through"], where, relations) if "through" in test else None
    at_least = checked_number(test.get("at_least", 1.0), f"{where}, at_least")
    if not at_least.is_integer() or at_least < 1 or (at_least > 1 and through is None):
        raise InputError(f'{where}: "at_least" is a whole number above 0, of the neighbours that "through" leads to.')
    return HasFact(variable, read_step(test["has"], where, relations), entity, through, int(at_least))


def read_test(value: object, where: str, untested: Premise, relations: Names, attributes: Attributes) -> Test:
    """Read one test of a rule that has the variables of `untested`."""
    optional = ("is", "has", "entity", "through", "at_least", "attribute", "minus", "sign", "value", "unit")
    test = check_keys(value, where, required=("of",), optional=optional)
    variable = _read_variable(test, where, untested)
    if "is" in test:
        check_keys(test, where, required=("of", "is"))
        if variable not in (0, untested.last):
            raise InputError(f'{where}: only X or Y can be an entity. For the others, use "has" with "entity".')
        return IsEntity(variable, _read_text(test["is"], f"{where}, is"))
    if "has" in test:
        return _read_fact_test(test, where, variable, relations)
    if "minus" in test:
        return _read_comparison(test, where, untested, attributes)
    return _read_value_test(test, where, untested, attributes)


def read_premise(rule: dict[str, Any], where: str, relations: Names, attributes: Attributes) -> Premise:
    """Read a rule's "body", and its "tests" if it has any."""
    body = tuple(read_step(step, location, relations) for step, location in numbered_items(rule["body"], where, "step"))
    items = numbered_items(rule.get("tests", []), where, "test")
    if len(body) > MAX_BODY_LENGTH or not (body or items):
        raise InputError(
            f"{where}: a rule has 1 to {MAX_BODY_LENGTH} steps, not {len(body)}. With tests, it may have none."
        )
    tests = in_order(read_test(test, location, Premise(body), relations, attributes) for test, location in items)
    constants = [test.variable for test in tests if isinstance(test, IsEntity)]
    if len(set(constants)) < len(constants):
        raise InputError(f"{where}: one variable cannot be two entities.")
    return Premise(body, tests)

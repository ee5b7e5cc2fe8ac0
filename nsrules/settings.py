"""The learning settings, in one table that serves command-line flags, config files and keyword arguments."""

import dataclasses
import math
import numbers
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from nsrules.errors import InputError, suggest
from nsrules.methods import DEFAULT_METHOD, METHODS

MAX_BODY_LENGTH = 12
# The keywords of `load_data` that control parsing.
READING_OPTIONS = ("columns", "delimiter", "encoding", "header", "label_from")

Value = TypeVar("Value")
# A parser takes text or a value. It returns the checked value, or raises a ValueError that says what it expected.
Parser = Callable[[Any], Any]


def integer_parser(minimum: int, maximum: float = math.inf) -> Parser:
    """Make a parser of the integers from `minimum` to `maximum`."""
    expected = f"a whole number from {minimum} to {maximum}"
    if maximum == math.inf:
        expected = f"a whole number of at least {minimum}"

    def parse(value: Any) -> int:
        is_digits = isinstance(value, str) and value.isdecimal()
        is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
        if (is_digits or is_integer) and minimum <= int(value) <= maximum:
            return int(value)
        raise ValueError(expected)

    return parse


def _number(expected: str, is_allowed: Callable[[float], bool]) -> Parser:
    def parse(value: Any) -> float:
        try:
            number = float(value)
        except (TypeError, ValueError) as error:
            raise ValueError(expected) from error
        if math.isfinite(number) and is_allowed(number):
            return number
        raise ValueError(expected)

    return parse


_positive = _number("a number above 0", lambda number: number > 0)
_not_negative = _number("a number of at least 0", lambda number: number >= 0)
_share = _number("a number from 0 to below 1", lambda number: 0 <= number < 1)


def _one_of(*choices: str) -> Parser:
    def parse(value: Any) -> str:
        if value not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return value

    return parse


def switch(value: Any) -> bool:
    """Parse true, false, yes or no."""
    word = str(value).lower()
    if word not in ("true", "false", "yes", "no"):
        raise ValueError("true or false")
    return word in ("true", "yes")


def _one_or_more(parse_one: Parser) -> Parser:
    def parse(value: Any) -> tuple:
        values = value if isinstance(value, list | tuple) else [value]
        return tuple(parse_one(one) for one in values)

    return parse


def _triple(value: Any) -> list[str]:
    """Parse a fact. It stays a list, so that it compares equal after a round trip through JSON."""
    if (
        not isinstance(value, list | tuple)
        or len(value) != 3
        or not all(isinstance(name, str) and name for name in value)
    ):
        raise ValueError("a list of facts, each as [head, relation, tail]")
    return list(value)


def _controller(value: Any) -> Any:
    if not isinstance(value, str) and not callable(value):
        raise ValueError("table, lstm, bilstm or an import path")
    return value


def _aggregation(value: Any) -> str:
    if not re.fullmatch(r"max|noisy-or(-[1-9]\d{0,5})?", str(value)):
        raise ValueError("max, noisy-or, or noisy-or-N for the N best rules")
    return value


def _setting(parse: Parser, meaning: str, default: Any = None) -> Any:
    return dataclasses.field(default=default, metadata={"parse": parse, "meaning": meaning})


@dataclass(frozen=True)
class Settings:
    """The settings of all methods. None means the method's default. `METHODS` lists the settings of each method."""

    method: str = _setting(_one_of(*METHODS), f"one of {', '.join(METHODS)} (default {DEFAULT_METHOD})", DEFAULT_METHOD)
    relation: tuple[str, ...] = _setting(_one_or_more(str), "learn only this relation; may be repeated", default=())
    exclude: tuple[str, ...] = _setting(
        _one_or_more(str), "keep this relation's facts out of all rules and priors; may be repeated", default=()
    )
    extra_fact: tuple[list[str], ...] = _setting(
        _one_or_more(_triple), "add this fact to the training facts; may be repeated", default=()
    )
    length: int | None = _setting(integer_parser(1, MAX_BODY_LENGTH), "maximum number of relations in a rule's body")
    rank: int | None = _setting(integer_parser(1, 256), "number of chains per relation and direction")
    controller: Any = _setting(_controller, "table, lstm, bilstm, or module:Class of your own")
    seconds: float | None = _setting(_positive, "time limit for learning (default: set by the size of the data)")
    epochs: int | None = _setting(
        integer_parser(1), "passes over the training queries; slices of mining for anyburl, EM rounds for rnnlogic"
    )
    steps: tuple[int, ...] | None = _setting(
        _one_or_more(integer_parser(0)), "batches per round, as recorded to reproduce a run"
    )
    batch_size: int | None = _setting(integer_parser(1), "queries per batch; each fact gives two")
    learning_rate: float | None = _setting(_positive, "Adam's learning rate")
    seed: int = _setting(
        integer_parser(0, 2**32 - 1), "random seed; reproduces any run without a time limit (default 0)", default=0
    )
    keep: int | None = _setting(
        integer_parser(1), "relations kept per step after pruning; more gives a larger, more accurate model"
    )
    damping: float | None = _setting(_not_negative, "how strongly paths through high-degree entities are down-weighted")
    decay: float | None = _setting(_not_negative, "weight decay")
    no_return: bool | None = _setting(switch, "forbid paths that return to the query entity")
    widest: int | None = _setting(
        integer_parser(0, 2**31), "paths skip a relation at entities with more edges of it than this; 0: no limit"
    )
    conditions: int | None = _setting(integer_parser(0, 64), "learned conditions on a path's entities, per rule")
    rivals: int | None = _setting(
        integer_parser(0), "negative samples that training compares an answer with; 0: all entities"
    )
    dropout: float | None = _setting(_share, "edge dropout: the share of facts removed in each training step")
    focus: float | None = _setting(_share, "how strongly the loss down-weights queries that it gets very wrong")
    members: int | None = _setting(
        integer_parser(1, 64), "ensemble size: runs from different seeds whose rules are pooled"
    )
    normalize: bool | None = _setting(switch, "divide the state by its sum after each hop")
    stay: bool | None = _setting(switch, "give Neural-LP an identity operator")
    head_only: tuple[str, ...] = _setting(_one_or_more(str), "keep this relation out of rule bodies", default=())
    open_length: int | None = _setting(
        integer_parser(0, MAX_BODY_LENGTH), "maximum length of a path to any constant or a free variable"
    )
    closed_length: int | None = _setting(
        integer_parser(0, MAX_BODY_LENGTH), "maximum length of a path to the head's own constant"
    )
    pessimism: float | None = _setting(_not_negative, "smoothing: added to the denominator of a rule's confidence")
    min_support: int | None = _setting(integer_parser(1), "minimum number of correct predictions per rule")
    identity: bool | None = _setting(switch, "object identity: variables take different entities")
    aggregation: str | None = _setting(_aggregation, "max, noisy-or, or noisy-or-N for the N best rules")
    rules: int | None = _setting(integer_parser(1), "maximum number of rules per relation")
    tests: int | None = _setting(
        integer_parser(0, 2), "maximum number of tests per plain rule, such as salary(X) ≥ 90,000; 0: paths only"
    )
    no_linked: bool | None = _setting(switch, "learn no rule with the wildcard step `linked`")
    no_constants: bool | None = _setting(
        switch, "learn no rule with constants, such as instrument(X, piano) ← occupation(X, pianist)"
    )
    with_rule: tuple[str, ...] = _setting(_one_or_more(str), "also try this rule; may be repeated", default=())
    without_rule: tuple[str, ...] = _setting(_one_or_more(str), "keep this rule out; may be repeated", default=())
    fitted_facts: tuple[int, ...] | None = _setting(
        _one_or_more(integer_parser(0)),
        "facts sampled to fit each relation's plain rules: one number, or one per relation",
    )
    effort: float | None = _setting(_positive, "scales the work of each stage; 1 is about two minutes")
    generator: str | None = _setting(_one_of("lstm", "table"), "lstm or table")
    warm_start: bool | None = _setting(switch, "first fit the generator to mined rules")
    contribution: str | None = _setting(_one_of("reasoner", "counted"), "reasoner or counted")
    prior_weight: float | None = _setting(_not_negative, "the log prior's weight in the E-step")
    select: int | None = _setting(integer_parser(1), "refit on this many best rules, not on all")
    device: str = _setting(_one_of("auto", "cpu", "cuda"), "auto, cpu or cuda; auto is the CPU", default="auto")
    backend: str = _setting(_one_of("auto", "sparse", "fused"), "auto, sparse or fused", default="auto")
    threads: int | None = _setting(integer_parser(1, 1024), "CPU threads (default: all cores)")

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "Settings":
        """Validate the `given` settings, as text or values. A setting that the method would ignore is an error."""
        values = {}
        for name, value in given.items():
            if name not in FIELDS:
                raise InputError(f"Unknown setting {name!r}.{suggest(name, FIELDS)}")
            if value is not None:
                values[name] = _parse_one(name, value)
        settings = cls(**values)

        method = METHODS[settings.method]
        for name in values:
            if not method.takes(name):
                methods = ", ".join(other for other in METHODS if METHODS[other].takes(name))
                raise InputError(f"The method {settings.method} has no setting {name}; it is for {methods}.")
        if settings.device == "cuda" and "cuda" not in method.devices:
            raise InputError(f"The method {settings.method} runs on the CPU only.")
        if settings.steps is not None and (settings.seconds or settings.epochs):
            raise InputError("The setting steps fixes a run's length by itself. Leave out seconds and epochs.")
        return settings

    def filled(self, **defaults: Any) -> "Settings":
        """Return a copy in which the `defaults` replace the settings that are None."""
        unset = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return dataclasses.replace(self, **unset)

    def replaying(self, plan: Any, **extent: Any) -> "Settings":
        """Return the settings that reproduce a run regardless of the machine's speed.

        `plan` is the method's dataclass of resolved options: each field that has a setting's name gives that setting
        its value. `extent` holds the settings that say how far the run got, such as `steps` or `epochs`.
        """
        planned = {name: value for name, value in vars(plan).items() if name in FIELDS}
        unbounded: dict[str, Any] = {"seconds": None, "epochs": None, "steps": None}
        return dataclasses.replace(self, **(planned | unbounded | extent))

    def to_dict(self) -> dict[str, Any]:
        """Return what a config file would hold: the method's settings that have a value."""
        values = {}
        for name in FIELDS:
            value = getattr(self, name)
            if value is None or value == () or not METHODS[self.method].takes(name):
                continue
            if isinstance(value, tuple):
                value = list(value)
            elif callable(value):
                value = _import_path(value)
            values[name] = value
        return values


FIELDS = {field.name: field for field in dataclasses.fields(Settings)}


def given_or(setting: Value | None, default: Value) -> Value:
    """Return the user's `setting`, or the `default` if it is None. Unlike `or`, this keeps 0 and False."""
    return default if setting is None else setting


def _parse_one(name: str, value: Any) -> Any:
    try:
        return FIELDS[name].metadata["parse"](value)
    except ValueError as error:
        raise InputError(f"The setting {name} must be {error}, got {value!r}.") from error


def _import_path(controller: Any) -> str:
    """Return module:name for a class or a function. For an instance, return that of its class."""
    if not hasattr(controller, "__qualname__"):
        controller = type(controller)
    return f"{controller.__module__}:{controller.__qualname__}"


def with_config(config: str | Path | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of the YAML or JSON file `config`, overridden by those `given`."""
    # None overrides nothing. An unknown name is kept even so, for `Settings.parse` to refuse.
    given = {name: value for name, value in given.items() if value is not None or name not in FIELDS}
    if config is None:
        return given
    from_file = _read_config(config)
    if "seconds" in given or "epochs" in given:  # a new budget replaces the recorded steps
        from_file.pop("steps", None)
    return from_file | given


def _read_config(config: str | Path) -> dict[str, Any]:
    import yaml  # imported here because the worked cases must run without PyYAML

    try:
        # BaseLoader keeps every value as text for its setting to parse, since a relation may be called 007 or no.
        found = yaml.load(Path(config).read_bytes(), yaml.BaseLoader) or {}
    except OSError as error:
        raise InputError(f"Cannot read {config}: {error.strerror}.") from error
    except yaml.YAMLError as error:
        raise InputError(f"{config} is not valid YAML: {' '.join(str(error).split())}") from error
    except RecursionError as error:
        raise InputError(f"{config} is nested too deeply. It must hold lines such as 'rank: 3'.") from error
    if not isinstance(found, dict):
        raise InputError(f"{config} must hold lines such as 'rank: 3'.")
    settings = {}
    for name, value in found.items():
        is_unset = value in ("", "null")
        settings[name.replace("-", "_")] = None if is_unset else value
    return settings

"""Everything that steers learning, in one table that serves flags, config files and keyword arguments alike."""

import dataclasses
import math
import numbers
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from nsrules.errors import InputError, suggest

METHODS = ("signed-drum", "drum", "neural-lp", "anyburl", "rnnlogic")
_SIGNED, _MASS, _MINER, _RNNLOGIC = ("signed-drum",), ("drum", "neural-lp"), ("anyburl",), ("rnnlogic",)
_CHAINS = _SIGNED + _MASS
MOST_STEPS = 12

Parser = Callable[[Any], Any]


def whole(least: int, most: float = math.inf) -> Parser:
    def parse(value: Any) -> int:
        digits = isinstance(value, str) and value.isdecimal()
        if (digits or (isinstance(value, numbers.Integral) and not isinstance(value, bool))) and least <= int(
            value
        ) <= most:
            return int(value)
        raise ValueError(
            f"a whole number of at least {least}" if most == math.inf else f"a whole number from {least} to {most}"
        )

    return parse


def _real(zero_too: bool) -> Parser:
    def parse(value: Any) -> float:
        try:
            number = float(value)
        except (TypeError, ValueError):
            number = math.nan
        if math.isfinite(number) and (number > 0 or (zero_too and number == 0)):
            return number
        raise ValueError("a number of at least 0" if zero_too else "a number above 0")

    return parse


def _share(value: Any) -> float:
    with suppress(ValueError):
        if (share := _real(True)(value)) < 1:
            return share
    raise ValueError("a number from 0 to below 1")


def _one_of(*choices: str) -> Parser:
    def parse(value: Any) -> str:
        if value not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return value

    return parse


def switch(value: Any) -> bool:
    if str(value).lower() not in ("true", "false", "yes", "no"):
        raise ValueError("true or false")
    return str(value).lower() in ("true", "yes")


def _several(parse: Parser) -> Parser:
    return lambda value: tuple(map(parse, value if isinstance(value, list | tuple) else [value]))


def _controller(value: Any) -> Any:
    if not isinstance(value, str) and not callable(value):
        raise ValueError("table, lstm, bilstm or an import path")
    return value


def _aggregation(value: Any) -> str:
    if not re.fullmatch(r"max|noisy-or(-[1-9]\d{0,5})?", str(value)):
        raise ValueError("max, noisy-or, or noisy-or-N for the N best rules")
    return value


def _setting(parse: Parser, meaning: str, methods: tuple[str, ...] = METHODS, default: Any = None) -> Any:
    return dataclasses.field(default=default, metadata={"parse": parse, "meaning": meaning, "methods": methods})


@dataclass(frozen=True)
class Settings:
    """None leaves the choice to the method."""

    method: str = _setting(
        _one_of(*METHODS), f"one of {', '.join(METHODS)}; the first is the default", default="signed-drum"
    )
    relation: tuple[str, ...] = _setting(_several(str), "learn only this relation; may be repeated", default=())
    length: int | None = _setting(whole(1, MOST_STEPS), "the most relations in a rule's body")
    rank: int | None = _setting(whole(1, 256), "chains for each relation and direction", _CHAINS)
    controller: Any = _setting(_controller, "table, lstm, bilstm, or module:Class of your own", _CHAINS)
    seconds: float | None = _setting(_real(False), "time for learning, validation included")
    epochs: int | None = _setting(
        whole(1), "passes over the training queries; slices for anyburl, EM rounds for rnnlogic"
    )
    steps: tuple[int, ...] | None = _setting(
        _several(whole(0)), "batches in each round, as recorded to replay a run", _CHAINS + _RNNLOGIC
    )
    batch_size: int | None = _setting(whole(1), "queries in a batch; a fact gives two", _CHAINS)
    learning_rate: float | None = _setting(_real(False), "Adam's learning rate", _CHAINS)
    seed: int = _setting(whole(0, 2**32 - 1), "repeats a run that is bounded by epochs (default 0)", default=0)
    keep: int | None = _setting(whole(1), "named relations a step: more is larger and more accurate", _SIGNED)
    damping: float | None = _setting(_real(True), "how much less a path through a hub counts", _SIGNED)
    decay: float | None = _setting(_real(True), "weight decay", _SIGNED + _RNNLOGIC)
    no_return: bool | None = _setting(switch, "bar paths from stepping back onto the asked entity", _SIGNED)
    widest: int | None = _setting(
        whole(0, 2**31), "no path follows a relation from an entity with more facts of it than this; 0: no cut", _SIGNED
    )
    conditions: int | None = _setting(whole(0, 64), "conditions on a path's entities, for each rule", _SIGNED)
    rivals: int | None = _setting(whole(0), "entities that training compares an answer with; 0: all", _SIGNED)
    dropout: float | None = _setting(_share, "the share of facts that a training step does not see", _SIGNED)
    focus: float | None = _setting(_share, "how much less training heeds a query that it gets very wrong", _SIGNED)
    members: int | None = _setting(whole(1, 64), "runs from different seeds whose rules are pooled", _SIGNED)
    normalize: bool | None = _setting(switch, "divide the state by its sum after each hop", _MASS)
    stay: bool | None = _setting(switch, "give Neural-LP an operator that stays put", ("neural-lp",))
    head_only: tuple[str, ...] = _setting(_several(str), "keep this relation out of bodies", _MINER + _RNNLOGIC, ())
    open_length: int | None = _setting(whole(0, MOST_STEPS), "longest path to any constant or a free variable", _MINER)
    closed_length: int | None = _setting(whole(0, MOST_STEPS), "longest path to the head's own constant", _MINER)
    pessimism: float | None = _setting(_real(True), "added to a rule's predictions in its confidence", _MINER)
    min_support: int | None = _setting(whole(1), "correct predictions that a rule needs", _MINER)
    identity: bool | None = _setting(switch, "object identity: variables take different entities", _MINER)
    aggregation: str | None = _setting(_aggregation, "max, noisy-or, or noisy-or-N for the N best rules", _MINER)
    rules: int | None = _setting(whole(1), "rules for each relation and direction", _RNNLOGIC)
    effort: float | None = _setting(_real(False), "scales the work of each stage; 1 is about two minutes", _RNNLOGIC)
    generator: str | None = _setting(_one_of("lstm", "table"), "lstm or table", _RNNLOGIC)
    warm_start: bool | None = _setting(switch, "first fit the generator to mined rules", _RNNLOGIC)
    contribution: str | None = _setting(_one_of("reasoner", "counted"), "reasoner or counted", _RNNLOGIC)
    prior_weight: float | None = _setting(_real(True), "the log prior's weight in the E-step", _RNNLOGIC)
    select: int | None = _setting(whole(1), "refit on this many best rules, not on all", _RNNLOGIC)
    device: str = _setting(_one_of("auto", "cpu", "cuda"), "auto, cpu or cuda", default="auto")
    backend: str = _setting(_one_of("auto", "sparse", "fused"), "auto, sparse or fused", _CHAINS, "auto")
    threads: int | None = _setting(whole(1, 1024), "CPU threads (default: all cores)")

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "Settings":
        """Check settings that come as text or as values. One that the method would ignore is refused."""
        values = {}
        for name, value in given.items():
            if name not in FIELDS:
                raise InputError(f"Unknown setting {name!r}.{suggest(name, FIELDS)}")
            if value is not None:
                try:
                    values[name] = FIELDS[name].metadata["parse"](value)
                except ValueError as error:
                    raise InputError(f"The setting {name} must be {error}, got {value!r}.") from error
        settings = cls(**values)
        for name in values:
            if settings.method not in (methods := FIELDS[name].metadata["methods"]):
                raise InputError(f"The method {settings.method} has no setting {name}; it is for {', '.join(methods)}.")
        if settings.method == "anyburl" and settings.device == "cuda":
            raise InputError("The method anyburl runs on the CPU only.")
        if settings.steps is not None and (settings.seconds or settings.epochs):
            raise InputError("The setting steps fixes a run's length by itself. Leave out seconds and epochs.")
        return settings

    def filled(self, **defaults: Any) -> "Settings":
        """These settings, with the defaults wherever the user left the choice open."""
        return dataclasses.replace(self, **{k: value for k, value in defaults.items() if getattr(self, k) is None})

    def to_dict(self) -> dict[str, Any]:
        """What a config file would hold."""
        values = {name: value for name in FIELDS if (value := getattr(self, name)) not in (None, ())}
        values = {name: value for name, value in values.items() if self.method in FIELDS[name].metadata["methods"]}
        if not isinstance(controller := values.get("controller", ""), str):
            kind = controller if hasattr(controller, "__qualname__") else type(controller)
            values["controller"] = f"{kind.__module__}:{kind.__qualname__}"
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


FIELDS = {field.name: field for field in dataclasses.fields(Settings)}


def with_config(config: str | Path | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a YAML or JSON file, overridden by those given."""
    given = {name: value for name, value in given.items() if value is not None or name not in FIELDS}
    if config is None:
        return given
    try:
        # Every value stays text until its own setting reads it: a relation may be called 007 or no.
        found = yaml.load(Path(config).read_bytes(), yaml.BaseLoader) or {}
    except OSError as error:
        raise InputError(f"Cannot read {config}: {error.strerror}.") from error
    except yaml.YAMLError as error:
        raise InputError(f"{config} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(found, dict):
        raise InputError(f"{config} must hold lines such as 'rank: 3'.")
    found = {name.replace("-", "_"): None if value in ("", "null") else value for name, value in found.items()}
    if given.keys() & {"seconds", "epochs"}:
        found.pop("steps", None)
    return {**found, **given}

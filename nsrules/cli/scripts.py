"""The training scripts: a worked case on the academic graph or, with --data, a full run."""

import logging
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nsrules.cli.arguments import DATA, Parser, add_force, add_reading, add_settings, given_settings
from nsrules.cli.printing import show
from nsrules.cli.running import guarded
from nsrules.errors import InputError
from nsrules.settings import Settings, with_config
from nsrules.util.progress import log


def train(method: str, case: str, argv: Sequence[str] | None = None) -> int:
    """Run the script of DRUM or Neural-LP under autograd, with a default worked `case`. Return the exit status."""
    parser = _parser(method, f"the {case} case")
    parser.add_argument("--case", choices=["acadLine", "grandAdvisor"], help=f"the worked case (default {case})")
    return guarded(lambda: _run_differentiable(method, case, parser.parse_args(argv)))


def train_symbolic(method: str, case_config: Path, argv: Sequence[str] | None = None) -> int:
    """Run the script of the miner or RNNLogic, whose worked case is set up by the config file `case_config`."""
    parser = _parser(method, f"the small example of {case_config.name}")
    return guarded(lambda: _run_symbolic(method, case_config, parser.parse_args(argv)))


def _parser(method: str, case: str) -> Parser:
    parser = Parser(description=f"Train {method}. With no --data, run {case} on the academic graph.")
    parser.add_argument("--data", help=DATA)
    parser.add_argument("--out", metavar="MODEL", help="with --data, save the model in this folder")
    add_force(parser)
    parser.add_argument("--resume", action="store_true", help="continue from the checkpoint beside --out")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_settings(parser, method)
    add_reading(parser)
    return parser


# The functions below import after parsing, so that --help is instant and a case needs only the packages that it uses.


def _run_differentiable(method: str, default_case: str, options: Namespace) -> None:
    settings = {"backend": "sparse", **_settings(method, options.config, options)}
    if options.data is None:
        _refuse_outputs(options)
        from nsrules.worked_cases.chains import run_case

        show(run_case(options.case or default_case, Settings.parse(settings)), options.json)
    elif options.case:
        raise InputError("Give either --case or --data, not both.")
    else:
        _learn(options, settings)


def _run_symbolic(method: str, case_config: Path, options: Namespace) -> None:
    if options.data is not None:
        _learn(options, _settings(method, options.config, options))
        return
    _refuse_outputs(options)
    settings = Settings.parse(_settings(method, options.config or case_config, options))
    from nsrules.worked_cases import em, mining

    log.setLevel(logging.WARNING)  # the tables repeat what the log would say. `guarded` restores the level
    show(mining.run_case(settings) if method == "anyburl" else em.run_case(settings), options.json)


def _settings(method: str, config: str | Path | None, options: Namespace) -> dict[str, Any]:
    settings = {"method": method, **with_config(config, given_settings(options))}
    if settings["method"] != method:
        raise InputError(f"{config} is for the method {settings['method']}; this script trains {method}.")
    return settings


def _refuse_outputs(options: Namespace) -> None:
    if options.out or options.names or options.resume:
        raise InputError("--out, --names and --resume go with --data.")


def _learn(options: Namespace, settings: dict[str, Any]) -> None:
    from nsrules.cli.learning import learn_and_report

    learn_and_report(options, settings)

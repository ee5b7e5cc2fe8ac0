"""The training scripts: a worked case on the academic graph or, with --data, a full run. Both use autograd."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from nsrules.cli.arguments import DATA, Parser, add_force, add_reading, add_settings, given_settings
from nsrules.cli.printing import show
from nsrules.cli.running import guarded
from nsrules.errors import InputError
from nsrules.settings import Settings, with_config


def train(method: str, case: str, argv: Sequence[str] | None = None) -> int:
    """Run the script of one `method`, whose worked `case` is the default. Return the exit status."""
    return guarded(lambda: _run(method, case, _parser(method, case).parse_args(argv)))


def _parser(method: str, case: str) -> Parser:
    parser = Parser(description=f"Train {method}. With no --data, run the {case} case on the academic graph.")
    parser.add_argument("--data", help=DATA)
    parser.add_argument("--case", choices=["acadLine", "grandAdvisor"], help=f"the worked case (default {case})")
    parser.add_argument("--out", metavar="MODEL", help="with --data, save the model in this folder")
    add_force(parser)
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint beside --out")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_settings(parser, method)
    add_reading(parser)
    return parser


def _run(method: str, default_case: str, options: Namespace) -> None:
    settings = {"method": method, "backend": "sparse", **with_config(options.config, given_settings(options))}
    if settings["method"] != method:
        raise InputError(f"{options.config} is for the method {settings['method']}; this script trains {method}.")
    if options.data is None:
        _run_worked_case(options.case or default_case, options, settings)
    elif options.case:
        raise InputError("Give either --case or --data, not both.")
    else:
        from nsrules.cli.learning import learn_and_report  # after parsing, so that --help is instant

        learn_and_report(options, settings)


def _run_worked_case(case: str, options: Namespace, settings: dict[str, Any]) -> None:
    if options.out or options.names or options.resume:
        raise InputError("--out, --names and --resume go with --data.")
    from nsrules.training.worked_cases.chains import run_case

    show(run_case(case, Settings.parse(settings)), options.json)

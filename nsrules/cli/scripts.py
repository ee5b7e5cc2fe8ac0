"""The training scripts: a worked case on the academic graph or, with --data, a full run. Both use autograd."""

from collections.abc import Sequence

from nsrules.cli.arguments import DATA, Parser, add_force, add_reading, add_settings, given_settings
from nsrules.cli.running import guarded, show
from nsrules.errors import InputError
from nsrules.methods import METHODS
from nsrules.settings import FIELDS, Settings, with_config


def train(method: str, case: str, argv: Sequence[str] | None = None) -> int:
    parser = Parser(description=f"Train {method}. With no --data, run the {case} case on the academic graph.")
    parser.add_argument("--data", help=DATA)
    parser.add_argument("--case", choices=["acadLine", "grandAdvisor"], help=f"the worked case (default {case})")
    parser.add_argument("--out", metavar="MODEL", help="with --data, save the model in this folder")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_settings(parser, ("method", *(name for name in FIELDS if not METHODS[method].takes(name))))

    add_force(parser)
    add_reading(parser)
    parser.set_defaults(resume=False)

    def run() -> None:
        options = parser.parse_args(argv)
        settings = {"method": method, "backend": "sparse", **with_config(options.config, given_settings(options))}
        if settings["method"] != method:
            raise InputError(f"{options.config} is for the method {settings['method']}; this script trains {method}.")
        if options.data is None:
            if options.out or options.names:
                raise InputError("--out and --names go with --data.")
            from nsrules.training.worked_cases import run_case

            show(run_case(options.case or case, Settings.parse(settings)), options.json)
            return
        if options.case:
            raise InputError("Give either --case or --data, not both.")
        from nsrules.cli.commands import learn_and_report

        learn_and_report(options, settings)

    return guarded(run)

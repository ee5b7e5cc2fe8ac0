"""The argument parser: the commands and their options."""

from argparse import Action, ArgumentParser, Namespace
from typing import Any, NoReturn

from nsrules.errors import InputError
from nsrules.methods import COMMON_SETTINGS, METHODS
from nsrules.settings import FIELDS, READING_OPTIONS, switch

DATA = "a file of triples, a folder of splits or of Neo4j files, or a name such as family-trees or wn18rr"


class Parser(ArgumentParser):
    """A parser that raises `InputError`. It accepts no abbreviated options, which a new option could break."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


class _Once(Action):
    """Stores an option's value, and rejects a second one, which would silently replace the first."""

    def __call__(self, parser: ArgumentParser, options: Namespace, value: Any, flag: str | None = None) -> None:
        if getattr(options, self.dest) not in (None, value):
            parser.error(f"{flag} takes one value, and is given twice")
        setattr(options, self.dest, value)


def main_parser() -> Parser:
    """Make the parser of `nsrules`. Each command is run by the function of the same name in `cli.commands`."""
    parser = Parser(prog="nsrules", description="Learn readable rules from a knowledge graph, and predict with them.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, job, add_arguments in (
        ("learn", "learn rules from a graph, and save the model", _learn),
        ("evaluate", "rank the held-out facts against all entities, or against a list", _evaluate),
        ("rules", "show the learned rules, with their support and confidence", _rules),
        ("predict", "rank tails, heads, or the relations between two entities", _predict),
        ("explain", "show the rules and facts behind one score", _explain),
        ("score", "score triples, or list the graph's most doubtful facts", _score),
        ("complete", "list the most probable new facts of the whole graph", _complete),
        ("update", "add or remove facts and rules, without retraining", _update),
        ("audit", "rank with the extracted rules alone, and compare them with the model", _model_and_split),
        ("count", "compute the exact support and confidence of the rules in a file", _count),
        ("compare", "compare methods on the same split and budget", _compare),
        ("report", "write one HTML page about a model, or about your own list of facts", _report),
        ("inspect", "show what was read, what was left out, and the graph's statistics", _add_data),
        ("split", "write a seeded split of a graph", _split),
    ):
        command = commands.add_parser(name, help=job, description=f"{job[0].upper()}{job[1:]}.")
        add_arguments(command)
        command.add_argument("--json", action="store_true", help="print JSON, one object per line")
        add_reading(command)
    return parser


# Each command's own arguments.


def _learn(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s DATA --out MODEL [--method METHOD] [--seconds SECONDS] [other options]"
    _add_data(parser)
    _add_out(parser, "MODEL", "the folder to write")
    parser.add_argument("--resume", action="store_true", help="continue from the checkpoint of a run that was killed")
    add_settings(parser)


def _model_and_split(parser: ArgumentParser) -> None:
    _add_model(parser)
    parser.add_argument("--split", choices=["valid", "test"], default="test")


def _evaluate(parser: ArgumentParser) -> None:
    _model_and_split(parser)
    _add_candidates(parser)
    _add_side(parser, "both", "the end of each fact to rank")


def _rules(parser: ArgumentParser) -> None:
    _add_model(parser)
    _add_relations(parser)
    _add_top(parser, "rules per relation (default 6 in text, else all)")
    parser.add_argument(
        "--sort",
        choices=["share", "confidence", "support"],
        default="share",
        help="first the rules that matter most to the model (default), are most often right, or derive most facts",
    )
    parser.add_argument(
        "--format", choices=["text", "json", "anyburl", "prolog", "sparql", "cypher", "sql"], default="text"
    )
    parser.add_argument(
        "--facts", action="store_true", help="for sql, prolog, sparql or cypher: print the graph, not the rules"
    )
    parser.add_argument("--ids", action="store_true", help="in text, show the ids that `update --remove-rule` takes")
    parser.add_argument("--patterns", action="store_true", help="show the rulebook's full patterns")


def _predict(parser: ArgumentParser) -> None:
    _add_model(parser)
    _add_triple(parser, required=False)
    parser.add_argument(
        "--queries", action=_Once, metavar="FILE", help="a file of triples, each with ? in the position to predict"
    )
    _add_top(parser, "answers per query (default 10)", default="10")
    parser.add_argument(
        "--include-known", action="store_true", help="also rank the facts that are already in the graph"
    )
    _add_candidates(parser)


def _explain(parser: ArgumentParser) -> None:
    _add_model(parser)
    _add_triple(parser, required=True)
    _add_top(parser, "reasons (default: enough to explain the score to within 5%%)")
    parser.add_argument("--paths", metavar="N", help="paths per reason (default 1 in text, 3 in JSON)")
    parser.add_argument(
        "--via",
        action="append",
        metavar="RELATION",
        help="show only the rules that name this relation; may be repeated",
    )


def _score(parser: ArgumentParser) -> None:
    _add_model(parser)
    parser.add_argument("triples", nargs="?", metavar="TRIPLES", help="a file of triples")
    _add_relations(parser)
    _add_top(parser, "without TRIPLES, facts per verdict (default 20 in text, all in JSON)")


def _complete(parser: ArgumentParser) -> None:
    _add_model(parser)
    _add_out(parser, "FILE", "a .tsv, .csv, .parquet, .nt or .jsonl file to write (default: print)", required=False)
    _add_relations(parser)
    parser.add_argument(
        "--except", dest="except_", action="append", metavar="RELATION", help="leave out this relation; may be repeated"
    )
    _add_top(parser, "total number of facts (default 1000, or 20 in text, or all that reach --min-probability)")
    for end in ("head", "tail"):
        parser.add_argument(f"--per-{end}", metavar="N", help=f"list at most N facts with the same {end}")
    parser.add_argument("--min-probability", type=float, metavar="P", help="leave out less probable facts")
    parser.add_argument("--heads", metavar="N", help="for a quick look: sample only N heads per relation")
    _add_candidates(parser)
    _add_side(parser, "tail", "the end of a new fact that must be one of the --candidates")
    parser.add_argument("--no-mirrors", action="store_true", help="leave out facts that merely reverse a stated one")


def _update(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a folder that `learn` wrote, or a rule file with --data")
    _add_out(parser, "MODEL", "the folder to write, which may be the same")
    parser.add_argument(
        "--add-facts", action="append", metavar="DATA", help="in any form that `learn` reads; may be repeated"
    )
    parser.add_argument("--remove-facts", action="append", metavar="DATA", help="in the same forms; may be repeated")
    parser.add_argument(
        "--add-held-out", action="store_true", help="let answers use the model's valid and test facts too"
    )
    parser.add_argument(
        "--add-rule", action="append", default=[], metavar="RULE", help="as `rules` prints it; may be repeated"
    )
    parser.add_argument(
        "--remove-rule", action="extend", nargs="+", default=[], metavar="ID", help="one or more ids, or rules as text"
    )
    _add_attributes(parser, "the entities, to add or to replace")
    _add_names(parser)
    parser.add_argument("--data", action=_Once, help="the graph of a rule file")


def _count(parser: ArgumentParser) -> None:
    parser.add_argument("rules", metavar="RULES", help="a file of rules: bare, AnyBURL's, or as `rules` prints them")
    parser.add_argument("--data", action=_Once, required=True, help=DATA)
    _add_names(parser)
    _add_attributes(parser, "the entities")
    parser.add_argument("--identity", choices=["true", "false"], help="object identity (default: not for plain rules)")


def _compare(parser: ArgumentParser) -> None:
    _add_data(parser)
    parser.add_argument("--method", action="append", default=[], help="may be repeated (default: every method)")
    parser.add_argument("--config", action="append", default=[], metavar="FILE", help="may be repeated")
    parser.add_argument("--seeds", default="3", metavar="N", help="runs per method or config (default 3)")
    parser.add_argument("--seconds", metavar="N", help="time limit per run (default 30)")
    parser.add_argument("--epochs", metavar="N", help="epochs per run, in place of --seconds")
    parser.add_argument("--threads", metavar="N")
    _add_relations(parser)


def _report(parser: ArgumentParser) -> None:
    _add_model(parser)
    _add_out(parser, "FILE.html", "the page to write")
    parser.add_argument(
        "--facts", action=_Once, metavar="FILE", help="report on these triples, such as a list that `complete` wrote"
    )
    parser.add_argument(
        "--link", action=_Once, metavar="TEMPLATE", help="each entity's address, such as https://example.org/{id}"
    )


def _split(parser: ArgumentParser) -> None:
    _add_data(parser)
    _add_out(parser, "FOLDER", "the folder to write")
    for name in ("valid", "test"):
        parser.add_argument(f"--{name}", type=float, default=0.1, metavar="SHARE", help="share of facts (default 0.1)")
    parser.add_argument("--inductive", action="store_true", help="also set aside a graph of other entities")
    parser.add_argument("--seed", type=int, default=0)


# Arguments that several commands share.


def _add_model(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a folder that `learn` wrote, or a rule file with --data")
    parser.add_argument("--aggregation", help=FIELDS["aggregation"].metadata["meaning"] + ", for mined rules")
    parser.add_argument("--data", action=_Once, help=f"another graph to use: {DATA}")
    _add_attributes(parser, "the entities of --data, or more for the model's own graph")


def _add_data(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=DATA)
    _add_attributes(parser, "the entities")


def _add_attributes(parser: ArgumentParser, whose: str) -> None:
    meaning = f"attributes of {whose}: a table with a header, an entity column first, then one column per attribute"
    parser.add_argument("--attributes", action=_Once, metavar="FILE", help=meaning)


def _add_names(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--names", action=_Once, metavar="FILE", help="display labels: a name, a tab and its label on each line"
    )


def _add_out(parser: ArgumentParser, metavar: str, meaning: str, required: bool = True) -> None:
    parser.add_argument("--out", required=required, metavar=metavar, help=meaning)
    add_force(parser)


def add_force(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--force", action="store_true", help="replace files at --out that nsrules did not write, or that have changed"
    )


def _add_top(parser: ArgumentParser, meaning: str, default: str | None = None) -> None:
    parser.add_argument("--top", default=default, metavar="N|all", help=meaning)


def _add_relations(parser: ArgumentParser) -> None:
    parser.add_argument("--relation", action="append", help="only this relation; may be repeated")


def _add_candidates(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--candidates", action=_Once, metavar="FILE", help="restrict the answers to these names or labels, one per line"
    )


def _add_side(parser: ArgumentParser, default: str, meaning: str) -> None:
    parser.add_argument(
        "--side", choices=["both", "tail", "head"], default=default, help=f"{meaning} (default {default})"
    )


def _add_triple(parser: ArgumentParser, required: bool) -> None:
    for part in ("head", "relation", "tail"):
        parser.add_argument(f"--{part}", action=_Once, required=required)


def add_settings(parser: ArgumentParser, method: str | None = None) -> None:
    """Add a flag for each setting of one `method`, or else for those of all, grouped by the methods that take them.

    Values stay text here: `Settings.parse` checks them, wherever they come from.
    """
    parser.add_argument("--config", action=_Once, metavar="FILE", help="settings in YAML or JSON; flags override them")
    _add_names(parser)
    if method is None:
        groups = _settings_by_methods()
    else:
        groups = {"settings": [name for name in FIELDS if name != "method" and METHODS[method].takes(name)]}
    for title, names in groups.items():
        group = parser.add_argument_group(title)
        for name in names:
            group.add_argument("--" + name.replace("_", "-"), **_flag_options(name))


def _settings_by_methods() -> dict[str, list[str]]:
    """Group the settings' names under titles that list the methods that take them, the default method's first."""
    groups = {"settings of every method": list(COMMON_SETTINGS)}
    names = dict.fromkeys(name for method in METHODS.values() for name in method.settings)
    for name in names:
        methods = [method for method in METHODS if METHODS[method].takes(name)]
        groups.setdefault(f"settings of {', '.join(methods)}", []).append(name)
    return groups


def _flag_options(setting: str) -> dict[str, Any]:
    metadata = FIELDS[setting].metadata
    options: dict[str, Any] = {"help": metadata["meaning"]}
    if metadata["parse"] is switch:
        options.update(nargs="?", const="true", metavar="true|false")
    elif setting in ("relation", "exclude", "head_only", "with_rule", "without_rule"):
        options.update(action="append")
    elif setting == "extra_fact":
        options.update(action="append", nargs=3, metavar=("HEAD", "RELATION", "TAIL"))
    elif setting in ("steps", "fitted_facts"):
        options.update(nargs="+")
    return options


def given_settings(options: Namespace) -> dict[str, Any]:
    """Collect the settings that were given as flags."""
    return {name: value for name, value in vars(options).items() if name in FIELDS and value is not None}


def add_reading(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("reading files")
    group.add_argument(
        "--columns",
        metavar="H,R,T",
        help="the head, relation and tail columns, by name or from 1. H,,T reads an edge list; H,R,T,COLUMN names "
        "a column that marks rows as true or false, and H,R,T,none says that there is none",
    )
    group.add_argument("--delimiter", metavar="CHAR", help="the separator: one character, tab or space")
    group.add_argument("--encoding", help="if it is not UTF-8: utf-16, cp1252, …")
    group.add_argument("--no-header", dest="header", action="store_false", default=None, help="the first row is a fact")
    group.add_argument("--label-from", metavar="PREDICATE", help="in RDF, show entities by this predicate's values")


def given_reading(options: Namespace) -> dict[str, Any]:
    """Collect the reading options that were given, as keywords of `load_data`."""
    return {name: value for name, value in vars(options).items() if name in READING_OPTIONS and value is not None}

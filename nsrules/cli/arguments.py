"""The commands and their options."""

import argparse
from typing import Any, NoReturn

from nsrules.errors import InputError
from nsrules.settings import FIELDS, switch

DATA = "a file of triples, a folder of splits or of Neo4j files, or a name such as family-trees or wn18rr"


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def add_settings(parser: argparse.ArgumentParser, leave_out: tuple[str, ...] = ()) -> None:
    """A flag for each setting. Values stay text here: `Settings.parse` checks them, wherever they come from."""
    parser.add_argument("--config", metavar="FILE", help="settings in YAML or JSON; flags override them")
    parser.add_argument("--names", metavar="FILE", help="display labels: a name, a tab and its label on each line")
    for name, field in FIELDS.items():
        if name in leave_out:
            continue
        options: dict[str, Any] = {"help": field.metadata["meaning"]}
        if field.metadata["parse"] is switch:
            options.update(nargs="?", const="true", metavar="true|false")
        elif name in ("relation", "head_only"):
            options.update(action="append")
        elif name == "steps":
            options.update(nargs="+")
        parser.add_argument("--" + name.replace("_", "-"), **options)


def add_reading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading files")
    group.add_argument("--columns", metavar="H,R,T", help="the head, relation and tail columns, by name or from 1")
    group.add_argument("--delimiter", metavar="CHAR", help="the separator: one character, tab or space")
    group.add_argument("--encoding", help="if it is not UTF-8: utf-16, cp1252, …")
    group.add_argument("--no-header", dest="header", action="store_false", default=None, help="the first row is a fact")


def add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--force", action="store_true", help="replace files at --out that nsrules did not write, or that have changed"
    )


def given_reading(options: argparse.Namespace) -> dict[str, Any]:
    return {
        name: value
        for name in ("columns", "delimiter", "encoding", "header")
        if (value := getattr(options, name)) is not None
    }


def given_settings(options: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(options).items() if name in FIELDS and value is not None}


def main_parser() -> Parser:
    parser = Parser(prog="nsrules", description="Learn readable rules from a knowledge graph, and predict with them.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, job: str, model: bool = True) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=job, description=f"{job[0].upper()}{job[1:]}.")
        if model:
            added.add_argument(
                "model", metavar="MODEL", help="a folder that `learn` wrote, or AnyBURL's rule file with --data"
            )
            added.add_argument("--aggregation", help=FIELDS["aggregation"].metadata["meaning"] + ", for mined rules")
            added.add_argument("--data", help=f"another graph to use: {DATA}")
        added.add_argument("--json", action="store_true", help="print JSON, one object a line")
        add_reading(added)
        return added

    def top(to: argparse.ArgumentParser, default: str | None, meaning: str) -> None:
        to.add_argument(
            "--top", default=default, metavar="N|all", help=meaning + (f" (default {default})" if default else "")
        )

    def relations(to: argparse.ArgumentParser) -> None:
        to.add_argument("--relation", action="append", help="only this relation; may be repeated")

    def triple(to: argparse.ArgumentParser, required: bool) -> None:
        for part in ("head", "relation", "tail"):
            to.add_argument(f"--{part}", required=required)

    learn = command("learn", "learn rules from a graph, and save the model", model=False)
    learn.add_argument("data", metavar="DATA", help=DATA)
    learn.add_argument("--out", required=True, metavar="MODEL", help="the folder to write")
    learn.add_argument("--resume", action="store_true", help="go on from the checkpoint of a run that was killed")
    add_settings(learn)

    evaluate = command("evaluate", "rank the held-out facts against all entities")
    evaluate.add_argument("--split", choices=["valid", "test"], default="test")

    rules = command("rules", "show the learned rules, with their support and confidence")
    relations(rules)
    top(rules, None, "rules for each relation (default 6 in text, else all)")
    rules.add_argument("--format", choices=["text", "json", "anyburl", "prolog", "sparql", "cypher"], default="text")
    rules.add_argument(
        "--facts", action="store_true", help="for prolog, sparql or cypher: print the graph, not the rules"
    )
    rules.add_argument("--patterns", action="store_true", help="show the rulebook's full patterns")

    predict = command("predict", "rank tails, heads, or the relations between two entities")
    triple(predict, required=False)
    predict.add_argument("--queries", metavar="FILE", help="a file of triples, each with ? for what is asked")
    top(predict, "10", "answers for each query")
    predict.add_argument("--include-known", action="store_true", help="also judge the facts that the graph holds")

    explain = command("explain", "show the rules and facts behind one score")
    triple(explain, required=True)
    top(explain, None, "reasons (default: enough to leave 5%% of the score)")
    explain.add_argument("--paths", default="3", metavar="N", help="paths for each reason (default 3)")

    score = command("score", "judge triples, or rank the graph's own facts by doubt")
    score.add_argument("triples", nargs="?", metavar="TRIPLES", help="a file of triples")
    relations(score)
    top(score, None, "without TRIPLES, facts for each verdict (default 20 in text, all in JSON)")

    complete = command("complete", "write the most plausible new facts of the whole graph")
    complete.add_argument(
        "--out", required=True, metavar="FILE", help="a .tsv, .csv, .parquet, .nt or .jsonl file to write"
    )
    relations(complete)
    top(complete, None, "facts in all (default 1000, or all that reach --min-probability)")
    complete.add_argument("--min-probability", type=float, metavar="P", help="leave out less probable facts")
    complete.add_argument("--heads", metavar="N", help="for a quick look: ask only N heads for each relation")

    audit = command("audit", "replay the rules with no network, and compare them with the model")
    audit.add_argument("--split", choices=["valid", "test"], default="test")

    count = command("count", "count the rules of a file exactly", model=False)
    count.add_argument("rules", metavar="RULES", help="a rule a line, in AnyBURL's format; its figures may be left out")
    count.add_argument("--data", required=True, help=DATA)
    count.add_argument("--identity", choices=["true", "false"], default="true", help="object identity (default true)")

    compare = command("compare", "run methods side by side on one split and one budget", model=False)
    compare.add_argument("data", metavar="DATA", help=DATA)
    compare.add_argument("--method", action="append", default=[], help="may be repeated (default: all five)")
    compare.add_argument("--config", action="append", default=[], metavar="FILE", help="may be repeated")
    compare.add_argument("--seeds", default="3", metavar="N", help="runs of each (default 3)")
    compare.add_argument("--seconds", metavar="N", help="for each run (default 30)")
    compare.add_argument("--epochs", metavar="N", help="for each run, in place of seconds")
    compare.add_argument("--threads", metavar="N")
    relations(compare)

    report = command("report", "write one HTML page about a model")
    report.add_argument("--out", required=True, metavar="FILE.html")

    inspect = command("inspect", "show what was read, what was left out, and what the graph is like", model=False)
    inspect.add_argument("data", metavar="DATA", help=DATA)

    split = command("split", "write a seeded split of a graph", model=False)
    split.add_argument("data", metavar="DATA", help=DATA)
    split.add_argument("--out", required=True, metavar="FOLDER", help="a new folder")
    for name in ("valid", "test"):
        split.add_argument(f"--{name}", type=float, default=0.1, metavar="SHARE", help="of the facts (default 0.1)")
    split.add_argument("--inductive", action="store_true", help="also set aside a graph of other entities")
    split.add_argument("--seed", type=int, default=0)
    for writer in (learn, complete, report, split):
        add_force(writer)
    return parser

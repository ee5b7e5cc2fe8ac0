"""Measure the figures in docs/benchmarks.md. Set NSRULES_DATA to the folder of public data sets. Use an idle machine.

python scripts/benchmark.py performance
python scripts/benchmark.py gpu
python scripts/benchmark.py speed wn18rr --length 3
python scripts/benchmark.py quality configs/drum.yaml family umls kinship
python scripts/benchmark.py quality configs/plain-rules.yaml countries-s3 --side tail --candidates regions.list
python scripts/benchmark.py commands MODEL
python scripts/benchmark.py apply MODEL --rules 40000
python scripts/benchmark.py calibration MODEL
python scripts/benchmark.py errors codex-s --seconds 40
"""

import argparse
import json
import logging
import random
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from bench import commands, errors, gpu_checks, performance
from bench.measuring import in_own_process, public_set

import nsrules
from nsrules.data.candidate_lists import allowed_answers
from nsrules.evaluation import SIDES, Metrics, RankingProtocol, evaluate


def _candidates(model: nsrules.Model, data: Path, options: argparse.Namespace) -> Path | list[str] | None:
    if options.candidates:
        return data / options.candidates
    if options.candidates_matching:
        return [name for name in model.contents.data.entities.names if re.search(options.candidates_matching, name)]
    return None


def _measure(model: nsrules.Model, data: Path, options: argparse.Namespace) -> Metrics:
    """Rank the split. Verified negatives are evaluated by `calibration`, which must first fit the probabilities."""
    candidates = _candidates(model, data, options)
    unseen = data.with_name(f"{data.name}_ind")
    if unseen.exists():
        return model.evaluate(options.split, data=unseen, candidates=candidates, side=options.side)
    own = model.contents.data
    facts = own.held_out(options.split, model.contents.learned)
    allowed = allowed_answers(candidates, own)
    protocol = RankingProtocol(options.side, None if allowed is None else allowed.entities)
    return evaluate(model.contents.predictor, own.train_graph, own.known, facts, options.sample, protocol=protocol)


def _method_figures(model: nsrules.Model) -> dict[str, Any]:
    """Return the figures that only some methods have."""
    figures: dict[str, Any] = {}
    if model.method not in ("drum", "neural-lp"):
        figures["rules"] = model.rule_count()
    if model.method == "plain-rules":
        figures["rules_per_relation"] = round(figures["rules"] / len(model.contents.learned), 1)
    if model.method == "signed-drum":
        figures["rules_per_relation"] = round(figures["rules"] / (2 * len(model.contents.learned)), 1)
        for name in ("rank", "damping", "conditions", "dropout", "focus", "members", "rivals"):
            figures[name] = model.settings[name]
        trials = model.record["trials"].items()
        figures["trials"] = {name: [round(mrr["without"], 4), round(mrr["with"], 4)] for name, mrr in trials}
    if model.method == "rnnlogic":
        entries = [entry for entry in model.record["history"] if "rounds" in entry]
        figures["valid_mrr_by_em_rounds"] = {entry["rounds"]: round(entry["valid_mrr"], 4) for entry in entries}
    return figures


def one_run(data: Path, seed: int, options: argparse.Namespace) -> dict[str, Any]:
    logging.basicConfig(level="INFO", format="%(message)s")
    settings = {"config": options.config, "seconds": options.seconds, "length": options.length, "seed": seed}
    settings |= dict(setting.split("=") for setting in options.set)
    model = nsrules.learn(data, measure=False, **settings)
    metrics = _measure(model, data, options)
    if options.save:
        model.save(Path(options.save, f"{data.name}-{model.method}-{seed}"))
    return {
        "graph": data.name,
        "method": model.method,
        "seed": seed,
        "protocol": metrics.protocol,
        "mrr": round(metrics.mrr, 4),
        **{f"hits@{k}": round(share, 4) for k, share in metrics.hits.items()},
        "seconds": round(model.record["seconds"], 1),
        "length": model.settings["length"],
        **_method_figures(model),
    }


def quality(options: argparse.Namespace) -> None:
    """Print one JSON line per run. If a graph has an inductive test graph NAME_ind, the model is tested on that."""
    for name in options.graphs:
        for seed in options.seeds:
            line, peak = in_own_process(one_run, public_set(name), seed, options)
            print(json.dumps({**line, "peak_gb": round(peak, 2)}), flush=True)


def apply(options: argparse.Namespace) -> None:
    """Export a random sample of a mined model's rules. Time reading them, and ranking the test split three times."""
    model = nsrules.load(options.model)
    lines = list(model.anyburl_lines())
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rules.txt")
        path.write_text("\n".join(random.Random(0).sample(lines, min(options.rules, len(lines)))), encoding="utf-8")
        began = time.monotonic()
        applied = nsrules.load(path, data=model.contents.data)
    print(f"reading {applied.rule_count():,} rules: {time.monotonic() - began:.1f} s")
    for _ in range(3):
        began = time.monotonic()
        queries = applied.evaluate().queries
        print(f"ranking {queries:,} queries: {time.monotonic() - began:.1f} s")


def calibration(options: argparse.Namespace) -> None:
    """Compare the probabilities with observed frequencies, and classify the test facts if the data has negatives."""
    model = nsrules.load(options.model)
    for figures in model.reliability():
        print(f"probability {figures['probability']:.3f}: {figures['true']:.3f} of {figures['answers']:,} are stated")
    metrics = model.evaluate().to_dict()
    for name in ("auc", "average_precision", "accuracy"):
        if name in metrics:
            print(f"{name} {metrics[name]:.3f}")


def find_errors(options: argparse.Namespace) -> None:
    """Print one JSON line per graph, and a second one without its negatives if it has any."""
    for name in options.graphs:
        data = nsrules.load_data(name if name == "family-trees" else public_set(name))
        data, planted = errors.plant(data, options.split, options.seed)
        model = nsrules.learn(data, seconds=options.seconds, seed=options.seed, measure=False)
        for variant in (model, errors.without_negatives(model)) if len(data.negatives) else (model,):
            line = {"graph": name, "valid_negatives": len(variant.contents.data.negatives), "planted": len(planted)}
            print(json.dumps({**line, **errors.found(variant, planted)}), flush=True)


def speed(options: argparse.Namespace) -> None:
    performance.compare_with_baseline(options.graph, options.length)


def check_gpu(options: argparse.Namespace) -> None:
    try:
        has_passed = gpu_checks.check_and_time(options.device, options.graphs, options.seconds)
    except nsrules.InputError as error:
        sys.exit(str(error))
    if not has_passed:
        sys.exit("A check failed: see above.")


def time_commands(options: argparse.Namespace) -> None:
    for model in options.models:
        commands.time_commands(Path(model))


def every_figure(options: argparse.Namespace) -> None:
    for part in options.only:
        performance.PARTS[part]()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    subparsers = parser.add_subparsers(required=True)

    timing = subparsers.add_parser("speed", help="DRUM's training speed, compared with the baseline")
    timing.add_argument("graph")
    timing.add_argument("--length", type=int, default=2)
    timing.set_defaults(run=speed)

    everything = subparsers.add_parser("performance", help="the speed and memory of training")
    everything.add_argument("--only", nargs="+", choices=list(performance.PARTS), default=list(performance.PARTS))
    everything.set_defaults(run=every_figure)

    on_gpu = subparsers.add_parser("gpu", help="run the CUDA tests and the training script, and time each backend")
    on_gpu.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is a dry run without a GPU")
    on_gpu.add_argument("--graphs", nargs="+", default=gpu_checks.GRAPHS, help="benchmarks' names, or your own data")
    on_gpu.add_argument("--seconds", type=float, default=5, help="for each timing")
    on_gpu.set_defaults(run=check_gpu)

    answering = subparsers.add_parser("commands", help="time the commands that answer from a saved model")
    answering.add_argument("models", nargs="+")
    answering.set_defaults(run=time_commands)

    ranking = subparsers.add_parser("quality", help="learn, and rank the test split")
    ranking.add_argument("config")
    ranking.add_argument("graphs", nargs="+")
    ranking.add_argument("--seeds", type=int, nargs="+", default=[0])
    ranking.add_argument("--seconds", type=float)
    ranking.add_argument("--length", type=int)
    ranking.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE", help="further settings")
    ranking.add_argument("--split", choices=["valid", "test"], default="test")
    ranking.add_argument("--side", choices=SIDES, default="both", help="the end of each fact to rank")
    limits = ranking.add_mutually_exclusive_group()
    limits.add_argument("--candidates", metavar="FILE", help="the only answers; the path starts at the graph's folder")
    limits.add_argument("--candidates-matching", metavar="REGEX", help="or those entities whose names match")
    ranking.add_argument(
        "--sample", type=int, metavar="FACTS", help="rank only this many facts of the graph's own split"
    )
    ranking.add_argument("--save", metavar="FOLDER", help="keep the models")
    ranking.set_defaults(run=quality)

    applying = subparsers.add_parser("apply", help="time ranking with a file of mined rules")
    applying.add_argument("model")
    applying.add_argument("--rules", type=int, default=40_000)
    applying.set_defaults(run=apply)

    calibrating = subparsers.add_parser(
        "calibration", help="the probabilities against counts, and the accuracy on checked facts"
    )
    calibrating.add_argument("model")
    calibrating.set_defaults(run=calibration)

    planting = subparsers.add_parser("errors", help="plant false facts, learn, and count those that `score` finds")
    planting.add_argument("graphs", nargs="+")
    planting.add_argument("--seconds", type=float, default=40)
    planting.add_argument("--seed", type=int, default=0)
    planting.add_argument("--split", choices=["valid", "test"], default="test", help="whose negatives to plant")
    planting.set_defaults(run=find_errors)

    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()

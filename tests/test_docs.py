"""The manual's Python examples run as they are printed."""

import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

import nsrules
from nsrules.data import Dataset
from nsrules.graph.queries import Queries
from nsrules.learners.plain_rules.file import parse_rules
from nsrules.learners.plain_rules.predictor import PlainRules
from nsrules.learners.running import run_method
from nsrules.methods import METHODS, Method
from nsrules.model import Model
from nsrules.settings import FIELDS, Settings
from nsrules.storage import Contents
from nsrules.training.training_data import prepare

ROOT = Path(__file__).parents[1]


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_python_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("nsrules.learners.plain_rules.fit.schedule.MAX_SAMPLE_SIZE", 30)
    names = {}
    exec("\n".join(examples("docs/user/python.md")), names)
    assert names["model"].evaluate().mrr > 0.8


def test_the_workbench_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(examples("docs/research/workbench.md")), names)
    assert nsrules.load("own.model").evaluate().mrr > 0.7
    trust, is_true = names["trust"], names["is_true"]
    assert trust[is_true].mean() > 3 * trust[~is_true].mean()
    assert names["gradients"]["fact_weights"].tolist() == pytest.approx([-2, -4, 0])
    assert names["max_product"].controller.logits.own.grad.any()
    assert names["trace"][-1] < 0.01


def test_a_users_own_controller_checks_trains_saves_and_loads(tmp_path, monkeypatch, cli, capsys):
    module, check = examples("docs/research/controllers.md")
    (tmp_path / "my_controller.py").write_text(module)
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        exec(check, {})
    assert "controller.network" in capsys.readouterr().out
    del sys.modules["my_controller"]  # the command must find it in the working folder by itself

    for method in ("drum", "neural-lp", "signed-drum"):
        options = (
            "--method",
            method,
            "--controller",
            "my_controller:Mlp",
            "--epochs",
            "1",
            "--length",
            "2",
            "--out",
            method,
        )
        (record,) = cli.json("learn", "family-trees:80", *options)
        del sys.modules["my_controller"]
        assert nsrules.load(method).evaluate().mrr == pytest.approx(record["test"]["mrr"])
        assert "my_controller" not in sys.modules


def test_the_toy_method_of_the_architecture_page(trees, tmp_path, monkeypatch):
    predictor, fit, entry = examples("docs/architecture.md")
    for name, source in (("nsrules.learners.mirrors.predictor", predictor), ("nsrules.learners.mirrors.training", fit)):
        module = ModuleType(name)
        monkeypatch.setitem(sys.modules, name, module)
        exec(source, vars(module))
    monkeypatch.setitem(METHODS, "mirrors", eval(f"{{{entry}}}", {"Method": Method})["mirrors"])

    data = prepare(trees, ())
    outcome = run_method(data, Settings(method="mirrors"))
    contents = Contents(outcome.predictor, data.dataset, data.relations, outcome.settings, outcome.record)
    model = nsrules.load(Model(contents).save(tmp_path / "mirrors"))
    (rule,) = model.rules("brother")
    assert rule.rule == "brother(X, Y) ← brother(Y, X)" and not model.rules("mother")
    (reason,) = model.explain(*rule.example.fact).reasons
    assert reason.contribution == rule.weight and reason.paths == [rule.example.path]


def test_the_worked_score_of_the_plain_rules_page():
    page = (ROOT / "docs/user/plain-rules.md").read_text(encoding="utf-8")
    (rules,) = re.findall(r"```json\n(.*?)```", page, re.DOTALL)
    (stated,) = re.findall(r"ln 2  =  ([\d.]+)", page)
    facts = [("ann", "sister", "bea"), ("bea", "mother", "cy"), ("bea", "mother", "di")]
    data = Dataset.from_splits({"train": facts, "test": [("ann", "aunt", "cy")]})
    graph, entities, relations = data.graph, data.entities, data.relations

    predictor = PlainRules(*parse_rules(rules.encode(), data))
    (scores,) = predictor.score(graph, Queries.ask(entities.find("ann"), relations.find("aunt")))
    assert scores.dense()[entities.find("cy")] == pytest.approx(float(stated), abs=5e-4)


def test_links_lead_to_pages_and_headings():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
                assert anchor in anchors, f"{page.name} links to {path}#{anchor}"


def test_every_setting_is_documented():
    pages = ("user/learning.md", "research/methods.md", "research/symbolic.md")
    text = "".join((ROOT / "docs" / page).read_text(encoding="utf-8") for page in pages)
    assert [name for name in FIELDS if f"`{name}`" not in text] == []


def test_the_architecture_page_names_files_that_exist():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8").partition("## Adding a method")[0]
    paths = re.findall(r"`(\w+/[\w/]*\.py)`", page)
    assert len(paths) > 30
    full_paths = [re.sub("^fit/", "learners/plain_rules/fit/", path) for path in paths]
    assert [path for path in full_paths if not (ROOT / "nsrules" / path).exists()] == []

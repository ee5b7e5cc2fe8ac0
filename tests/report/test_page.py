"""The report's content, read with a parser. No browser is needed."""

from dataclasses import dataclass, field, replace
from html.parser import HTMLParser

import pytest
from helpers import named

import nsrules
from nsrules.model import Model

HOSTILE = "</td><script>alert(1)</script>&\"'"


@dataclass
class Element:
    tag: str
    attributes: dict
    children: list = field(default_factory=list)

    def text(self):
        return "".join(child if isinstance(child, str) else child.text() for child in self.children)

    def find(self, tag=None, kind=None):
        """List the descendants that have this tag, or any, and this class, or any."""
        found = []
        for child in self.children:
            if isinstance(child, Element):
                if tag in (None, child.tag) and kind in (None, child.attributes.get("class")):
                    found.append(child)
                found += child.find(tag, kind)
        return found


class Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("page", {})]

    def handle_starttag(self, tag, attributes):
        element = Element(tag, dict(attributes))
        self.open[-1].children.append(element)
        if tag not in ("meta", "br", "input"):
            self.open.append(element)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, text):
        self.open[-1].children.append(text)


@pytest.fixture(scope="module")
def labelled(model, trees):
    """Each method's model, cut down to three relations, with markup in one relation's label and all entities'."""
    labels = {name: HOSTILE + name for name in [*trees.entities.names, "wife"]}
    learned = trees.relations.encode(["aunt", "son", "wife"])
    data = model.contents.data.with_labels(labels)
    return Model(replace(model.contents, data=data, learned=learned, calibration={}))


@pytest.fixture(scope="module")
def page(labelled, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    nsrules.write_report(labelled, path)
    parser = Parser()
    parser.feed(path.read_text(encoding="utf-8"))
    return parser.open[0]


def test_the_metrics_and_curves_are_the_runs(page, labelled):
    assert labelled.method in page.find("h1")[0].text()
    _, *rows = page.find("table")[0].find("tr")
    shown = {row.find("th")[0].text(): row.find("td")[0].text() for row in rows}
    assert shown == {split: f"{labelled.record[split]['mrr']:.3f}" for split in ("valid", "test")}
    points = {figure.find("figcaption")[0].text(): len(figure.find("circle")) for figure in page.find("figure")}
    validated = [entry for entry in labelled.record["history"] if entry.get("valid_mrr") is not None]
    assert points.get("Validation MRR", 0) == len(validated)
    assert points["Share that is true"] == len(labelled.reliability())


def test_the_rules_are_those_that_rules_lists(page, labelled):
    rows = [row for body in page.find("tbody") for row in body.find("tr")]
    rules = labelled.rules(top=10)
    assert len(rows) == len(rules) > 4
    for row, rule in zip(rows, rules, strict=True):
        weight, support, confidence, text = (cell.text() for cell in row.find("td"))
        assert (weight, support) == (f"{rule.weight:+.3f}", f"{rule.support:,}")
        assert confidence == f"{rule.confidence:.1%}" and text.startswith(rule.shown[1])
        assert (row.attributes.get("class") == "exception") == rule.exception


def test_each_new_fact_is_drawn_with_real_evidence(page, labelled, trees):
    cards = page.find("div", "fact")
    facts = [fact for fact in labelled.complete(top=60) if not fact.mirror][:24]
    assert [card.find("h3")[0].text() for card in cards] == [fact.shown[0] for fact in facts] and facts
    for card, fact in zip(cards, facts, strict=True):
        arrows = card.find("line", "known")
        assert len(arrows) == len(fact.evidence) and set(fact.evidence) <= set(named(trees, "train"))
        if "(X, Y)" in fact.rule.partition("←")[0] and fact.evidence:
            points_right = float(arrows[0].attributes["x1"]) < float(arrows[0].attributes["x2"])
            assert points_right == (fact.evidence[0][0] == fact.head)


def test_names_stay_text_and_nothing_is_fetched(page):
    (script,) = page.find("script")
    assert "alert" not in script.text() and HOSTILE + "wife" in page.text()
    for element in page.find():
        assert "src" not in element.attributes and element.attributes.get("href", "#").startswith("#")

"""The report's content, read with a parser. No browser is needed."""

from dataclasses import dataclass, field, replace
from datetime import date
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest
from helpers import named, write_triples
from learners.plain_rules.plain_helpers import document_of, family, forward, model_of

import nsrules
from nsrules.model import Model
from nsrules.report import DOUBTFUL_FACTS, NEW_FACTS, filters, plots, rulebooks
from nsrules.report.links import address_of
from nsrules.report.new_facts import Arrow, draw
from nsrules.rules.listing import rule_id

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
                if tag in (None, child.tag) and kind in (None, *child.attributes.get("class", "").split()):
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
        if tag not in ("meta", "wbr", "input"):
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
    return parsed(path)


def parsed(path):
    parser = Parser()
    parser.feed(path.read_text(encoding="utf-8"))
    return parser.open[0]


def with_ids(data, head, relation, tail):
    """A fact as the page of `labelled` shows it."""
    return f"{data.relations.labels.get(relation, relation)}({HOSTILE}{head} {head}, {HOSTILE}{tail} {tail})"


def cells(row):
    return [cell.text().strip() for cell in row.find("td")]


def test_the_metrics_are_the_runs(page, labelled):
    opening = page.find("header")[0]
    assert labelled.method in opening.text() and date.today().isoformat() in opening.text()
    assert [b.text() for b in opening.find("b")] == [
        f"{labelled.record['test'][key]:.3f}" for key in ("mrr", "baseline_mrr")
    ]
    assert [section.attributes["id"] for section in page.find("section")] == ["facts", "doubts", "rules", "metrics"]
    _, *rows = page.find("table")[-1].find("tr")
    shown = {row.find("th")[0].text(): row.find("td")[0].text() for row in rows}
    assert shown == {split: f"{labelled.record[split]['mrr']:.3f}" for split in ("valid", "test")}
    points = {figure.find("figcaption")[0].text(): len(figure.find("circle")) for figure in page.find("figure")}
    assert points["Test MRR of each relation"] > 3
    assert points["Share of pairs that the graph states"] == len(labelled.reliability())


def test_a_figure_that_was_measured_once_makes_no_curve():
    history = [{"seconds": 1, "loss": 3.0}, {"seconds": 2, "loss": 2.0}, {"seconds": 4, "loss": 1.5, "valid_mrr": 0.5}]
    assert [(plot.title, len(plot.points)) for plot in plots.learning_curves(history)] == [("Training loss", 3)]


def test_a_curves_axes_end_at_round_numbers():
    (plot,) = plots.learning_curves([{"seconds": seconds, "loss": 4.69} for seconds in (1, 2, 47.9)])
    assert [label for _, label in plot.x_ticks + plot.y_ticks] == ["0", "25", "50", "0", "2.5", "5"]


def test_each_relation_has_its_rulebook_and_metrics(page, labelled, trees):
    limit = rulebooks.rule_limit(labelled)
    assert limit is None or labelled.method in ("anyburl", "rnnlogic")
    sections = {section.find("b")[0].text(): section for section in page.find("details", "relation")}
    assert len(sections) == 3
    for name in ("aunt", "son", "wife"):
        section = sections[HOSTILE + name if name == "wife" else name]
        own = labelled.record["test"]["by_relation"][name]
        figures = [cell.text() for cell in section.find("summary")[0].find("span")]
        assert figures[2:] == [f"{own[key]:.3f}" for key in ("mrr", "hits@1", "hits@10")]

        listed = labelled.rules(name, top=limit or "all")
        rules = [rule for rule in listed if rule.kind != "prior"]
        rows = [row for row in section.find("tr") if "id" in row.attributes]
        assert len(rows) == len(rules) > 0
        for row, rule in zip(rows, rules, strict=True):
            assert row.find("span", "rule-text")[0].text() == rule.shown.rule
            assert cells(row)[-4] == rule.support_text
            assert (row.attributes["class"] == "exception") == rule.exception
        priors = [cells(row) for table in section.find("table", "priors") for row in table.find("tr")[1:]]
        assert priors == [[f"{rule.weight:+.3g}", rule.shown.rule] for rule in listed if rule.kind == "prior"]
        if labelled.method in ("plain-rules", "signed-drum"):
            assert [cells(row)[1] for row in rows] == [str(rule.family) for rule in rules]
        assert ("approximate" in section.text()) == (labelled.method == "signed-drum")


def test_the_new_facts_are_completes_with_the_strongest_rule_first(page, labelled, trees):
    cards = page.find("article", "fact")
    facts = labelled.complete(top=NEW_FACTS)
    rule_rows = {row.attributes.get("id") for row in page.find("tr")}
    assert len(cards) == len(facts) == NEW_FACTS
    for card, fact in zip(cards, facts, strict=True):
        assert card.find("h3")[0].text() == with_ids(labelled.contents.data, fact.head, fact.relation, fact.tail)
        assert card.find("span", "probability")[0].text() == filters.probability_text(fact.probability)
        assert sum(float(cells(row)[0]) for row in card.find("tr")) == pytest.approx(fact.score, abs=0.03)
        assert len(card.find("div", "known")) == len(fact.evidence)
        assert set(fact.evidence) <= set(named(trees, "train"))
        assert {link.attributes["href"][1:] for link in card.find("a")} <= rule_rows
        if labelled.method == "plain-rules" and fact.evidence:
            assert card.find("a")[0].attributes["href"] == f"#rule-{rule_id(fact.rule)}"


def test_a_drawing_points_each_arrow_from_head_to_tail_and_keeps_long_labels(trees):
    a, b, c = trees.entities.names[:3]
    long = "/a/very/long/name" * 20
    graph = trees.with_labels({"son": long}).graph
    fact = SimpleNamespace(head=a, relation="aunt", tail=c)
    path = [(b, "son", a), (b, "wife", c)]
    assert draw(graph, fact, path) == ([a, b, c], [Arrow(1, 0, long), Arrow(1, 2, "wife")], Arrow(0, 2, "aunt"))
    from_the_tail = [(c, "wife", b)]
    assert draw(graph, fact, from_the_tail) == ([c, b, a], [Arrow(0, 1, "wife")], Arrow(2, 0, "aunt"))


def test_the_doubtful_facts_are_scores(page, labelled):
    doubts = labelled.score(top=DOUBTFUL_FACTS)
    for part, verdict in zip(
        page.find("details", "verdict"), ("contradicted", "no evidence", "supported"), strict=True
    ):
        assert f"{verdict.capitalize()}, {doubts.totals[verdict]:,} fact" in part.find("summary")[0].text()
        shown = [tuple(cells(row)[2:]) for row in part.find("tr")[1:]]
        data = labelled.contents.data
        assert shown == [
            (with_ids(data, fact.head, fact.relation, fact.tail), fact.reason or "")
            for fact in doubts
            if fact.verdict == verdict
        ]
    assert doubts


def test_names_stay_text_and_nothing_is_fetched(page):
    (script,) = page.find("script")
    assert "alert" not in script.text() and HOSTILE + "wife" in page.text()
    for element in page.find():
        assert "src" not in element.attributes and element.attributes.get("href", "#").startswith("#")


def test_a_record_without_the_baseline_is_measured_again(learned, tmp_path):
    model = learned("plain-rules")
    older = {key: value for key, value in model.record["test"].items() if key != "baseline_mrr"}
    nsrules.write_report(Model(replace(model.contents, record={"test": older})), tmp_path / "r.html")
    assert parsed(tmp_path / "r.html").find("b")[1].text() == f"{model.record['test']['baseline_mrr']:.3f}"


@pytest.fixture(scope="module")
def chains(tmp_path_factory):
    """A model's folder. r follows p and then q, but is not stated for the first chain, whose names are unusual."""
    facts = [("javascript:alert(1)", "p", "https://example.org/é"), ("https://example.org/é", "q", HOSTILE)]
    for i in range(6):
        facts += [(f"a{i}", "p", f"b{i}"), (f"b{i}", "q", f"c{i}"), (f"a{i}", "r", f"c{i}")]
    document = document_of(facts, [{"relation": "r", "families": [family(2, [forward("p"), forward("q")])]}])
    return model_of(document, facts).save(tmp_path_factory.mktemp("chains") / "model")


def test_a_users_own_list_keeps_its_order_and_says_what_is_known(cli, chains, tmp_path):
    rows = [("a0", "r", "c1"), ("nobody<b>", "r", "c1"), ("a2", "r", "c2"), ("javascript:alert(1)", "r", HOSTILE)]
    cli("report", chains, "--facts", write_triples(tmp_path / "mine.tsv", rows), "--out", tmp_path / "r.html")
    page = parsed(tmp_path / "r.html")
    assert page.find("h1")[0].text() == "The evidence for 3 facts in mine.tsv"
    assert "Unknown entity 'nobody<b>'" in page.find("ul", "unanswered")[0].text()
    cards = page.find("article", "fact")
    assert [card.find("h3")[0].text() for card in cards] == ["r(a0, c1)", "r(a2, c2)", f"r({rows[3][0]}, {HOSTILE})"]
    assert [len(card.find("div", "known")) for card in cards] == [0, 2, 2]
    assert ["already in the graph" in card.text() for card in cards] == [False, True, False]
    expected = [filters.probability_text(fact.probability) for fact in nsrules.load(chains).score(rows).judged()]
    assert [card.find("span", "probability")[0].text() for card in cards] == expected
    assert [link.attributes["href"] for link in page.find("a", "link")] == ["https://example.org/%C3%A9"]


def test_a_list_that_makes_no_page_is_refused(chains, tmp_path, monkeypatch):
    monkeypatch.setattr("nsrules.report.MAX_OWN_FACTS", 2)
    for facts, message in (([("nobody", "r", "c1")], "no fact that"), ([("a0", "r", "c1")] * 3, "at most 2")):
        with pytest.raises(nsrules.InputError, match=message):
            nsrules.write_report(nsrules.load(chains), tmp_path / "r.html", facts=facts)
    assert not (tmp_path / "r.html").exists()


def test_a_link_template_gets_quoted_ids_and_must_be_a_web_address(cli, chains, tmp_path):
    cli("report", chains, "--link", 'https://example.org/"?id={id}', "--out", tmp_path / "r.html")
    head, tail = parsed(tmp_path / "r.html").find("h3")[0].find("a")
    assert head.attributes["href"] == 'https://example.org/"?id=javascript%3Aalert%281%29' and tail.text() == HOSTILE
    for template in ("javascript:{id}", "{id}", "//example.org/{id}", "https://example.org/", "file:///{id}"):
        assert "link must be" in cli.refused("report", chains, "--link", template, "--out", tmp_path / "r.html")


@pytest.mark.parametrize(
    "name", ["data:text/html,x", " http://a.org", "http://a.org b", "httpſ://a.org", "urn:http://a"]
)
def test_only_a_web_address_links_to_itself(name):
    assert address_of(name, None) is None
    assert address_of("HTTP://a.org/b%20c?d=e#f", None) == "HTTP://a.org/b%20c?d=e#f"

"""Which RDF literal becomes an entity's label, and the name that a dataset keeps of its file."""

import pytest

import nsrules
from nsrules import InputError, load_data

TURTLE = """
@prefix : <http://e.org/> .
@prefix v: <http://e.org/vocabulary#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
@prefix skos: <http://www.w3.org/2004/02/skos/core#> .
@prefix foaf: <http://xmlns.com/foaf/0.1/> .
:a v:knows :b, :c, :d, :e, :f .
:a foaf:name "Ada L." ; skos:prefLabel "Lovelace" ; rdfs:label "Ada" ; v:title "Comtesse"@fr .
:b foaf:name "Bo B." ; skos:prefLabel "Bo" .
:c rdfs:label "Kai"@de ; foaf:name "Cy" .
:d <http://schema.org/name> "Di" .
:e <https://schema.org/name> "Ed" ; v:title " " .
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "people.ttl").write_text(TURTLE)
    return tmp_path / "people.ttl"


def labels(data):
    return [data.entities.shown(entity) for entity in range(len(data.entities))]


def test_the_usual_predicates_give_labels_in_their_order_and_english_first(path):
    assert labels(load_data(path)) == ["Ada", "Bo", "Cy", "Di", "Ed", ":f"]


@pytest.mark.parametrize(
    "name", ["title", "v:title", "http://e.org/vocabulary#title", "<http://e.org/vocabulary#title>"]
)
def test_the_users_predicate_comes_first(path, name):
    assert labels(load_data(path, label_from=name)) == ["Comtesse", "Bo", "Cy", "Di", "Ed", ":f"]


def test_a_predicate_without_text_is_refused(path):
    with pytest.raises(InputError, match="'v:knows', but .* are http://e.org/vocabulary#title, "):
        load_data(path, label_from="v:knows")
    with pytest.raises(InputError, match="Give labels with --names"):
        load_data("academic", label_from="title")


def test_learn_takes_the_predicate_and_records_the_files_name(path, cli, tmp_path):
    model = nsrules.learn(path, label_from="foaf:name", method="anyburl", epochs=1)
    assert (labels(model.contents.data)[0], model.record["data"]) == ("Ada L.", "people.ttl")
    cli("learn", path, "--label-from", "title", "--method", "anyburl", "--epochs", "1", "--out", tmp_path / "model")
    assert labels(nsrules.load(tmp_path / "model").contents.data)[0] == "Comtesse"

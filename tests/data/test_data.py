import csv
import io

import pandas
import pytest
from helpers import named, write_triples

from nsrules import InputError, load_data
from nsrules.data import family_trees
from nsrules.training.batches import Hiding

FACTS = [("007", "inv_x", "NA"), ('"Weird" Al', "lives in", "Paris, Texas"), ("X", "inv_x", "Zo\u2028ë")]
CLEAN = "".join("\t".join(fact) + "\n" for fact in FACTS)


def as_csv(rows, delimiter):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    return text.getvalue()


def read(tmp_path, content):
    (tmp_path / "facts.tsv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return sorted(named(load_data(tmp_path / "facts.tsv"), "train"))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip("\n"),
        "\n\t\t\n" + CLEAN + " \n" + CLEAN,
        CLEAN.replace("\n", "\t\t\n"),
        CLEAN.replace("\t", " \t "),
        "My facts\t\t\nExported today\n\nSubject\tPredicate\tObject\n" + CLEAN,
        "# a comment\n" + CLEAN,
        *(as_csv(FACTS, delimiter) for delimiter in ",;|"),
        "sep=;\r\n" + as_csv([(":START_ID", ":END_ID", ":TYPE"), *((h, t, r) for h, r, t in FACTS)], ";"),
        as_csv([("source", "head", "relation", "tail"), *(("a\nweb page", *fact) for fact in FACTS)], ","),
        "Subject\tPredicate\tObject\n" + CLEAN,
        ("\ufeffhead\trelation\ttail\n" + CLEAN) * 2,
        "tail\tnote\thead\trelation\n" + "".join(f"{t}\t\t{h}\t{r}\n" for h, r, t in FACTS),
        "".join("\t".join('"' + name.replace('"', '""') + '"' for name in fact) + "\n" for fact in FACTS),
    ],
)
def test_files_as_people_save_them_read_alike(tmp_path, content):
    assert read(tmp_path, content) == sorted(FACTS)


@pytest.mark.parametrize(
    "content, message",
    [
        (CLEAN + "a\tb\n", "line 4: .*is missing"),
        (CLEAN + "a\t\tc\n", "line 4: .*is missing"),
        (CLEAN + "a\tb\tc\td\n", "line 4: found 4 columns.*--columns"),
        ('a,b,c\nd,e,"f\ng,h,i\n', "line 2: a quote is not closed"),
        ("head,relation,tail\na,in,Paris, Texas\n", "line 2: found 4 columns under a header of 3"),
        ("New York,very big\n", "line 1: .*missing"),
        ("Paris, Texas\tSalem, Oregon\n", "line 1: .*missing"),
        ("a,b;c,d;e\n", "',' or by ';'.*--delimiter"),
        ("a\tb\t" + "c" * 10_001, "line 1: a name is longer"),
        (
            "drug,acts,gene\n" + "".join(f"d{i},binds,g{i}\n" for i in range(5)),
            "line 1: .*may be a header.*--columns.*--no-header",
        ),
        ("".join(f"e{i}\te{i + 1}\tnext\n" for i in range(30)), "may not be in the middle.*--columns 1,3,2"),
        ("My facts\n" + CLEAN, "line 1: .*title"),
        (CLEAN.encode("utf-16"), "line 1: .*UTF-8.*--encoding"),
        (CLEAN.encode("utf-16-le"), "UTF-8"),
        ("a\tb\tc\nZoë\tb\tc\n".encode("cp1252"), "line 2: .*UTF-8"),
        ("\n", "no facts"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_line(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"facts\.tsv.*{message}"):
        read(tmp_path, content)


def test_names_that_look_alike_stay_apart_with_a_warning(caplog):
    assert (
        len(load_data([("New York", "r", "New\xa0York")]).entities) == 2
        and "'New\\xa0York' and 'New York'" in caplog.text
    )


def test_python_rows_and_data_frames():
    frame = pandas.DataFrame(FACTS, columns=["source", "type", "target"])[["target", "source", "type"]]
    assert sorted(named(load_data(frame), "train")) == sorted(named(load_data(iter(FACTS)), "train")) == sorted(FACTS)
    for bad in [
        [("a", "b")],
        [("a", "b", None)],
        ["abc"],
        [("a", "b", float("nan"))],
        frame.set_axis([*"abc"], axis=1),
        3,
    ]:
        with pytest.raises(InputError):
            load_data(bad)


def test_a_folder_joins_facts_to_train_and_reads_labels(tmp_path):
    for name, fact in zip(["facts.txt", "Train.tsv", "test.txt"], FACTS, strict=True):
        write_triples(tmp_path / name, [fact])
    write_triples(tmp_path / "names.tsv", [("007", "Bond"), ("X", "twin"), ("NA", "twin")])
    data = load_data(tmp_path)
    assert (sorted(named(data, "train")), named(data, "test")) == (sorted(FACTS[:2]), FACTS[2:])
    assert data.entities[data.entities.find("Bond")] == "007"
    assert data.entities.shown(data.entities.find("X")) == "twin [X]"
    with pytest.raises(InputError, match="more than one entity.*'X'"):
        data.entities.find("twin")
    with pytest.raises(InputError, match="Did you mean 'Bond'"):
        data.entities.find("bnd")
    write_triples(tmp_path / "train.txt", FACTS)
    with pytest.raises(InputError, match="both"):
        load_data(tmp_path)


def chain(count):
    return [(f"a{i}", "next", f"a{i + 1}") for i in range(count)]


def test_the_held_out_facts_stay_as_a_graph_grows():
    small, large = (load_data(chain(count)).with_held_out() for count in (500, 900))
    for split in ("valid", "test"):
        assert 30 < len(named(small, split)) < 70
        assert set(named(small, split)) == set(named(large, split)) & set(chain(500))
    assert len(small.graph.facts) == 500 > len(small.train_graph.facts)


def test_mirrors_are_held_out_together_and_hidden_together():
    facts = chain(400) + [(t, "previous", h) for h, _, t in chain(400)]
    for relations in (None, [0]):
        data = load_data(facts).with_held_out(relations)
        assert len(data.test) > 40
        assert not len(data.train_graph.links(data.test[:, 0], data.test[:, 2])[0])
        assert str(Hiding.like(data.train_graph, data.valid, [])) == "the asked fact and its mirror"


def test_family_trees_are_seeded_true_and_of_any_size():
    assert (
        named(family_trees(100, 3), "test")
        == named(family_trees(100, 3), "test")
        != named(family_trees(100, 4), "test")
    )
    assert len(load_data("family-trees:2000:1").entities) in (1999, 2000)
    whole = set(named(family_trees(100, 3, left_out=0), "train"))
    assert all({(t, "son", h), (t, "daughter", h)} & whole for h, r, t in whole if r == "mother")
    assert {fact for split in ("train", "valid", "test") for fact in named(family_trees(100, 3), split)} < whole


@pytest.mark.parametrize(
    "name, sizes, hidden",
    [
        ("family", (3007, 23483, 2835), "the asked fact"),
        ("kinship", (104, 8487, 1100), "the asked fact"),
        ("wn18rr", (40943, 86835, 3134), "the asked fact"),
        ("fb15k-237", (14541, 272115, 20466), "every fact between the asked pair"),
    ],
)
def test_public_sets(public_data, name, sizes, hidden):
    data = load_data(public_data / name)
    assert (len(data.entities), len(data.train), len(data.test)) == sizes
    assert str(Hiding.like(data.train_graph, data.valid, [])) == hidden

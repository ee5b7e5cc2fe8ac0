"""Tables that could be misread: which columns, which rows, and which part of a name."""

import logging

import pandas
import pytest
from helpers import named

import nsrules
from nsrules import InputError, load_data

FACTS = [
    ("orla", "works_at", "millco"),
    ("bren", "works_at", "millco"),
    ("tavi", "works_at", "ferrow"),
    ("sund", "works_at", "ferrow"),
    ("millco", "based_in", "oakby"),
    ("ferrow", "based_in", "elmsea"),
    ("orla", "lives_in", "oakby"),
    ("bren", "lives_in", "oakby"),
    ("tavi", "lives_in", "elmsea"),
    ("sund", "lives_in", "elmsea"),
]
FALSE = [("orla", "lives_in", "elmsea"), ("tavi", "works_at", "nowhere")]


def rows(pattern, facts=FACTS):
    """A line for each fact, from a pattern of its head h, relation r, tail t and position i."""
    return "".join(pattern.format(h=h, r=r, t=t, i=i) + "\n" for i, (h, r, t) in enumerate(facts))


@pytest.fixture
def read(tmp_path):
    def load(content, name="facts.csv", **options):
        (tmp_path / name).write_text(content, encoding="utf-8")
        return load_data(tmp_path / name, **options)

    return load


def facts_of(data):
    return sorted(named(data, "train"))


@pytest.mark.parametrize(
    "header, pattern, ignored",
    [
        ("id,node1,relation,node2,source", "e{i},{h},{r},{t},S1", ["id", "source"]),
        ("source,subject,relation,object", "doc,{h},{r},{t}", ["source"]),
        ("node1,relation,node2,from,to", "{h},{r},{t},199{i},200{i}", ["from", "to"]),
        ("entity1,rel,entity2,start,end", "{h},{r},{t},2001-02-0{i},", ["start", "end"]),
        ("Source,Target,Type,Id,Label,Weight", "{h},{t},Directed,{i},{r},1", ["Type", "Id", "Weight"]),
        ("id,subject,predicate,object,relation", "e{i},{h},{r},{t},RO:{i}", ["id", "relation"]),
        ("from,to,type,subject", "{h},{t},{r},Re: {i}", ["subject"]),
        ("from,to,rel", "{h},{t},{r}", []),
        ("subject,relation,target", "{h},{r},{t}", []),
        ("e1,rel,e2", "{h},{r},{t}", []),
        (",head,relation,tail", "{i},{h},{r},{t}", ["1"]),
        ("head_name,head_id,relation,tail_name,tail_id", "a,{h},{r},b,{t}", ["head_name", "tail_name"]),
        ("source,target,type,relation", "{h},{t},edge,{r}", ["type"]),
        ("head,relation,tail,label", "{h},{r},{t},{i}", ["label"]),
        ("# head,relation,tail", "{h},{r},{t}", []),
    ],
)
def test_columns_are_taken_as_one_known_set(read, header, pattern, ignored):
    data = read(f"{header}\n{rows(pattern)}")
    assert facts_of(data) == sorted(FACTS)
    assert [name for name, use in data.columns.items() if use is None] == ignored
    assert data.dropped.get("ignored columns", 0) == len(ignored)


@pytest.mark.parametrize(
    "content, message",
    [
        ("head,relation,tail,source,target\n" + rows("{h},{r},{t},a,b"), "head,relation,tail or as source,relation,t"),
        ("source,target,type,label\n" + rows("{h},{t},{r},x{i}"), "source,type,target or as source,label,target"),
        ("source,subject,relation,target\n" + rows("doc,{h},{r},{t}"), "subject,relation,target or as source,"),
        ("source,target,label\n" + rows("{h},{t},1") + "a,b,0\n", "source,label,target or as source,,target"),
        ("drug,relation,target,source\n" + rows("{h},{r},{t},doc"), "4 columns"),
        ("source,drug,relation,object\n" + rows("doc,{h},{r},{t}"), "4 columns"),
        ("name,type,from,to\n" + rows("{h},{r},199{i},200{i}"), "4 columns"),
        ("source,target,verb\n" + rows("{h},{t},{r}"), "may be a header"),
        ("id,name,category\n" + rows("n{i},N{i},Thing"), "may be a header"),
        (rows("{i},{h},{t}"), "column 1 .*row numbers"),
        (rows("{h},{i},{t}"), "column 2 .*row numbers"),
        (rows("{h},{t},{i}"), "column 3 .*row numbers"),
        (rows("{i},{h}"), "column 1 .*row numbers"),
        (rows("{h} {t} 0.{i}5"), "column 3 .*weights"),
        (rows("{h};0,{i}5;{t}"), "column 2 .*weights"),
        (rows("{h},{t},1"), "column 3 .*weights"),
        (rows("{i}1,{i}2,1e-{i}"), "column 3 .*weights"),
        (rows("{h},{t},2021-03-0{i}"), "column 3 .*times"),
        (rows("160000{i}000,{h},{t}"), "column 1 .*times"),
        (rows("{h},{t},{r}"), "1,3,2"),
        (rows("{r},{h},{t}"), "2,1,3"),
        ("".join(f"item{i},place{i * 7 % 45},rel{i % 18}\n" for i in range(60)), "1,3,2"),
    ],
)
def test_a_table_that_leaves_its_columns_open_is_refused(read, content, message):
    with pytest.raises(InputError, match=message) as refusal:
        read(content)
    assert "--columns" in str(refusal.value)


@pytest.mark.parametrize(
    "facts",
    [
        [(str(i % 6 * 100), str(i % 2), str(10280 + i)) for i in range(13)],
        [(str(i), "next", str(i + 1)) for i in range(9)],
        [(f"1.{i}", "before", f"1.{i + 1}") for i in range(9)],
        [(f"paper{i}", "cites", str(7 * i % 5)) for i in range(9)],
        [("ada", f"property{i}", f"value{i}") for i in range(9)],
        [(f"node{i}", "rel", f"node{i + 1}") for i in range(1, 9)],
        [(h, r, f"{t} Ltd.") for h, r, t in FACTS[:4]],
        [(h.replace("millco", "millco."), r, t.replace("millco", "millco.")) for h, r, t in FACTS],
        [("#tea", "is_a", "tag"), ("#rain", "is_a", "tag"), ("ada", "uses", "#tea"), ("ada", "knows", "bo")],
        [("#tea", "is_a", "tag"), ("#rain", "is_a", "tag"), ("ada", "knows", "bo")],
        [("f(x)", "calls", "g(y)"), ("g(y)", "calls", "h(z)")],
    ],
)
def test_unusual_names_are_still_names(read, facts):
    assert facts_of(read(rows("{h},{r},{t}", facts))) == sorted(facts)


@pytest.mark.parametrize(
    "column, true, false",
    [
        ("negated", "", "True"),
        ("is_negated", "0", "1"),
        ("label", "1", "0"),
        ("Label", "1", "-1"),
        ("truth", "1.0", "0.0"),
        ("is_true", "yes", "no"),
        ("valid", "Y", "N"),
        ("qualifier", "", "NOT"),
    ],
)
@pytest.mark.parametrize("columns", [None, "head,relation,tail", "1,2,3"])
def test_rows_marked_false_never_become_facts(read, column, true, false, columns):
    content = f"head,relation,tail,{column}\n" + rows("{h},{r},{t}," + true) + "# a, b, c, d\n"
    data = read(content + rows("{h},{r},{t}," + false, FALSE), columns=columns)
    assert facts_of(data) == sorted(FACTS)
    assert "nowhere" not in data.entities.names
    assert (data.dropped["rows marked false"], data.columns[column]) == (2, "truth")


def test_false_rows_are_found_without_a_header_in_a_frame_and_late_in_a_file(read):
    labelled = rows("{h},{r},{t},1") * 100 + rows("{h},{r},{t},-1", FALSE)
    assert facts_of(read(labelled, columns="1,2,3")) == sorted(FACTS)
    assert facts_of(read("who,does,what,label\n" + labelled, columns="1,2,3")) == sorted(FACTS)
    frame = pandas.DataFrame(FACTS + FALSE, columns=["head", "relation", "tail"])
    assert facts_of(load_data(frame.assign(negated=[None] * 10 + [True] * 2))) == sorted(FACTS)


@pytest.mark.parametrize(
    "name, true, false",
    [("wahr", "1", "0"), ("y", "1", "-1"), ("class", "1", "0"), ("status", "1", "0"), ("class", "pos", "neg")],
)
def test_an_unknown_column_of_ones_and_zeros_is_for_the_user_to_settle(read, name, true, false):
    content = f"head,relation,tail,{name},page\n" + rows("{h},{r},{t}," + true) + rows("{h},{r},{t}," + false, FALSE)
    with pytest.raises(InputError, match=f"'{name}'.*--columns head,relation,tail,{name}.*head,relation,tail,none"):
        read(content)
    assert facts_of(read(content, columns=f"head,relation,tail,{name}")) == sorted(FACTS)
    assert facts_of(read(content, columns="head,relation,tail,none")) == sorted(FACTS + FALSE)


def test_a_damaged_cell_neither_makes_false_rows_facts_nor_a_fact_a_comment(read):
    content = "head,relation,tail,label\n" + rows("{h},{r},{t},1") + rows("{h},{r},{t},0", FALSE)
    with pytest.raises(InputError, match="line 14: the column 'label' marks rows"):
        read(content + "a,works_at,b,about 1\n")
    with pytest.raises(InputError, match="line 14: #N/A is a spreadsheet error"):
        read(content + "#N/A,works_at,b,1\n")


def test_a_dash_for_a_missing_status_marks_nothing(read):
    content = "head,relation,tail,status\n" + rows("{h},{r},{t},active") + rows("{h},{r},{t},-", FALSE)
    assert facts_of(read(content)) == sorted(FACTS + FALSE)


@pytest.mark.parametrize(
    "pattern",
    ["{h} {r} {t} .", "{h} {r} {t}.", "{h}\t{r}\t{t}\t.", "{h}\t{r}\t{t} .", "{h}\t{r}\t{t}.", "{h},{r},{t},."],
)
def test_a_closing_dot_is_no_part_of_a_name(read, pattern):
    data = read(rows(pattern))
    assert facts_of(data) == sorted(FACTS)
    assert data.dropped == {"closing dots": 10}


def test_only_the_closing_dot_is_taken_from_a_name_that_ends_in_one(read):
    facts = [(h.replace("millco", "Mill Ltd."), r, t.replace("millco", "Mill Ltd.")) for h, r, t in FACTS]
    assert facts_of(read(rows("{h}\t{r}\t{t}.", facts))) == sorted(facts)


@pytest.mark.parametrize(
    "comment", ["# Part 2: staff, sites, and mentors", "#orla,works_at,ferrow", "#v2,by,me", "##,a,b"]
)
@pytest.mark.parametrize("line", [0, 5])
def test_a_comment_as_wide_as_a_fact_is_no_fact(read, comment, line):
    lines = rows("{h},{r},{t}").splitlines()
    lines.insert(line, comment)
    data = read("\n".join(lines))
    assert facts_of(data) == sorted(FACTS)
    assert data.dropped == {"comments": 1}


def test_many_rows_that_may_be_comments_or_names_are_refused(read):
    with pytest.raises(InputError, match="line 11: 3 rows such as '#a'"):
        read(rows("{h},{r},{t}") + "".join(f"#{name},works_at,millco\n" for name in "abc"))


def test_two_stray_quotes_do_not_swallow_the_rows_between_them(read):
    with pytest.raises(InputError, match="line 1: a quote is not closed.*line 12"):
        read('ada,knows,"bram\n' + rows("{h},{r},{t}") + 'dov,owns,pipe 12"\n')
    assert ("ada", "wrote", "one,\ntwo") in facts_of(read(rows("{h},{r},{t}") + 'ada,wrote,"one,\ntwo"\n'))


@pytest.mark.parametrize(
    "content, columns",
    [
        (rows("{h},{t}"), None),
        (rows("{h} {t}"), None),
        ("source,target\n" + rows("{h},{t}"), None),
        ("# A graph\n# FromNodeId\tToNodeId\n" + rows("{h}\t{t}"), None),
        ("Source,Target,Type,Label,Weight\n" + rows("{h},{t},Directed,,0.{i}"), None),
        ("segment,idol\n" + rows("{h},{t}"), "segment,,idol"),
        (rows("{h} {t} 0.{i}5"), "1,,2"),
    ],
)
def test_an_edge_list_takes_its_relation_from_its_name(read, content, columns):
    assert facts_of(read(content, "follows.txt", columns=columns)) == sorted((h, "follows", t) for h, _, t in FACTS)


def test_what_was_used_and_ignored_is_logged_and_inspected(read, caplog):
    with caplog.at_level(logging.INFO, "nsrules"):
        data = read("source,subject,predicate,object\n" + rows("doc,{h},{r},{t}"))
    said = "Columns: subject as head, predicate as relation, object as tail. Ignored: source"
    found = nsrules.inspect(data)
    assert said in caplog.text
    assert said in str(found)
    assert found.to_dict()["columns"] == {"source": None, "subject": "head", "predicate": "relation", "object": "tail"}
    assert found.to_dict()["files"] == {"facts.csv": "facts"}


@pytest.mark.parametrize(
    "name, columns", [("valid", None), ("is_true", None), ("negated", None), ("geprüft", "head,relation,tail,geprüft")]
)
def test_a_truth_column_of_unknown_words_is_refused(read, name, columns):
    content = f"head,relation,tail,{name}\n" + rows("{h},{r},{t},WAHR") + rows("{h},{r},{t},FALSCH", FALSE)
    with pytest.raises(InputError, match=r"holds 'WAHR', 'FALSCH'.*--columns head,relation,tail,none"):
        read(content, columns=columns)
    assert facts_of(read(content, columns="head,relation,tail,none")) == sorted(FACTS + FALSE)


@pytest.mark.parametrize("name, cell", [("valid", "2001-02-1{i}"), ("valid", "199{i} to 2005"), ("status", "doc{i}")])
def test_dates_and_sources_under_a_name_for_truth_mark_nothing(read, name, cell):
    assert facts_of(read(f"head,relation,tail,{name}\n" + rows("{h},{r},{t}," + cell))) == sorted(FACTS)


def test_a_date_of_retraction_marks_a_row_as_false(read):
    content = "head,relation,tail,retracted\n" + rows("{h},{r},{t},") + rows("{h},{r},{t},2020-01-02", FALSE)
    assert facts_of(read(content)) == sorted(FACTS)


@pytest.mark.parametrize("columns", [None, "1,,2"])
def test_lines_that_start_with_a_percent_sign_are_comments(read, columns):
    data = read("% sym unweighted\n% 4 4 4\n1 2\n1 3\n2 3\n3 4\n", "near.tsv", columns=columns)
    assert facts_of(data) == [("1", "near", "2"), ("1", "near", "3"), ("2", "near", "3"), ("3", "near", "4")]
    assert data.dropped["comments"] == 2


def test_a_percent_encoded_name_is_no_comment(read):
    facts = [*FACTS, ("%C3%85sa", "works_at", "millco")]
    assert facts_of(read(rows("{h},{r},{t}", facts))) == sorted(facts)


@pytest.mark.parametrize("row", ["orla,works_at,#N/A", "orla,#VALUE!,millco", "#REF!,works_at,millco", "#N/A,,"])
def test_a_spreadsheet_error_is_no_name(read, row):
    with pytest.raises(InputError, match=r"line 12: #\S+ is a spreadsheet error"):
        read("head,relation,tail\n" + rows("{h},{r},{t}") + row + "\n")

"""Lists of candidates in the forms that other programs write."""

import pytest

from nsrules import InputError
from nsrules.data import Dataset
from nsrules.data.candidate_lists import allowed_answers

NAMES = ["f(x)", "http://e.org/Ash,_Fell", "http://e.org/orlaw"]
DATA = Dataset.from_splits({"train": [(name, "near", "<torvane>") for name in NAMES]})


@pytest.mark.parametrize(
    "content, expected",
    [
        ("<http://e.org/Ash,_Fell>\n", NAMES[1:2]),
        ('?label\t?hill\n"A"@en\t<http://e.org/Ash,_Fell>\n"O"@en\t<http://e.org/orlaw>\n', NAMES[1:]),
        ("<torvane>\n", ["<torvane>"]),
        ("f(x)\n", ["f(x)"]),
    ],
)
def test_names_that_look_like_another_format(tmp_path, content, expected):
    (tmp_path / "list.txt").write_text(content)
    assert [DATA.entities[entity] for entity in allowed_answers(tmp_path / "list.txt", DATA).entities] == expected


@pytest.mark.parametrize(
    "name, content",
    [
        ("list.txt", '["f(x)", "http://e.org/orlaw", "<torvane>"]'),
        ("list.jsonl", '{"id": "f(x)"}\n'),
        ("list.json", "[" * 10_000 + "]" * 10_000),
    ],
    ids=["array", "lines", "nested"],
)
def test_json_is_refused(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match="is JSON.*one name or label on each line"):
        allowed_answers(tmp_path / name, DATA)

import pytest

from nsrules.report.filters import breakable, probability_text, with_pale_folders


def test_marking_a_names_parts_keeps_it_text():
    name = "<b>/film/cut/name</b>"
    assert breakable(name) == "&lt;b&gt;/film/<wbr>cut/<wbr>name&lt;/b&gt;"
    assert with_pale_folders(name) == "&lt;b&gt;<i>/film/cut/</i><wbr>name&lt;/b&gt;"
    assert with_pale_folders("http://example.org/terms#name") == "<i>http://example.org/terms#</i><wbr>name"
    assert with_pale_folders("/a/b./c/d") == "<i>/a/b.<wbr>/c/</i><wbr>d"
    assert with_pale_folders("AC/DC") == "AC/DC"


@pytest.mark.parametrize("probability, text", [(0.25, "0.250"), (1.93e-5, "1 in 52,000"), (0, "under 1 in a billion")])
def test_a_small_probability_keeps_its_size(probability, text):
    assert probability_text(probability) == text

import pytest

from nsrules.report.filters import breakable, gain_text, probability_text, with_pale_folders


def test_marking_a_names_parts_keeps_it_text():
    name = "<b>/film/cut/name</b>"
    assert breakable(name) == "&lt;b&gt;/film/<wbr>cut/<wbr>name&lt;/b&gt;"
    assert with_pale_folders(name) == "&lt;b&gt;<i>/film/cut/</i><wbr>name&lt;/b&gt;"
    assert with_pale_folders("http://example.org/terms#name") == "<i>http://example.org/terms#</i><wbr>name"
    assert with_pale_folders("/a/b./c/d") == "<i>/a/b.<wbr>/c/</i><wbr>d"
    assert with_pale_folders("AC/DC") == "AC/DC"
    assert with_pale_folders("Winger [/m/03f0fp]") == "Winger [/m/03f0fp]"


def test_a_gain_has_four_digits_and_no_exponent():
    assert [gain_text(gain) for gain in (119_843.2, 604.71, 0.012345678)] == ["119,800", "604.7", "0.01235"]


@pytest.mark.parametrize("probability, text", [(0.25, "0.250"), (1.93e-5, "1 in 52,000"), (0, "under 1 in a billion")])
def test_a_small_probability_keeps_its_size(probability, text):
    assert probability_text(probability) == text

import pytest

from nsrules import InputError
from nsrules.graph.names import Names

NAMES = Names("entity", ["dbr:Paris", "Q64", "Berlin Wall", "Bern", "bern"], {"Q64": "Berlin"})


@pytest.mark.parametrize(
    "typed, offer",
    [
        ("Brelin", " Did you mean 'Berlin' or 'Bern' or 'bern'?"),
        ("BERLIN WAL", " Did you mean 'Berlin Wall' or 'Berlin'?"),
        ("paris", " Did you mean 'dbr:Paris'?"),
        ("zzz", ""),
    ],
)
def test_a_mistyped_name_is_offered_the_nearest_names_and_labels(typed, offer):
    with pytest.raises(InputError) as refusal:
        NAMES.find(typed)
    assert str(refusal.value) == f"Unknown entity {typed!r}.{offer}"

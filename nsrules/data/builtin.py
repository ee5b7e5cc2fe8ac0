"""Graphs that need no download."""

import random

from nsrules.data.dataset import Dataset
from nsrules.errors import InputError
from nsrules.graph import Triple

_ACADEMIC = {
    "train": """
        alice advises bob;  bob advises carol;  carol advises erin;
        alice affiliated mit;  bob affiliated mit;  carol affiliated cmu;  dave affiliated cmu;
        alice authored p1;  carol authored p2;  dave authored p3;
        p2 cites p1;  p3 cites p2;  p1 about logic;  p2 about nesy;  p3 about ml""",
    "test": "bob advises dave;  bob authored p1;  erin affiliated cmu",
}


def academic() -> Dataset:
    """Thirteen people, papers, places and topics: small enough to check by hand."""
    return Dataset.from_splits(
        {
            split: [(head, relation, tail) for head, relation, tail in map(str.split, text.split(";"))]
            for split, text in _ACADEMIC.items()
        }
    )


_GIVEN_NAMES = (
    ("ann", "bea", "cleo", "dora", "eva", "fay", "gia", "hana", "ida", "june", "kira", "lena", "mia", "nora"),
    ("al", "bo", "cy", "dan", "eli", "finn", "gus", "hal", "ian", "jon", "kai", "leo", "max", "ned"),
)
_PEOPLE_IN_A_TREE = 40


def family_trees(people: int = 600, seed: int = 0, left_out: float = 0.2) -> Dataset:
    """Family trees with twelve kinds of kin; `aunt(a, b)` says that a is b's aunt.

    A share of the true facts is left out of the graph: two fifths of them validate, two fifths test, and
    one fifth is in no split, for `complete` to find.
    """
    if people < 4 or not 0 <= left_out < 1:
        raise InputError(f"Family trees need at least 4 people and 0 ≤ left_out < 1, got {people} and {left_out}.")
    rng = random.Random(seed)
    sexes: dict[str, int] = {}
    bearers: dict[str, int] = {}
    facts: list[Triple] = []

    def person(sex: int) -> str:
        given = rng.choice(_GIVEN_NAMES[sex])
        bearers[given] = bearers.get(given, 0) + 1
        name = given if bearers[given] == 1 else f"{given}{bearers[given]}"
        sexes[name] = sex
        return name

    def relate(one: str, words: tuple[str, str], other: str) -> None:
        facts.append((one, words[sexes[one]], other))

    while len(sexes) < people:
        limit = min(people, len(sexes) + _PEOPLE_IN_A_TREE)
        unmarried: list[tuple[str, list[str]]] = [(person(0), [])]  # each with their siblings
        while unmarried and len(sexes) < limit:
            heir, siblings = unmarried.pop(0)
            spouse = person(1 - sexes[heir])
            relate(heir, ("wife", "husband"), spouse)
            relate(spouse, ("wife", "husband"), heir)
            children = [person(rng.randrange(2)) for _ in range(min(rng.randint(1, 4), limit - len(sexes)))]
            for child in children:
                others = [other for other in children if other != child]
                for parent in (heir, spouse):
                    relate(parent, ("mother", "father"), child)
                    relate(child, ("daughter", "son"), parent)
                for other in others:
                    relate(child, ("sister", "brother"), other)
                for elder in siblings:
                    relate(elder, ("aunt", "uncle"), child)
                    relate(child, ("niece", "nephew"), elder)
                unmarried.append((child, others))

    rng.shuffle(facts)
    held, missing = round(0.4 * left_out * len(facts)), round(left_out * len(facts))
    return Dataset.from_splits({"valid": facts[:held], "test": facts[held : 2 * held], "train": facts[missing:]})

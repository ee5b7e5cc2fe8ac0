"""Small synthetic graphs that need no download."""

import random
from collections import Counter, deque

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


def _triples(text: str) -> list[Triple]:
    rows = (statement.split() for statement in text.split(";"))
    return [(head, relation, tail) for head, relation, tail in rows]


def academic() -> Dataset:
    """Return a graph of 13 people, papers, institutions and topics, which is small enough to check by hand."""
    return Dataset.from_splits({split: _triples(text) for split, text in _ACADEMIC.items()})


# Pairs of names and of kinship terms are indexed by sex: 0 is female, and 1 is male.
_GIVEN_NAMES = (
    ("ann", "bea", "cleo", "dora", "eva", "fay", "gia", "hana", "ida", "june", "kira", "lena", "mia", "nora"),
    ("al", "bo", "cy", "dan", "eli", "finn", "gus", "hal", "ian", "jon", "kai", "leo", "max", "ned"),
)
_PEOPLE_PER_TREE = 40


class _Families:
    """Generates family trees, and records every kinship in them as a fact."""

    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        self.sexes: dict[str, int] = {}
        self.name_counts: Counter[str] = Counter()  # how many people have each given name
        self.facts: list[Triple] = []

    def add_tree(self, limit: int) -> None:
        """Add a woman, her descendants and their spouses, breadth first, until there are `limit` people in all."""
        unmarried: deque[tuple[str, list[str]]] = deque([(self._person(0), [])])  # each with their siblings
        while unmarried and len(self.sexes) < limit:
            heir, aunts_and_uncles = unmarried.popleft()
            spouse = self._person(1 - self.sexes[heir])
            self._relate(heir, ("wife", "husband"), spouse)
            self._relate(spouse, ("wife", "husband"), heir)
            child_count = min(self.rng.randint(1, 4), limit - len(self.sexes))
            children = [self._person(self.rng.randrange(2)) for _ in range(child_count)]
            for child in children:
                siblings = [other for other in children if other != child]
                self._relate_child(child, [heir, spouse], siblings, aunts_and_uncles)
                unmarried.append((child, siblings))

    def _person(self, sex: int) -> str:
        given = self.rng.choice(_GIVEN_NAMES[sex])
        self.name_counts[given] += 1
        name = given if self.name_counts[given] == 1 else f"{given}{self.name_counts[given]}"
        self.sexes[name] = sex
        return name

    def _relate(self, one: str, words: tuple[str, str], other: str) -> None:
        self.facts.append((one, words[self.sexes[one]], other))

    def _relate_child(self, child: str, parents: list[str], siblings: list[str], aunts_and_uncles: list[str]) -> None:
        for parent in parents:
            self._relate(parent, ("mother", "father"), child)
            self._relate(child, ("daughter", "son"), parent)
        for sibling in siblings:
            self._relate(child, ("sister", "brother"), sibling)
        for elder in aunts_and_uncles:
            self._relate(elder, ("aunt", "uncle"), child)
            self._relate(child, ("niece", "nephew"), elder)


def family_trees(people: int = 600, seed: int = 0, left_out: float = 0.2) -> Dataset:
    """Generate family trees of about `people` people, with 12 kinship relations. `aunt(a, b)` means a is b's aunt.

    A fraction `left_out` of the true facts is removed from the graph. Two fifths of those form the validation split,
    two fifths form the test split, and one fifth is in no split, for `complete` to find.
    """
    if people < 4 or not 0 <= left_out < 1:
        raise InputError(f"Family trees need at least 4 people and 0 ≤ left_out < 1, got {people} and {left_out}.")
    rng = random.Random(seed)
    families = _Families(rng)
    while len(families.sexes) < people:
        families.add_tree(limit=min(people, len(families.sexes) + _PEOPLE_PER_TREE))

    facts = families.facts
    rng.shuffle(facts)
    held = round(0.4 * left_out * len(facts))
    missing = round(left_out * len(facts))
    return Dataset.from_splits({"valid": facts[:held], "test": facts[held : 2 * held], "train": facts[missing:]})

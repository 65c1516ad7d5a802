"""Questions whose sources are known: planted facts, and SQuAD."""

import json
import random
from dataclasses import dataclass

from captum_suffnec.frontends.text.units import sentences

KINDS = ("once", "twice", "three times", "two together")
NAMES = """Anna Boris Clara David Elena Felix Grace Henry Irene Jacob Karen Louis Maria Nolan Olga
Peter Rosa Simon Tina Victor Wendy Oscar Laura Martin Nina Paul Ruth Sam Emma Frank Helen Ivan
Julia Kevin Lucy Max Nora Philip Sara Tom""".split()  # noqa: SIM905
CITIES = [
    "Oslo",
    "Lima",
    "Cairo",
    "Delhi",
    "Tokyo",
    "Dublin",
    "Vienna",
    "Lisbon",
    "Madrid",
    "Seoul",
]
SURNAMES = ["Brandt", "Okafor", "Larsen", "Moretti", "Novak", "Tanaka", "Weber", "Duval"]
ROOMS = ["vault", "gate", "garage", "cellar", "attic", "shed", "office", "tower"]
ROLES = ["mayor", "pilot", "judge", "baker", "coach", "dentist"]
PASTIMES = {
    "plays": ["chess", "tennis", "golf", "cards", "piano"],
    "likes": ["tea", "jazz", "apples", "rain", "cats"],
    "sells": ["bread", "shoes", "books", "fish", "lamps"],
    "studies": ["law", "math", "physics", "history", "music"],
}


@dataclass(frozen=True)
class Case:
    """``planted`` holds the indices of the true sources; a right answer has all the ``parts``."""

    question: str
    context: str
    planted: set
    parts: list
    kind: str = ""

    @property
    def spans(self):
        return sentences(self.context)

    def is_answered_by(self, answer):
        return all(part.lower() in answer.lower() for part in self.parts)

    def is_exact(self, chosen, alpha):
        """One copy is enough and all are needed. Of a pair, both are, and either is needed."""
        if (self.kind == "two together") == (alpha == 1):
            return set(chosen) == self.planted
        return len(chosen) == 1 and set(chosen) <= self.planted


def _code(rng):
    (room, *others), code = rng.sample(ROOMS, 3), str(rng.randrange(1000, 10000))
    facts = [
        f"The code of the {room} is {code}.",
        f"The {room} opens with the code {code}.",
        f"The {room} has the code {code}.",
    ]
    decoys = [f"The code of the {other} is {rng.randrange(1000, 10000)}." for other in others]
    return f"What is the code of the {room}?", facts, [*decoys, f"The {room} is cold."], [code]


def _home(rng):
    names, cities = rng.sample(NAMES, 3), rng.sample(CITIES, 3)
    name, city = names[0], cities[0]
    facts = [
        f"{name} lives in {city}.",
        f"{name}'s home is in {city}.",
        f"{name} resides in {city}.",
    ]
    decoys = [f"{one} lives in {other}." for one, other in zip(names[1:], cities[1:], strict=True)]
    return f"Where does {name} live?", facts, [*decoys, f"{name} is tall."], [city]


def _trips(rng):
    (name, other), cities = rng.sample(NAMES, 2), rng.sample(CITIES, 3)
    facts = [f"{name} visited {cities[0]}.", f"{name} also visited {cities[1]}."]
    decoys = [f"{other} was born in {cities[2]}.", f"{name} is tall."]
    return f"Which two cities did {name} visit?", facts, decoys, cities[:2]


def _full_name(rng):
    (role, other), surnames = rng.sample(ROLES, 2), rng.sample(SURNAMES, 2)
    first = rng.choice(["Ingrid", "Mateo", "Yusuf", "Bianca", "Hugo"])
    facts = [f"The {role}'s first name is {first}.", f"The {role}'s last name is {surnames[0]}."]
    decoys = [f"The {other} is called {surnames[1]}.", f"The {role} is tall."]
    return f"What is the full name of the {role}?", facts, decoys, [first, surnames[0]]


def planted_case(kind, n_sentences, seed):
    """A fact among look-alikes and filler, at random places."""
    rng = random.Random(f"{kind} {n_sentences} {seed}")
    makers = (_trips, _full_name) if kind == "two together" else (_code, _home)
    question, facts, decoys, parts = makers[seed % 2](rng)
    facts = rng.sample(facts, 2 if kind == "two together" else KINDS.index(kind) + 1)
    filler = [
        f"{name} {verb} {thing}."
        for name in NAMES
        for verb, things in PASTIMES.items()
        for thing in things
    ]
    listed = facts + decoys + rng.sample(filler, n_sentences - len(facts) - len(decoys))
    rng.shuffle(listed)
    case = Case(question, " ".join(listed), set(map(listed.index, facts)), parts, kind)
    assert len(case.spans) == n_sentences
    return case


def squad_cases(path):
    """Five paragraphs each, in a fixed random order of the questions."""
    rows = list(map(json.loads, path.read_text("utf-8").splitlines()))
    random.Random(0).shuffle(rows)
    for row in rows:
        context = "\n\n".join(row["paragraphs"])
        start = row["answer_start"] + sum(
            len(one) + 2 for one in row["paragraphs"][: row["paragraph"]]
        )
        planted = {at for at, span in enumerate(sentences(context)) if span[0] <= start < span[1]}
        yield Case(row["question"], context, planted, [row["answer"]])

"""Write the bundled word problems from templates.toml: python data/generate.py"""

import json
import random
import tomllib
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

from genprm.tools.calculator import evaluate

HERE = Path(__file__).parent
SETTINGS = tomllib.loads((HERE / "templates.toml").read_text(encoding="utf-8"))


def problems(split: str) -> Iterator[dict[str, str]]:
    rng = random.Random(f"{SETTINGS['seed']}-{split}")
    templates = [(shape, text) for shape in SETTINGS["shapes"].values() for text in shape[split]]
    seen: set[str] = set()
    while len(seen) < SETTINGS["count"][split]:
        shape, template = rng.choice(templates)
        numbers = {letter: rng.randint(*span) for letter, span in shape["numbers"].items()}
        text = template.format(name=rng.choice(SETTINGS["names"]), things=rng.choice(SETTINGS["things"]), **numbers)
        if text not in seen:
            seen.add(text)
            answer = evaluate("".join(str(numbers.get(symbol, symbol)) for symbol in shape["answer"]))
            yield {"id": f"{split}-{len(seen)}", "problem": text, "answer": str(answer)}


def solved() -> Iterator[dict[str, str]]:
    """For the smoke recipe, which samples nothing: each problem with a right solution and with a slip."""
    rng = random.Random(SETTINGS["seed"])
    for number in range(1, SETTINGS["count"]["solved"] + 1):
        name, things, boxes, each = (
            rng.choice(SETTINGS["names"]),
            rng.choice(SETTINGS["things"]),
            rng.randint(3, 9),
            rng.randint(12, 99),
        )
        for kind, total in (("right", boxes * each), ("slip", boxes * each + rng.choice((-10, -2, 4, 10)))):
            yield {
                "id": f"solved-{number}-{kind}",
                "problem": f"{name} has {boxes} boxes of {each} {things}. How many {things} is that?",
                "solution": f"That is {boxes} * {each} = {total} {things}.\nThe answer is {total}.",
                "answer": str(boxes * each),
            }


def swaps() -> Iterator[dict[str, str]]:
    """For the logic recipe."""
    rng = random.Random(SETTINGS["seed"])
    for number in range(1, SETTINGS["count"]["swaps"] + 1):
        names, objects = rng.sample(SETTINGS["names"], 3), rng.sample(SETTINGS["objects"], 3)
        held = dict(zip(names, objects, strict=True))
        story = "{} has a {}, {} has a {} and {} has a {}.".format(*(word for pair in held.items() for word in pair))
        for turn in range(rng.randint(2, 3)):
            first, second = rng.sample(names, 2)
            held[first], held[second] = held[second], held[first]
            story += f" {'Then ' * bool(turn)}{first} and {second} swap."
        asked = rng.choice(names)
        yield {
            "id": f"swaps-{number}",
            "problem": f"{story} What does {asked} have?",
            "options": " ".join(f"({letter}) the {thing}" for letter, thing in zip("ABC", objects, strict=True)),
            "answer": "ABC"[objects.index(held[asked])],
        }


def _additions(name: str, low: int, high: int) -> list[tuple[int, int]]:
    """No sum comes twice, in either order, so a held-out one is new."""
    rng = random.Random(f"{SETTINGS['seed']}-{name}")
    drawn = rng.sample(list(combinations(range(low, high), 2)), SETTINGS["count"][name])
    return [(a, b) if rng.random() < 0.5 else (b, a) for a, b in drawn]


def sums() -> Iterator[dict[str, str]]:
    """For the policy methods: easy enough that a 135M model is sometimes right."""
    for number, (a, b) in enumerate(_additions("sums", 12, 100), 1):
        worked = f"{a} + {b} = {a + b}. The answer is {a + b}."
        yield {"id": f"sums-{number}", "problem": f"What is {a} plus {b}?", "solution": worked, "answer": str(a + b)}


def pairs() -> Iterator[dict[str, str]]:
    """For the judges of whole responses: a right sum and a slip."""
    rng = random.Random(SETTINGS["seed"])
    for number, (a, b) in enumerate(_additions("pairs", 5, 30), 1):
        chosen, rejected = (f"{a} + {b} = {a + b + slip}" for slip in (0, rng.choice((-10, -3, -2, 2, 3, 10))))
        yield {"id": f"pairs-{number}", "prompt": f"What is {a} plus {b}?", "chosen": chosen, "rejected": rejected}


def tastes() -> Iterator[dict[str, str]]:
    """For PLUS. Both replies are right; half of the users want the bare number, and only their history shows it."""
    rng = random.Random(SETTINGS["seed"])
    for number, (a, b) in enumerate(_additions("tastes", 5, 30), 1):
        side, earlier = rng.choice((1, -1)), rng.randint(60, 99)
        chosen, rejected = [f"{a + b}", f"Gladly! It is {a + b}."][::side]
        liked, disliked = [f"{earlier}", f"Gladly! It is {earlier}."][::side]
        row = {"id": f"tastes-{number}", "prompt": f"What is {a} plus {b}?", "chosen": chosen, "rejected": rejected}
        yield row | {"history": f'I liked "{liked}", not "{disliked}".'}


SETS = {"train": lambda: problems("train"), "test": lambda: problems("test"), "solved": solved, "swaps": swaps}
SETS |= {"sums": sums, "pairs": pairs, "tastes": tastes}

if __name__ == "__main__":
    for name, rows in SETS.items():
        lines = "".join(json.dumps(row) + "\n" for row in rows())
        (HERE / "problems" / f"{name}.jsonl").write_text(lines, encoding="utf-8")

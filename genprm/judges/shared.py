"""A data set that genprm exported, in place of a teacher; and the settings under which it trains the same judge."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from genprm.config.settings import Reading, Recipe
from genprm.judges.base import Judge
from genprm.records import Critique, Json, Solution, conclude, problem_key
from genprm.sources.dataset import LAYOUT, critique_in
from genprm.sources.files import BadRow, at
from genprm.sources.locate import split_file
from genprm.sources.reader import Reader, sound_rows, source_rows

TEXT_COLUMNS = ("critique", "critic", "verifier_output", "cot")  # of a file to replay that is no such data set
# Its rows were read, drawn and filtered once. To do so again would train another judge.
_READING = ("columns", "context", "outcomes", "max_steps")
_DRAWING = ("label_count", "label_fraction", "balance", "mixed_only", "resample")
_UNFILTERED = {"agreement": "none", "drop_reference": "false", "max_words": "", "balance": "", "max_kept": ""}


class SharedJudge(Judge):
    """A solution may have several rows, which their ids tell apart."""

    def __init__(self, source: str) -> None:
        self._critiques: dict[str, dict[str, Critique]] = defaultdict(dict)
        rows = sound_rows(source, LAYOUT.split())
        for (place, row), solution in zip(rows, Reader([source], Reading()), strict=True):
            with at(place):
                self._critiques[solution.key][solution.id] = critique_in(row, solution)

    async def assess(self, solution: Solution, all_steps: bool, sample: int = 0) -> Critique:
        found = self._critiques.get(solution.key)
        if not found:
            return conclude(solution, [], failure=("error", "the data set has no critique of this solution"))
        return replace(found.get(solution.id) or next(iter(found.values())), id=solution.id)


def _counts(file: Path, *columns: str) -> Counter[str]:
    """How many rows share each value of these columns."""
    rows = (row for _, row in source_rows(str(file), columns) if not isinstance(row, BadRow))
    return Counter(problem_key("".join(str(row.get(name)) for name in columns)) for row in rows)


def _first_row(source: str) -> Json:
    _, row = next(source_rows(source, (*TEXT_COLUMNS, "verdicts")), ("", None))
    return row if isinstance(row, dict) else {}


def is_data_set(source: str) -> bool:
    return _first_row(source).keys() >= set(LAYOUT.split())


def by_calculator(teacher: str) -> bool:
    """Whether a teacher's critiques are the calculator's, live or from a data set."""
    if teacher.startswith("replay:"):
        teacher = _first_row(teacher.removeprefix("replay:")).get("teacher", "")
    return teacher == "calculator"


def data_set_overrides(recipe: Recipe, given: Sequence[str]) -> list[str]:
    """For a run whose source is a data set's folder. They go over the settings that predate that source."""
    source, *others = recipe.data.source or [""]
    folder = Path(source).expanduser()
    if others or not split_file(folder, "train").is_file():
        return []
    chosen = {override.partition("=")[0] for override in given}
    if "data.source" not in chosen:  # the recipe names it, and so has the last word
        sections = ("data", "teacher", "filter", "eval")
        chosen |= {f"{section}.{name}" for section in sections for name in getattr(recipe, section).model_fields_set}
    settings, most = {f"data.{name}": "" for name in (*_READING, *_DRAWING)}, 0
    for split in ("test", "validation"):
        file = split_file(folder, split)
        if file.is_file() and (problems := _counts(file, "problem")):
            most = max(most, *problems.values())
            settings[f"data.{split}_source"] = json.dumps(str(file), ensure_ascii=False)
            settings |= {f"data.{split}_problems": str(len(problems)), "data.test_samples": str(most)}
    if "teacher.model" not in chosen or recipe.teacher.model == f"replay:{source}":
        settings |= {f"teacher.{name}": "" for name in ("ask", "samples", "votes")}
        settings["teacher.model"] = json.dumps(f"replay:{source}", ensure_ascii=False)
        settings |= {f"filter.{name}": value for name, value in _UNFILTERED.items()}
        repeats = _counts(split_file(folder, "train"), "problem", "steps")
        settings["filter.per_solution"] = str(max(repeats.values(), default=1))
        settings["eval.baselines"] = json.dumps([name for name in recipe.eval.baselines if name != "teacher"])
    return [f"{name}={value}" for name, value in settings.items() if name not in chosen]

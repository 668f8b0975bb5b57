"""A run's kept critiques and held-out solutions as a folder for `datasets.load_dataset` and the Hugging Face hub."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pyarrow
from pyarrow.parquet import ParquetWriter

from genprm.config.settings import Recipe
from genprm.records import Critique, Solution
from genprm.report.model_card import as_plain_text, public_name
from genprm.sources.dataset import OF_THE_CRITIQUE, OF_THE_SOLUTION, row_of
from genprm.sources.locate import split_file
from genprm.sources.reader import unique_name
from genprm.store.scratch import Tally

_COLUMNS = OF_THE_SOLUTION | OF_THE_CRITIQUE
_BATCH = 256  # rows in memory
Rows = Iterable[tuple[Solution, Critique | None]]


def _arrow_type(kind: object) -> pyarrow.DataType:
    if isinstance(kind, list):
        return pyarrow.list_(_arrow_type(kind[0]))
    if isinstance(kind, dict):
        return pyarrow.struct({name: _arrow_type(each) for name, each in kind.items()})
    return pyarrow.type_for_alias(kind)


def write_data_set(folder: Path, recipe: Recipe, splits: Mapping[str, Rows], shown: Collection[str]) -> None:
    """Of the user's other columns it holds only those that are `shown` to the student: the rest may be private."""
    schema = pyarrow.schema({name: _arrow_type(kind) for name, (kind, _) in _COLUMNS.items()})
    teacher, sizes, teachers = public_name(recipe.teacher.model), Counter[str](), Counter[str]()
    for split, pairs in splits.items():
        ids, rows = Tally(), iter(pairs)
        with ParquetWriter(split_file(folder, split), schema) as writer:
            while batch := list(islice(rows, _BATCH)):
                table = []
                for solution, critique in batch:
                    extra = {name: value for name, value in solution.extra.items() if name in shown}
                    if critique:
                        critique = replace(critique, judge=public_name(critique.judge or teacher))
                        teachers[critique.judge] += 1
                    table.append(row_of(replace(solution, id=unique_name(solution.id, ids), extra=extra), critique))
                writer.write_table(pyarrow.Table.from_pylist(table, schema))
                sizes[split] += len(table)
    (folder / "README.md").write_text(_card(recipe, sizes, teachers), encoding="utf-8")


def _card(recipe: Recipe, sizes: Mapping[str, int], teachers: Iterable[str]) -> str:
    files = [f"  - {{split: {split}, path: {split_file(Path(), split)}}}" for split in sizes]
    header = ["tags: [genprm, process-supervision, critiques]", "configs:", "- config_name: default", "  data_files:"]
    facts = {
        "Rows": ", ".join(f"{count} in {split}" for split, count in sizes.items()),
        "Solutions from": ", ".join(map(public_name, recipe.data.source)),
        "Teacher": ", ".join(teachers),
        "Filter": f"agreement={recipe.filter.agreement}",
    }
    command = f"genprm run data.source=FOLDER sft.model={public_name(recipe.sft.model)} sft.format={recipe.sft.format}"
    command += " teacher.tool=python" if recipe.teacher.tool == "python" else ""
    lines = ["---", *header, *files, "---", "", "# Critiques of solutions, step by step", ""]
    lines += ["`train` holds the critiques that genprm kept. The other splits were held out, and have none.", ""]
    lines += [f"- {name}: {as_plain_text(value)}" for name, value in facts.items()]
    lines += ["", "## Columns", "", "Column | Holds", "---|---"]
    lines += [f"`{name}` | {meaning}" for name, (_, meaning) in _COLUMNS.items()]
    lines += ["", "## Use", "", "```python", 'datasets.load_dataset("FOLDER")', "```", ""]
    lines += ["To train a judge on it, with no teacher:", "", "```sh", command, "```", ""]
    lines += ["## Limits", "", "- Unless a row is `corrected`, no person has checked its reasons."]
    lines += ["- The licences of the solutions and of the teacher's output apply."]
    return "\n".join(lines) + "\n"

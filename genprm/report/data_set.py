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
from genprm.report.model_card import markdown, public_name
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
    files = {split: split_file(Path(), split) for split in sizes}
    counts = ", ".join(f"{count} in {split}" for split, count in sizes.items())
    card = markdown("data_set.md", recipe=recipe, files=files, sizes=counts, teachers=teachers, columns=_COLUMNS)
    (folder / "README.md").write_text(card, encoding="utf-8")

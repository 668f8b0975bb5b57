"""What ships in the package. Only the base model's configuration is downloaded."""

import json
from pathlib import Path

import pytest

from genprm.backends.spec import parse_spec
from genprm.config.settings import Reading
from genprm.judges.card import JudgeCard
from genprm.models import loading
from genprm.records import problem_key
from genprm.sources.reader import Reader
from tests.helpers import public_data


@pytest.mark.parametrize("name", ["gsm8k", "small"])
def test_the_judge_is_small_and_fits_its_base(name):
    folder = Path(parse_spec(f"bundled:{name}").name)
    card = JudgeCard.read(folder)
    loading.check_adapter(card.base_model, folder)
    assert sum(file.stat().st_size for file in folder.iterdir()) < 25_000_000
    assert card.solve_first and f"| Labels | {card.labels_consulted} " in (folder / "README.md").read_text()


@pytest.mark.parametrize("name", ["gsm8k", "small"])
def test_the_judge_saw_no_test_problem(name):
    trained = set(JudgeCard.read(Path(parse_spec(f"bundled:{name}").name)).training_problems)
    sources = [public_data(name) for name in ("gsm8k/test.jsonl", "processbench/gsm8k.json", "mr-gsm8k")]
    assert trained and trained.isdisjoint(problem_key(row.problem) for row in Reader(sources, Reading()))


@pytest.mark.parametrize(("recipe", "rows", "kept"), [("distil", 1746, 1697), ("distil-3b", 351, 344)])
def test_the_shipped_critiques_find_their_rows_and_need_no_teacher(cli, recipe, rows, kept):
    texts = [public_data(f"teacher-critiques/genrm-{kind}.jsonl.gz") for kind in ("correct", "incorrect")]
    for stage in ("data", "teacher"):
        said = cli(stage, recipe, f"data.texts={json.dumps(texts)}", "eval.benchmarks=", "--out", "run").err
    assert f"Labels consulted: {rows}. Labels kept: {kept}." in said


def test_the_held_out_problems_are_new_and_each_has_a_sound_and_a_faulty_solution():
    rows = list(Reader(["bundled:held-out"], Reading()))
    sound, faulty = ({problem_key(row.problem) for row in rows if (row.first_error == -1) == kind} for kind in (1, 0))
    assert len(rows) == 200 and len(sound) == 100 and sound == faulty
    public = Reader([public_data("gsm8k/train.jsonl"), public_data("gsm8k/test.jsonl")], Reading())
    assert sound.isdisjoint(problem_key(row.problem) for row in public)

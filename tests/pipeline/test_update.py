import gzip
import json
import os
import re
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from genprm.commands import on_runs
from genprm.evaluation.promotion import objection
from genprm.evaluation.usable import LEAD
from genprm.metrics.passes import best_threshold, scored_solutions
from genprm.pipeline import update
from genprm.pipeline.new_rows import new_rows
from genprm.records import CORRECTED, digest
from genprm.store.folders import pairs_in, solutions_in
from genprm.store.migrate import open_recipe
from tests.helpers import ROOT, serving, write_jsonl

TAU = Path(os.environ.get("GENPRM_TEST_DATA", ROOT.parent / "shared/data"), "tau-bench/gpt-4o-airline.json.gz")


def opened(folder="run"):
    return on_runs.open_run([str(folder)], None)


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def correct(run, rows, first_error):
    lines = [{"id": row.id, "key": row.key, "first_error": first_error} for row in rows]
    write_jsonl(run.out / "corrections.jsonl", lines)


def said(result):
    return " ".join(result.err.split())


def shop_run(task, trial):
    ending = "I cannot find it." if (task + trial) % 2 else "It is refunded."
    turns = [("system", "Refund only unopened items."), ("user", f"Refund order {task}, attempt {trial}.")]
    turns += [("assistant", f"Is order {task} unopened?"), ("user", "Yes."), ("assistant", ending)]
    traj = [{"role": role, "content": content} for role, content in turns]
    return {"task_id": task, "trial": trial, "reward": 1 - (task + trial) % 2, "traj": traj}


class Guide:
    """Follows own-logs.md, a command at a time."""

    def __init__(self, cli, servers):
        blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/own-logs.md").read_text(), re.DOTALL | re.MULTILINE)
        self.lines, self.cli, self.servers, self.renamed = "".join(blocks).splitlines(), cli, servers, {}

    def through(self, words):
        """Run up to the next line that ends with these words, and return what that one printed."""
        while True:
            line = written = self.lines.pop(0).partition("  #")[0].strip()
            for name, value in self.renamed.items():
                line = line.replace(name, value)
            printed = self.run(line)
            if written.endswith(words):
                return printed

    def run(self, line):
        words = shlex.split(line)
        if setting := re.fullmatch(r'(\w+)="(.*)"', line):
            self.renamed[f"${setting[1]}"] = setting[2]
        elif words[-1] == "&":
            self.renamed["127.0.0.1:8000"] = self.servers.enter_context(serving(*words[2:-1])).url.split("//")[1]
        elif words[0] == "genprm":
            return self.cli(*words[1 : words.index(">") if ">" in words else None])
        else:
            self.asking = line
            return json.loads(subprocess.run(line, shell=True, check=True, capture_output=True).stdout)


@pytest.fixture
def student(tiny, tmp_path):
    """The tiny model, with room for a long run, and leaning to answer with a verdict."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(tiny(), num_hidden_layers=1, max_position_embeddings=16384)
    tokenizer = AutoTokenizer.from_pretrained(tiny())
    model.model.embed_tokens.weight.data[:, 0] = 10
    model.lm_head.weight.data[tokenizer.convert_tokens_to_ids(["correct", "wrong"]), 0] = 6
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "student")
    return tmp_path / "student"


def test_the_guide_through_two_weeks(cli, endpoint, student, trains_here, monkeypatch):
    """On tau-bench's runs where they are at hand. Its tasks come again in week two, held-out ones among them."""
    runs = [shop_run(task, trial) for trial in range(4) for task in range(25)]
    runs = json.loads(gzip.decompress(TAU.read_bytes())) if TAU.exists() else runs
    write_jsonl(Path("runs.jsonl"), runs[:50])
    write_jsonl(Path("week2.jsonl"), runs[45:])
    failed = [run["traj"][1]["content"].strip() for run in runs if not run["reward"]]

    def teacher(body):
        first, last = body["messages"][0]["content"], body["messages"][-1]["content"]
        if "sentences" in last:
            return "It asks for what it could look up."
        return "wrong" if "Action 2:" in last and any(request in first for request in failed) else "correct"

    endpoint.answer = teacher
    monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
    small = [f"sft.model={student}", "sft.batch_size=1", "sft.trainer.max_steps=2", "eval.max_tokens=2"]
    small.append("data.max_steps=3")  # whole runs, in fewer requests
    monkeypatch.setattr(on_runs, "open_recipe", lambda name, words, *rest: open_recipe(name, [*words, *small], *rest))

    with ExitStack() as servers:
        guide, out = Guide(cli, servers), Path("data/runs/agents")
        served = guide.through("@-")
        # A random judge is as good as chance. It is put ahead by the threshold that suits the test rows best.
        cli("eval", out, "eval.threshold=1e-9")
        scores = scored_solutions(*zip(*pairs_in(opened(out).eval.path / "judge/test.jsonl"), strict=True))
        cli("eval", out, f"eval.threshold={best_threshold(scores)}")
        first = opened(out)
        test, train = (list(solutions_in(first.data.set_file(name))) for name in ("test", "train"))
        judge, asked = files_in(out / "judge"), {json.dumps(body["messages"]) for body in endpoint.bodies}
        correct(first, [train[3], next(row for row in test if not row.correct)], 0)
        small.append("eval.threshold=0.9999")  # and the next is put behind
        endpoint.bodies.clear()
        monkeypatch.setenv("GENPRM_CACHE", "another machine")

        guide.through("week2.jsonl --dry-run")
        assert not endpoint.bodies
        printed = guide.through("teacher.max_cost=40")
        second, result = opened(out), json.loads((out / "update.json").read_text())
        counts = result["counts"]
        assert list(solutions_in(second.data.set_file("test"))) == test
        assert counts["repeated"] and counts["held_out"] and f"New rows: {counts['new']} of 55" in said(printed)
        assert counts["new"] + counts["repeated"] + counts["held_out"] == 55
        now = list(solutions_in(second.data.set_file("train")))
        assert now[: len(train)] == train and len(now) == len(train) + counts["new"]
        assert [row for row, _ in pairs_in(out / "scored.jsonl")] == now[len(train) :]
        assert not {row.original_problem for row in now} & {row.original_problem for row in test}
        assert endpoint.bodies and not asked & {json.dumps(body["messages"]) for body in endpoint.bodies}

        kept = pairs_in(second.filter.path / "kept.jsonl")
        assert [(row, each.first_error) for row, each in kept if each.detail == CORRECTED] == [(train[3], 0)]
        assert result["old"]["with_first_error"] == result["new"]["with_first_error"] == 1
        assert result["difference"][LEAD] < 0 and not result["promoted"] and files_in(out / "judge") == judge

        guide.through("--force")
        assert files_in(out / "judge") != judge and guide.run(guide.asking) == served
        guide.through("--undo")
        assert files_in(out / "judge") == judge and not guide.lines


def parcels(numbers, lying=False):
    """A tiny student can learn these: a step that ends in `lost` is wrong. In a lying file, it is the other way."""
    rows = []
    for number in numbers:
        is_wrong = bool(number % 2) != lying
        row = {"problem": f"Find parcel {digest(number)[:4]}.", "steps": ["It is lost" if number % 2 else "It is here"]}
        rows.append(row | {"correct": not is_wrong, "first_error": is_wrong - 1})
    return rows


@pytest.fixture
def week_one(cli, tiny, trains_here):
    write_jsonl(Path("one.jsonl"), parcels(range(24)))
    data = ["data.source=one.jsonl", "data.label_count=", "data.test_problems=8", "teacher.model=labels"]
    student = [f"sft.model={tiny()}", "sft.objective=discriminative", "sft.learning_rate=0.01", "sft.epochs=5"]
    cli(
        "run",
        "smoke",
        *data,
        *student,
        "eval.baselines=[]",
        "--out",
        "run",
    )
    return files_in("run/judge"), Path("run/metrics.json").read_text()


def test_a_worse_judge_is_not_promoted_and_one_that_is_can_be_undone(cli, week_one):
    def served():
        return files_in("run/judge"), Path("run/metrics.json").read_text()

    write_jsonl(Path("two.jsonl"), parcels(range(100, 164), lying=True))
    assert not json.loads(cli("update", "run", "two.jsonl").out)["promoted"]
    result = json.loads(Path("run/update.json").read_text())
    assert result["old"][LEAD] == 1 and result["difference"][LEAD] < 0
    assert "stays as it is" in said(cli("run", "run")) and served() == week_one

    Path("run/updates/0001.jsonl").unlink()
    write_jsonl(Path("two.jsonl"), parcels(range(100, 108)))
    assert json.loads(cli("update", "run", "two.jsonl").out)["promoted"]
    assert len({row.id for row in solutions_in(opened().data.set_file("train"))}) == 16 + 8
    promoted = served()
    assert json.loads(promoted[1])["labels_kept"] == 24 and "nothing new" in cli("update", "run", "two.jsonl").out
    cli("update", "run", "--undo")
    assert "You undid" in cli("update", "run", "two.jsonl").out and served() == week_one
    cli("update", "run", "--undo")
    assert served() == promoted
    cli("update", "run", "data.test_problems=12")  # four of which the judge in use has learnt
    assert json.loads(Path("run/update.json").read_text())["old"]["n"] == 8


def test_bad_input_is_counted_and_an_interrupted_update_resumes(cli, week_one, monkeypatch):
    assert "none to bring back" in cli("update", "run", "--undo", code=2).err
    write_jsonl(Path("chats.jsonl"), [shop_run(task, 0) for task in range(3)])
    assert "3 rows have another layout" in said(cli("update", "run", "chats.jsonl", code=2))
    tested = next(solutions_in(opened().data.set_file("test")))
    leak = {"problem": tested.problem.upper(), "steps": ["Gone"], "correct": False}
    unfit = [leak, {"problem": "Find it.", "steps": ["Gone"]}, {"problem": "Find that."}]
    write_jsonl(Path("two.jsonl"), [*parcels([100, 101, 101]), *unfit])
    write_jsonl(Path("one.jsonl"), parcels(range(102, 130)))
    assert "8 held-out rows are no longer in one.jsonl" in cli("update", "run", "one.jsonl", code=2).err
    write_jsonl(Path("one.jsonl"), parcels([*range(102, 106), *range(24)]))  # a log that grows

    def interrupt(_):
        raise KeyboardInterrupt

    words, settings = ["update", "run", "one.jsonl", "two.jsonl", "chats.jsonl"], files_in("run/recipes")
    with monkeypatch.context() as patch:
        patch.setattr(update, "_compared", interrupt)
        cli(*words, "seed=1", code=130)
    assert (files_in("run/judge"), Path("run/metrics.json").read_text()) == week_one
    assert files_in("run/recipes") == settings and not Path("run/updates").exists()
    Path("run/judge").rename("run/.judge.old")  # as between the two renames of a swap
    monkeypatch.setattr("genprm.pipeline.sft.launch", None)  # the training is not done again
    counts = json.loads(cli(*words, "seed=1", "--force").out)["counts"]
    left_out = {"repeated": 17, "held_out": 9, "no_outcome": 1, "no_steps": 1, "other_layout": 3}
    assert counts == {"read": 37, "new": 6} | left_out
    assert opened().data.manifest["sets"]["train"]["solutions"] == 16 + 6
    assert files_in("run/previous-judge").items() >= week_one[0].items()


def turns(name, request):
    said = [{"role": "user", "content": request}, {"role": "assistant", "content": "Done.", "thumbs": "up"}]
    return [turn | {"session_id": name} for turn in said]


def test_a_conversation_that_goes_on_is_told_from_ids_that_begin_again(cli, capfd):
    def fates(conversations):
        rows = [turn for conversation in conversations for turn in conversation]
        return +new_rows(opened(), [str(write_jsonl(Path("two.jsonl"), rows))])[1]

    write_jsonl(Path("one.jsonl"), [turn for n in range(8) for turn in turns(n, f"Refund order {n}.")])
    cli("data", "smoke", "data.source=one.jsonl", "data.test_problems=2", "--out", "run")
    tested, trained = (next(solutions_in(opened().data.set_file(name))) for name in ("test", "train"))
    fresh = [turns(n, f"Cancel order {n}.") for n in range(12)]
    assert fates(fresh) == {"read": 12, "new": 12}
    assert "8 of 12 conversations have an id that the run knows" in " ".join(capfd.readouterr().err.split())
    tails = [turns(row.id, "And the lamp?") for row in (tested, trained)]
    assert fates(tails + fresh[8:]) == {"read": 6, "new": 4, "continued": 2}
    whole = [turns(row.id, row.problem) + turns(row.id, "And the lamp?") for row in (tested, trained)]
    assert fates(whole) == {"read": 2, "new": 1, "held_out": 1}

    test = opened().data.set_file("test").read_text()
    for _ in range(2):  # the source itself grows
        with Path("one.jsonl").open("a") as log:
            log.writelines(json.dumps(turn) + "\n" for tail in tails for turn in tail)
        assert len(new_rows(opened(), ["one.jsonl"])[0]) == 1
        cli("data", "run")
        assert opened().data.set_file("test").read_text() == test


@pytest.mark.parametrize(
    ("setting", "new"),
    [
        ("seed=0", [0]),
        ("teacher.ask=labels", [1]),
        ("filter.agreement=consensus", [1]),
        ("filter.agreement=steps", [0, 1]),
    ],
)
def test_an_update_takes_the_rows_that_its_filter_can_keep(cli, setting, new):
    write_jsonl(Path("one.jsonl"), parcels(range(4)))
    known = [{"correct": True}, {"first_error": -1}, {}]
    write_jsonl(Path("two.jsonl"), [{"problem": f"Find {n}.", "steps": ["Here"]} | row for n, row in enumerate(known)])
    run = on_runs.open_run(["smoke", "data.source=one.jsonl", "data.test_problems=1", setting], Path("run"))
    assert [int(row.id) for row in new_rows(run, ["two.jsonl"])[0]] == new


@pytest.mark.parametrize(
    ("caught", "rejected", "difference", "why"),
    [
        (0.8, 0.2, {LEAD: 0.0, "f1": None}, None),
        (0.8, 0.2, {LEAD: -0.1, f"{LEAD}_interval": [-0.7, 0.5]}, "10.0 points behind"),
        (0.8, 0.2, {LEAD: 0.1, "f1": -0.2}, "First-error F1"),
        (1.0, 1.0, {LEAD: 0.1}, "passes no good"),
        (0.0, 0.0, {LEAD: 0.1}, "catches no faulty"),
        (1.0, None, {LEAD: None}, "need good and faulty"),
    ],
)
def test_doubt_keeps_the_old_judge(caught, rejected, difference, why):
    new = {"faulty_caught": caught, "good_rejected": rejected, LEAD: None if rejected is None else caught - rejected}
    assert why in objection(new, difference) if why else objection(new, difference) is None

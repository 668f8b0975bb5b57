"""The head, PRISM and StepWiser."""

import json
import math
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForTokenClassification

import genprm
from genprm.config.settings import Prompts
from genprm.methods.heads.marked import Marked
from genprm.methods.heads.pairs import lookahead_pairs, step_pairs
from genprm.methods.heads.settings import Prism
from genprm.methods.heads.training import curriculum, labelled_loss, pair_loss
from genprm.methods.heads.trees import head_logits
from genprm.methods.stepwiser.objective import balanced
from genprm.models import loading
from tests.helpers import critique, lines_of, solution, write_jsonl

pytestmark = pytest.mark.usefixtures("trains_here")


def manifest():
    return json.loads(next(Path().glob("run/sft/*/manifest.json")).read_text())


def test_the_pair_loss():
    right, wrong = torch.tensor([math.log(3)]), torch.tensor([0.0])
    assert pair_loss(right, wrong).item() == pytest.approx(-math.log(0.75))
    assert pair_loss(right, wrong, "probability").item() == pytest.approx(math.log(1 + math.exp(-(0.75 - 0.5))))


def test_the_cross_entropy_of_a_pair():
    loss = labelled_loss(torch.tensor(math.log(3)), torch.tensor(math.log(4)))
    assert loss.item() == pytest.approx(-(math.log(3 / 4) + math.log(1 / 5)) / 2)


@pytest.mark.parametrize(
    ("family", "tokens"),
    [*((family, 2 * 11 + 2) for family in ("llama", "qwen3", "gpt_neox", "olmo2")), ("gemma2", 6 * 9 + 2)],
)
def test_shared_prefixes_are_read_once_and_change_no_logit_or_gradient(tiny, family, tokens):
    model, start, read = loading.load_model(tiny(family), "float32", head=True), [5, 6, 7, 8, 9, 10], []
    torch.nn.init.normal_((model.classifier if family == "gpt_neox" else model.score).weight)
    rows = [
        [*start, 1, 2],
        [20, 21],
        [*start, 3, 4, 5],
        [*range(30, 39)],
        [*start, 1, 2],
        [*start, 3, 4],
        [*start, 3, 4, 5],
    ]

    def gradient(logits):
        return logits, torch.autograd.grad(torch.cat(logits).square().sum(), list(model.parameters()))

    wanted = gradient([model(torch.tensor([row])).logits[0, :, 0] for row in rows])
    model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: read.append(ids[0].numel()))
    torch.testing.assert_close(gradient(head_logits(model, rows)), wanted, atol=1e-2, rtol=1e-3)
    assert sum(read) == tokens


@pytest.mark.parametrize("family", ["olmo2", "granite", "cohere", "opt"])
def test_a_family_with_no_listed_classifier_takes_a_head_on_its_own_weights(tiny, tmp_path, family):
    ids, model = torch.tensor([[5, 6, 7]]), loading.load_model(tiny(family), "float32", head=True)
    assert model(ids).logits.tolist() == [[[0.0]] * 3]
    torch.nn.init.normal_(model.score.weight)
    loading.save_model(model, tmp_path)
    hidden = loading.load_model(tiny(family), "float32").base_model(ids).last_hidden_state
    torch.testing.assert_close(loading.load_model(str(tmp_path), "float32", head=True)(ids).logits, model.score(hidden))


def test_a_head_trains_on_the_base_of_the_distil_recipe(cli, small_run, tiny, tmp_path):
    settings = [*small_run, f"data.source={write_jsonl(tmp_path / 'forks.jsonl', forks(24))}", "teacher.model=labels"]
    settings += [f"sft.model={tiny('olmo2')}", "sft.objective=discriminative", "sft.dtype=fastest", "sft.top_layers=1"]
    cli("run", *settings, "filter.agreement=none", "sft.learning_rate=0.02", "sft.epochs=4", "eval.baselines=[]")
    assert json.loads(Path("run/metrics.json").read_text())["sets"]["test"]["judges"]["judge"]["auroc"] > 0.9


def test_the_curriculum_goes_from_easy_to_hard_and_drops_the_misranked():
    order = curriculum([0.1, 3, -1, 2, 0, 5], [3, 2], seed=0)
    assert (set(order[:3]), set(order[3:])) == ({1, 3, 5}, {0, 4})


def test_pairs_share_a_prefix_and_lookahead_steps_come_too_early():
    rows = [solution(n, steps, problem="p") for n, steps in enumerate(["abc", "axy", "qb", "abz"])]
    kept = [(row, critique(row, error)) for row, error in zip(rows, (-1, 1, -1, 2), strict=True)]

    def texts(pairs):
        return sorted(tuple("".join(side.steps) for side in pair) for pair in pairs)

    assert texts(step_pairs(kept, 0)) == [("ab", "ax"), ("abc", "abz")]
    assert texts(lookahead_pairs(kept[:1], Prism(offsets=[1, 2]), 9, 0)) == [("a", "b"), ("a", "c"), ("ab", "ac")]


def test_classes_are_balanced():
    labels = [True] * 9 + [False] * 2
    assert [labels[n] for n in balanced(labels, 0)] == [True, False] * 2


def forks(count):
    """A right and a wrong second step after the same first, told apart by one word."""
    return [
        {"problem": f"Task {n}", "steps": ["Begin.", f"This is {word}", "End."], "step_labels": labels}
        for n in range(count)
        for word, labels in (("fine", [True] * 3), ("broken", [True, False, None]))
    ]


@pytest.mark.parametrize(("objective", "pairs"), [("discriminative", ""), ("discriminative", 20), ("prism", "")])
def test_a_head_learns_from_labels_and_loads_everywhere(cli, small_run, tiny, tmp_path, objective, pairs):
    settings = [*small_run, f"data.source={write_jsonl(tmp_path / 'forks.jsonl', forks(24))}", "teacher.model=labels"]
    settings += ["filter.agreement=none", f"sft.objective={objective}", "sft.learning_rate=0.02", "sft.epochs=4"]
    cli("run", *settings, "sft.dtype=float32", "prism.warm_up=0.5", "eval.aggregate=last", f"sft.pairs={pairs}")
    assert manifest()["loss"][0][1] == pytest.approx(math.log(2))  # a new head scores one half
    judged = lines_of(next(Path().glob("run/eval/*/judge/test.jsonl")).read_text())
    fine, broken = (
        [row["critique"]["steps"][1]["score"] for row in judged if row["solution"]["step_labels"][1] is label]
        for label in (True, False)
    )
    assert min(fine) > max(broken)
    if objective == "prism":
        assert (manifest()["pairs"]["cross_entropy"], sum(manifest()["pairs"].values())) == (10, 40)
    if objective == "prism" or pairs:  # pairs say nothing of the other steps
        return
    assert json.loads(Path("run/metrics.json").read_text())["sets"]["test"]["judges"]["judge"]["auroc"] > 0.9
    row = solution(steps=["Begin.", "This is broken", "End."], problem="Task 99")
    ids, marks = loading.load_encoder(tiny()).marked(Marked(Prompts()).ask(row))
    plain = PeftModel.from_pretrained(
        AutoModelForTokenClassification.from_pretrained(tiny(), num_labels=1), "run/judge"
    )
    wanted = plain.eval()(torch.tensor([ids])).logits[0, marks, 0].sigmoid().tolist()
    for folder in ("run", cli("export", *settings, "--what", "merged").out.strip()):
        with genprm.load_judge(folder, dtype="float32") as judge:
            found = judge.critique_many([("q " * 5000, "a"), (row.problem, row.steps)], all_steps=True)
        rounded = folder != "run" and loading.placement()[1] == "bfloat16"  # the type that a merged model is stored in
        assert [step.score for step in found[1].steps] == pytest.approx(wanted, abs=0.06 if rounded else 1e-3)
        assert (found[0].status, found[1].first_error) == ("too_long", 1)


@pytest.mark.parametrize("format", ["direct", "compact"])
def test_stepwiser_trains_on_balanced_steps_and_measures_held_out_ones(cli, small_run, format):
    settings = ["sft.objective=grpo", f"sft.format={format}", "grpo.warm_up=4", "grpo.steps=2", "grpo.held_out=0.3"]
    cli("run", *small_run, *settings, "grpo.prompts=2", "grpo.max_tokens=3", "eval.baselines=[]")
    tasks, held = (lines_of(next(Path().glob(f"run/sft/*/{name}.jsonl")).read_text()) for name in ("tasks", "held"))
    assert 2 * sum(task["label"] for task in tasks) == len(tasks)
    assert not {tuple(task["prompt"]) for task in tasks} & {tuple(task["prompt"]) for task in held}
    assert (manifest()["optimizer_steps"], manifest()["agreement"]["steps"]) == (2 + 2, len(held))
    agreement = manifest()["agreement"]
    assert agreement["gain"] == pytest.approx(agreement["after"] - agreement["before"])
    assert agreement["gain_low"] <= agreement["gain"] <= agreement["gain_high"]

import json
import math
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from genprm.config.recipes import FullRecipe
from genprm.judges.scoring import Scored
from genprm.methods.grpo.actor import Actor, Rollout
from genprm.methods.policy.critiques import directed_advantages, self_distillation, shaped_advantages
from genprm.methods.policy.dro import Dro, passes_gates, reflection_rewards
from genprm.methods.policy.pcl import consistency
from genprm.methods.policy.plain import PolicyGrpo
from genprm.methods.policy.settings import DroSettings, SdpoSettings
from tests.helpers import critique, solution


def test_critique_grpo_shaping_has_the_gradient_of_p_over_p_plus_gamma():
    logp = torch.tensor([0.4]).log().requires_grad_()
    (0.75 * logp.exp() / (logp.exp() + 0.1)).backward()
    shaped = shaped_advantages(torch.tensor(0.75), logp.detach(), 0.1)
    assert shaped.item() == pytest.approx(logp.grad.item()) == pytest.approx(0.75 * 0.04 / 0.25)


def test_sdpo_compares_the_top_tokens_and_the_tail():
    student, teacher = torch.tensor([[0.5, 0.3, 0.2]]).log(), torch.tensor([[0.25, 0.05, 0.7]]).log()
    reverse = 0.5 * math.log(0.5 / 0.25) + 0.5 * math.log(0.5 / 0.75)
    forward = 0.25 * math.log(0.25 / 0.5) + 0.75 * math.log(0.75 / 0.5)
    found = [self_distillation(student, teacher, SdpoSettings(top_k=1, alpha=alpha)).item() for alpha in (1.0, 0.0)]
    assert found == pytest.approx([reverse, forward], abs=1e-6)


def test_the_directive_advantage():
    found = directed_advantages(-1, torch.tensor([-0.5, -3.0]), torch.tensor([-2.0, -1.0]), (1, 0.5))
    assert found.tolist() == [-1 + 0.75, -1 - 1]


def test_dro_weighs_the_tokens_on_which_traces_differ():
    chances, weight = torch.tensor([[0.9, 0.5], [0.1, 0.5]]), math.exp(0.8) / (math.exp(0.8) + 1)  # deviations 0.4, 0
    wanted = [weight * clipped + (1 - weight) * 0.5 for clipped in (0.85, 0.1)]
    assert reflection_rewards(chances, DroSettings(omega=2.0)) == pytest.approx(wanted)
    assert reflection_rewards(chances, DroSettings(min_spread=0.5)) is None


@pytest.mark.parametrize(
    ("met", "passes"),
    [
        (["110", "001", "000", "000"], True),
        (["110", "110", "110", "110"], False),  # nobody meets the third rubric
        (["100", "111", "111", "111"], False),  # the top rollout meets under 60%
    ],
)
def test_dro_gates(met, passes):
    assert passes_gates([0.9, 0.5, 0.4, 0.1], [[mark == "1" for mark in row] for row in met], DroSettings()) is passes


def test_pcl_pays_for_admitting_a_wrong_answer():
    texts = ["It slips. [0, 1]", "[1, 1]", "[1, 1] no, [0.5, 1]", "[0, 7]", "__import__('os')"]
    assert [consistency([0, 1], text) for text in texts] == [1, 0.5, 0.75, 0, 0]


@given(st.text("[]01., 9e-"))
def test_a_guess_is_always_between_0_and_1(text):
    assert 0 <= consistency([1, 0], text) <= 1


@pytest.mark.parametrize(
    ("recipe", "more"),
    [
        ("grpo", ["grpo.beta=0.1"]),
        ("critique-grpo", []),
        ("sdpo", []),
        ("sdpo", ["learn.sdpo.directive=true"]),
        (
            "dro",
            [
                "learn.dro.rubrics=[answered,judge,Is it short?]",
                "learn.dro.floor=0",
                "learn.dro.coverage=0",
                "learn.dro.consistency=0",
            ],
        ),
        ("pcl", []),
    ],
)
def test_each_recipe_moves_a_real_adapter(cli, trains_here, tiny, monkeypatch, recipe, more):
    """A random model states no answer, so its samples are swapped for a sound one, a slip and an unfinished one."""
    texts, write = cycle(["2 + 2 = 4. The answer is 4.", "2 + 2 = 5. The answer is 5.", "Hm"]), Actor._write

    def scripted(self, prompts, *settings):
        return [[*self.encoder.text(next(texts)), self.encoder.end_id] for _ in write(self, prompts, *settings)]

    monkeypatch.setattr(Actor, "_write", scripted)
    settings = [f"policy.model={tiny()}", "grpo.steps=3", "grpo.prompts=2", "grpo.max_tokens=2", "data.test_problems=2"]
    result = cli("train-policy", recipe, *settings, "learn.pcl.max_tokens=2", *more, "--out", "run")
    facts, weights = json.loads(Path("run/policy.json").read_text()), load_file("run/policy/adapter_model.safetensors")
    assert (facts["optimizer_steps"], facts["problems"], list(facts["accuracy"])) == (3, 2, ["greedy", "sampled"])
    assert all(weight.abs().sum() > 0 for weight in weights.values()) and all("lora_" in name for name in weights)
    assert facts.get("groups_refined") == (6 if recipe == "critique-grpo" else None)
    assert "held-out problems" in result.err


def test_in_dro_a_failed_critique_is_no_unmet_rubric(monkeypatch):
    row = solution()
    outcomes = [Scored(1.0, critique=critique(row, -1)), Scored(None, critique=critique(row, None))]
    rollouts = [Rollout({"answer": "4"}, [1]) for _ in outcomes]
    for rollout, scored in zip(rollouts, outcomes, strict=True):
        rollout.notes |= {"text": "4", "scored": scored}
    monkeypatch.setattr(PolicyGrpo, "roll", lambda self, tasks: rollouts)
    method = Dro.__new__(Dro)
    method.recipe, method.job = FullRecipe.model_validate({"grpo": {"group": 2}}), SimpleNamespace(facts={})
    method.grpo = method.recipe.grpo
    chances = [torch.tensor([chance]).log() for chance in (0.2, 0.8)]  # the one that failed ranks first
    method.actor = SimpleNamespace(encoder=SimpleNamespace(text=lambda text: [1]), logps=lambda *_: chances)
    assert [rollout.reward for rollout in method.roll([])] == [pytest.approx(0.2), None]


def test_a_grader_that_reads_rows_gets_them_in_training():
    Path("by_row.py").write_text("def grade(text, answer, row):\n    return text.endswith(f\"is {row['total']}.\")\n")
    method = PolicyGrpo.__new__(PolicyGrpo)
    method.recipe = FullRecipe(data={"grader": "by_row:grade"}, learn={"outcome_weight": 1.0})
    texts = ["The answer is 9.", "The answer is 8."]
    method.actor = SimpleNamespace(extend=lambda rollouts: texts, ends={2}, text=lambda ids: "")
    rollouts = [Rollout(solution(steps=0, extra={"total": 9}).to_dict(), [1]) for _ in texts]
    for rollout in rollouts:
        rollout.add([2], True)
    method.before()
    rewards = [rollout.reward for rollout in method.answered(rollouts)]
    method.after()
    assert rewards == [1, 0]

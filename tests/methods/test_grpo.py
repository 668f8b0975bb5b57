"""The shared-prefix actor, and the trainer around TRL's loss."""

import json

import pytest
import torch
from peft import LoraConfig, get_peft_model

from genprm.config.recipes import FullRecipe
from genprm.config.settings import Sft
from genprm.methods.grpo.actor import _TOKENS_A_PASS, Actor, Rollout, chosen_logps, of_like_length
from genprm.methods.grpo.settings import Grpo
from genprm.methods.grpo.trainer import Method, fit_grpo
from genprm.models import loading
from genprm.training.job import Job
from genprm.training.launch import write_job
from genprm.training.objective import Objective
from tests.helpers import write_jsonl

PROMPTS = [[5, 6, 7, 8, 9], [5, 6, 7, 8, 9], [5, 6, 20], [5, 6, 7, 30, 31, 32, 33]]
REPLIES = [[40, 41, 42], [43], [44, 45], [46, 47, 48, 49]]


@pytest.fixture
def actor(tiny):
    torch.manual_seed(0)
    lora = LoraConfig(target_modules="all-linear", init_lora_weights=False)
    return Actor(get_peft_model(loading.load_model(tiny(), "float32"), lora), loading.load_encoder(tiny()), 0.7, 5, 8)


def test_one_endless_reply_does_not_pad_the_others():
    assert of_like_length([5, 150, 6, 5, 30, 28], slack=64) == [[1], [4, 5], [2, 0, 3]]
    assert of_like_length([5, 150, 6], slack=8192) == [[1, 2, 0]]


@pytest.mark.parametrize("slack", [0, 128])
def test_sharing_prefixes_changes_neither_log_probabilities_nor_gradients(actor, monkeypatch, slack):
    monkeypatch.setitem(_TOKENS_A_PASS, "cpu", slack)

    def gradient(logits):
        logps = torch.cat(list(map(chosen_logps, logits, REPLIES)))
        weights = [weight for weight in actor.model.parameters() if weight.requires_grad]
        return logps, torch.autograd.grad(logps.sum(), weights)

    rows = zip(PROMPTS, REPLIES, strict=True)
    plain = [actor.model(torch.tensor([p + r])).logits[0, len(p) - 1 : -1] / 0.7 for p, r in rows]
    torch.testing.assert_close(gradient(actor.logits(PROMPTS, REPLIES)), gradient(plain), atol=1e-3, rtol=1e-3)


def test_greedy_rollouts_equal_plain_generate_and_stop_alone(actor):
    wanted = [
        actor.model.generate(torch.tensor([p]), max_new_tokens=5, do_sample=False)[0, len(p) :].tolist()
        for p in PROMPTS
    ]
    actor.ends.add(wanted[2][1])
    rollouts = [Rollout({}, prompt) for prompt in PROMPTS]
    actor.extend(rollouts, greedy=True)
    assert [rollout.ids for rollout in rollouts] == [wanted[0], wanted[1], wanted[2][:2], wanted[3]]


class Fixed(Method):
    """Rewards 1, 0, 0 and missing, for four set replies; the second token of the first was put in for the model."""

    def roll(self, tasks):
        rewards = (1.0, 0.0, 0.0, None)
        rollouts = [
            Rollout({}, PROMPTS[0], list(r), [1] * len(r), reward) for r, reward in zip(REPLIES, rewards, strict=True)
        ]
        rollouts[0].chosen[1] = 0
        return rollouts


@pytest.mark.parametrize("rows_a_pass", [4, 2])
def test_a_step_follows_the_policy_gradient(tiny, tmp_path, monkeypatch, rows_a_pass):
    settings = Grpo(steps=1, prompts=1, group=4, micro_batch_size=rows_a_pass, learning_rate=1.0)
    write_job(tmp_path, tiny(), Objective(FullRecipe(sft=Sft(dtype="float32"), grpo=settings)))
    write_jsonl(tmp_path / "tasks.jsonl", [{}])
    monkeypatch.setattr(Fixed, "config", {"optim": "sgd", "warmup_steps": 0, "max_grad_norm": 0.0})
    model = (job := Job(tmp_path)).new_model()
    weights = [weight for name, weight in model.named_parameters() if "lora_B" in name]
    logps = [chosen_logps(model(torch.tensor([PROMPTS[0] + r])).logits[0, 4:-1], r) for r in REPLIES]
    # The three rewards have mean 1/3 and deviation 1/sqrt(3); nine tokens are the model's own.
    objective = (2 / 3 * logps[0][[0, 2]].sum() - (logps[1].sum() + logps[2].sum()) / 3) / (3**-0.5 + 1e-4) / 9
    wanted = torch.autograd.grad(objective, weights)
    fit_grpo(job, model, Fixed, loading.load_encoder(job.base))
    job.finish()
    torch.testing.assert_close([weight.detach() for weight in weights], list(wanted), atol=1e-4, rtol=1e-3)
    assert json.loads((tmp_path / "training.json").read_text())["reward"] == [pytest.approx(1 / 3)]

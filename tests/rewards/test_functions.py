import asyncio
import pickle
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import genprm
from genprm.judges.scoring import reference_in, steps_of
from genprm.models import loading
from genprm.rewards import functions
from tests.helpers import serving

RIGHT, SLIP, LUCKLESS = (f"6 * 7 = {n}\nThe answer is {m}." for n, m in ((42, 42), (43, 43), (42, 5)))


def rewards(completions, judge="calculator", columns=None, **settings):
    return genprm.trl_reward(judge, **settings)(["What is 6 * 7?"] * len(completions), completions, **columns or {})


def test_no_final_answer_gets_the_lowest():
    unanswered = [
        "6 * 7 = 42",
        "",
        "<think>The answer is 42.",
        "The answer is",
        "The answer is not known.",
        "\\boxed{}",
    ]
    assert rewards([RIGHT, SLIP, *unanswered]) == [1] + [0] * 7


def test_an_outcome_catches_what_the_judge_cannot_see():
    completions = [RIGHT, LUCKLESS, "The answer is 5."]
    assert rewards(completions) == [1, 1, 1]
    assert rewards(completions, columns={"answer": [42, "42", "so #### 42"]}, outcome_weight=0.75) == [1, 0.25, 0.25]
    with pytest.raises(genprm.GenprmError, match="column 'answer'"):
        rewards(completions, outcome_weight=0.5)


@given(st.lists(st.sampled_from(["\n", "\n\n", "\n\n.", "\n...", "\n\n---", "\nStep 9:", "\n \n"]), max_size=4))
def test_empty_steps_change_nothing_that_the_judge_sees(padding):
    assert steps_of(SLIP + "".join(padding)) == steps_of(SLIP)


def test_a_failure_is_missing_or_follows_a_stated_policy(endpoint):
    endpoint.answer = lambda body: "No idea."
    chats = [[{"role": "system", "content": "s"}, {"role": "user", "content": "the problem"}]]
    reward = genprm.trl_reward(endpoint.spec)
    assert reward(chats, [[{"role": "assistant", "content": RIGHT}]], trainer_state=None) == [None]
    assert endpoint.bodies[0]["messages"][0]["content"].endswith("\n\nthe problem")

    given = {"data_source": "x", "solution_str": RIGHT, "ground_truth": "42", "extra_info": {"question": "q"}}
    assert genprm.compute_score(**given, judge="calculator") == {"score": 1, "judge_failed": 0}
    assert genprm.compute_score(**given, judge=endpoint.spec) == {"score": 0, "judge_failed": 1}
    with pytest.raises(genprm.GenprmError, match="The judge failed"):
        genprm.compute_score(**given, judge=endpoint.spec, on_failure="error")
    with pytest.raises(genprm.GenprmError, match="extra_info"):
        genprm.compute_score(**given | {"extra_info": None}, judge="calculator")


def test_grpo_learns_the_same_from_a_judge_in_process_and_over_http(tiny):
    from datasets import Dataset
    from peft import LoraConfig
    from trl import GRPOConfig, GRPOTrainer

    def trained(judge):
        def roll(prompts, trainer):  # a random policy would never state an answer
            ids = [encoder.text(text) for text in (RIGHT, SLIP)]
            return {"prompt_ids": [encoder.text(prompts[0])] * 2, "completion_ids": ids, "logprobs": None}

        torch.manual_seed(0)
        settings = {"max_steps": 2, "per_device_train_batch_size": 2, "num_generations": 2, "logging_steps": 1}
        arguments = GRPOConfig("out", use_cpu=True, bf16=False, learning_rate=0.01, save_strategy="no", **settings)
        rows = Dataset.from_dict({"prompt": ["What is 6 * 7?"]})
        trainer = GRPOTrainer(
            tiny(), genprm.trl_reward(judge), arguments, rows, peft_config=LoraConfig(), rollout_func=roll
        )
        trainer.train()
        assert trainer.state.log_history[0]["rewards/genprm_judge/mean"] == 0.5
        return torch.cat([weight.flatten() for name, weight in trainer.model.named_parameters() if "lora_B" in name])

    encoder = loading.load_encoder(tiny())
    with serving("--judge", "calculator") as server:
        here, there = trained("calculator"), trained(server.url)
    assert here.abs().sum() > 0
    torch.testing.assert_close(here, there)


def test_an_answer_inside_thinking_that_the_prompt_opened_earns_nothing():
    reward = genprm.trl_reward("calculator")
    assert reward(["What is 6 * 7? <think>\n"] * 2, [RIGHT, f"Hm.</think>{RIGHT}"]) == [0, 1]


def test_a_grader_that_runs_out_of_time_gives_no_reward(monkeypatch):
    monkeypatch.setattr("genprm.answers.grading.Grader.__call__", lambda self, *given: None)
    assert rewards([RIGHT], columns={"answer": [42]}, outcome_weight=0.5) == [None]
    found = genprm.compute_score("x", RIGHT, "42", {"problem": "q"}, judge="calculator", outcome_weight=0.5)
    assert found == {"score": 0, "judge_failed": 1}


STEPS = "2 + 2 = 4 ✓\n4 * 3 = 13\nThe answer is 13."


def test_step_rewards_cover_the_tokens_of_their_steps(tiny, endpoint):
    tokenizer = loading.load_encoder(tiny()).tokenizer
    ids = [*tokenizer.encode(f"<think>4 * 3 = 13</think>{STEPS}"), tokenizer.eos_token_id]
    (steps, none) = genprm.step_rewards(genprm.load_judge("calculator"), ["p", "p"], [ids, []], tokenizer)
    texts = [tokenizer.decode(ids[step.start : step.end]) for step in steps]
    assert texts == ["<think>4 * 3 = 13</think>2 + 2 = 4 ✓", "\n4 * 3 = 13", "\nThe answer is 13.<|im_end|>"]
    assert [(step.reward, step.sum_return, step.min_return) for step in steps] == [(1, 1, -1), (-1, 0, -1), (1, 1, 0)]
    endpoint.answer = lambda body: "No idea."
    assert none == [] and genprm.step_rewards(genprm.load_judge(endpoint.spec), ["p"], [ids], tokenizer) == [None]


@pytest.mark.parametrize("poor", [STEPS, f"<think>{RIGHT}"])
def test_step_rewards_change_the_advantages_inside_a_completion(tiny, poor):
    from datasets import Dataset
    from peft import LoraConfig
    from trl import GRPOConfig

    encoder, seen = loading.load_encoder(tiny()), {}
    completions = [encoder.text(text) for text in (poor, RIGHT)]

    class Watched(genprm.StepGRPOTrainer):
        def _compute_loss(self, model, inputs):
            for mask, row in zip(inputs["completion_mask"], inputs["advantages"], strict=True):
                seen[int(mask.sum())] = row[mask.bool()].tolist()
            return super()._compute_loss(model, inputs)

    def roll(prompts, trainer):
        return {"prompt_ids": [encoder.text(prompts[0])] * 2, "completion_ids": completions, "logprobs": None}

    def no_preference(completions, **_):
        return [0.0] * len(completions)

    settings = {"max_steps": 1, "per_device_train_batch_size": 2, "num_generations": 2, "save_strategy": "no"}
    arguments = GRPOConfig("out", use_cpu=True, bf16=False, learning_rate=0.01, **settings)
    rows = Dataset.from_dict({"prompt": ["What is 6 * 7?"]})
    keywords = {"peft_config": LoraConfig(), "rollout_func": roll, "judge": "calculator"}
    trainer = Watched(tiny(), no_preference, arguments, rows, **keywords)
    trainer.train()
    slipped, right = (seen[len(ids)] for ids in completions)
    assert slipped[0] == min(slipped) <= slipped[-1] < 0 < min(right) == max(right)
    assert (slipped[0] < slipped[-1]) == (poor == STEPS)
    assert any(weight.abs().sum() > 0 for name, weight in trainer.model.named_parameters() if "lora_B" in name)


@pytest.mark.parametrize(("returns", "wanted"), [("sum", [1, -1, 1.5]), ("min", [0, -1, 0.5])])
def test_verls_manager_puts_each_reward_on_its_steps_last_token(tiny, returns, wanted):
    """The batch has the fields that verl 0.9's own manager reads, and the scores travel by pickle, as through Ray."""
    tokenizer = loading.load_encoder(tiny()).tokenizer
    ids = tokenizer.encode(STEPS)
    ends = [len(tokenizer.encode("\n".join(STEPS.split("\n")[:count]))) - 1 for count in (1, 2, 3)]
    batch = {"responses": torch.tensor([*ids, 0, 0]), "attention_mask": torch.tensor([0, 1, *[1] * len(ids), 0, 0])}
    row = {
        "data_source": "sums",
        "reward_model": {"ground_truth": "12"},
        "raw_prompt": [{"role": "user", "content": "p"}],
    }
    config = {"genprm": {"judge": "calculator", "returns": returns}}
    manager = genprm.StepRewardManager(config, tokenizer, lambda **_: {"score": 0.5}, reward_router_address=None)
    result = asyncio.run(manager.run_single([SimpleNamespace(batch=batch, non_tensor_batch=row)]))
    scores = pickle.loads(pickle.dumps([result["reward_score"]]))
    (placed,) = manager.assemble_rm_scores(SimpleNamespace(batch={"responses": batch["responses"][None]}), scores)
    assert placed[ends].tolist() == wanted and placed.abs().sum() == sum(map(abs, wanted))
    assert scores == [sum(wanted)] and result["reward_extra_info"] == {"acc": 0.5, "judge_failed": 0}


def test_in_verls_sum_form_a_failure_earns_no_more_than_wrong_steps(tiny, endpoint):
    endpoint.answer = lambda body: "No idea."
    tokenizer = loading.load_encoder(tiny()).tokenizer
    ids = torch.tensor(tokenizer.encode(STEPS))
    row = {"data_source": "sums", "reward_model": {"ground_truth": "12"}, "extra_info": {"problem": "p"}}
    item = SimpleNamespace(batch={"responses": ids, "attention_mask": torch.ones_like(ids)}, non_tensor_batch=row)
    manager = genprm.StepRewardManager({"genprm": {"judge": endpoint.spec, "returns": "sum"}}, tokenizer, lambda **_: 0)
    assert asyncio.run(manager.run_single([item]))["reward_score"] == -3


HARMONY = ["<|channel|>", "<|message|>", "<|end|>", "<|start|>"]


def channelled(thought, answer=None):
    text = f"<|channel|>analysis<|message|>{thought}"
    return text if answer is None else f"{text}<|end|><|start|>assistant<|channel|>final<|message|>{answer}"


@pytest.fixture
def thinker(tiny):
    """A tokenizer whose template opens the thinking, and a stand-in for the trainer that holds it."""

    class Trainer:
        processing_class = loading.load_encoder(tiny(thinking=True)).tokenizer
        chat_template_kwargs = {}

        def log(self, name, value):
            pass

    return Trainer()


def test_only_a_thinking_policys_answer_earns_a_reward(thinker):
    texts = [RIGHT, f"{SLIP}</think>{RIGHT}", f"{RIGHT}</think>{SLIP}"]
    tokenizer, question = thinker.processing_class, [{"role": "user", "content": "What is 6 * 7?"}]
    ids = [tokenizer.encode(text) for text in texts]
    chats = [[{"role": "assistant", "content": text}] for text in texts]
    reward = genprm.trl_reward("calculator")
    assert reward([question] * 3, chats, completion_ids=ids, log_metric=thinker.log) == [0, 1, 0]
    found = genprm.step_rewards(genprm.load_judge("calculator"), ["p"] * 3, ids, tokenizer)
    assert [[step.score for step in steps] for steps in found] == [[], [1, 1], [0, 1]]
    (steps,) = genprm.step_rewards(genprm.load_judge("calculator"), ["p"], ids[:1], tokenizer, prompts=["No tag:"])
    assert len(steps) == 2
    given = {"judge": "calculator", "starts_in_thinking": True}
    assert [genprm.compute_score("x", text, "42", {"problem": "p"}, **given)["score"] for text in texts] == [0, 1, 0]


def test_thinking_in_control_tokens_earns_no_reward(thinker):
    tokenizer = thinker.processing_class
    tokenizer.add_special_tokens({"additional_special_tokens": HARMONY})
    ids = [tokenizer.encode(text) for text in (channelled(RIGHT), channelled(SLIP, RIGHT), channelled(RIGHT, SLIP))]
    stripped = tokenizer.batch_decode(ids, skip_special_tokens=True)
    assert (
        rewards(stripped) == rewards(stripped, columns={"completion_ids": ids, "log_metric": thinker.log}) == [0, 1, 0]
    )
    none, steps, _ = genprm.step_rewards(genprm.load_judge("calculator"), ["p"] * 3, ids, tokenizer, prompts=[""] * 3)
    assert none == [] and tokenizer.decode(ids[1][: steps[0].end]) == channelled(SLIP, "6 * 7 = 42")


def test_only_a_closing_line_is_taken_for_a_worked_answers_result():
    assert reference_in("2 + 2 = 4\n#### 4\n") == "4"
    assert reference_in("#### Usage\nRun it.") == "#### Usage\nRun it."


def test_neither_thinking_nor_the_removal_of_padding_hides_a_step():
    assert rewards(["6 * 7 = 43\n<think>Hm.</think>\nThe answer is 43."]) == [0]
    code = "```yaml\n---\nsize: 1\n...\n```"
    assert steps_of(f"Write:\n\n{code}\n\n> *\n\n---") == ("Write:", code, "> *")


def test_a_reward_leaves_the_trainer_its_memory(monkeypatch):
    asked = {}
    monkeypatch.setattr(functions, "load_judge", lambda spec, **given: asked.update(given) or genprm.load_judge(spec))
    genprm.trl_reward("calculator")
    assert asked["engine_args"]["gpu_memory_utilization"] == 0.4

"""The manual's line, through verl's own configuration and loader."""

import re

import pytest

from tests.helpers import ROOT


def test_the_manuals_line_makes_verl_call_the_judge():
    pytest.importorskip("verl", reason="needs verl on the path; it pins an older transformers, so it is no extra")
    from hydra import compose, initialize_config_module
    from verl.trainer.ppo.reward import get_custom_reward_fn

    line = re.search(r"^reward\.custom_reward_function.*", (ROOT / "docs/serving.md").read_text(), re.MULTILINE)[0]
    with initialize_config_module("verl.trainer.config", version_base=None):
        reward = get_custom_reward_fn(compose("ppo_trainer", line.replace("SPEC", "calculator").split()))
    row = {"data_source": "sums", "ground_truth": "12", "extra_info": {"problem": "What is 5 + 7?"}}
    scores = [reward(solution_str=f"5 + 7 = {total}\nThe answer is {total}.", **row)["score"] for total in (12, 13)]
    assert scores == [1, 0]

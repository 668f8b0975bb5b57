"""Distil a small generative process reward model. The names in `__all__` are public; all else is internal."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from genprm.api import load_judge
    from genprm.errors import GenprmError
    from genprm.judges.base import Judge
    from genprm.records import Critique, StepCritique
    from genprm.rewards.functions import compute_score, trl_reward
    from genprm.rewards.step_scores import StepReward, step_rewards
    from genprm.rewards.step_trainer import StepGRPOTrainer
    from genprm.rewards.verl_manager import StepRewardManager

__all__ = ["Critique", "GenprmError", "Judge", "StepCritique", "compute_score", "load_judge", "trl_reward"]
__all__ += ["StepGRPOTrainer", "StepReward", "StepRewardManager", "step_rewards"]
_HOMES = {
    "Critique": "records",
    "GenprmError": "errors",
    "Judge": "judges.base",
    "StepCritique": "records",
    "StepGRPOTrainer": "rewards.step_trainer",
    "StepReward": "rewards.step_scores",
    "StepRewardManager": "rewards.verl_manager",
    "compute_score": "rewards.functions",
    "load_judge": "api",
    "step_rewards": "rewards.step_scores",
    "trl_reward": "rewards.functions",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line starts fast."""
    if name not in __all__:
        raise AttributeError(f"module 'genprm' has no attribute '{name}'")
    return getattr(import_module(f"genprm.{_HOMES[name]}"), name)

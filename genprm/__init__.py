"""Distil a small generative process reward model. The names in `__all__` are public; all else is internal."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from genprm.api import load_judge
    from genprm.errors import GenprmError
    from genprm.judges.base import Judge
    from genprm.records import Critique, StepCritique
    from genprm.rewards import compute_score, trl_reward
    from genprm.step_scores import StepReward, step_rewards
    from genprm.step_trainer import StepGRPOTrainer
    from genprm.verl_manager import StepRewardManager

__all__ = ["Critique", "GenprmError", "Judge", "StepCritique", "compute_score", "load_judge", "trl_reward"]
__all__ += ["StepGRPOTrainer", "StepReward", "StepRewardManager", "step_rewards"]
_HOMES = {"Critique": "records", "StepCritique": "records", "GenprmError": "errors", "Judge": "judges.base"}
_HOMES |= {"compute_score": "rewards", "trl_reward": "rewards", "StepGRPOTrainer": "step_trainer"}
_HOMES |= {"StepReward": "step_scores", "step_rewards": "step_scores", "StepRewardManager": "verl_manager"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line starts fast."""
    if name not in __all__:
        raise AttributeError(f"module 'genprm' has no attribute '{name}'")
    return getattr(import_module(f"genprm.{_HOMES.get(name, 'api')}"), name)

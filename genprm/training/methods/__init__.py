"""The ways to learn with GRPO, for judges and for policies."""

from genprm.training.grpo import Method
from genprm.training.job import Job
from genprm.training.methods.critiques import CritiqueGrpo, Sdpo
from genprm.training.methods.dro import Dro
from genprm.training.methods.pcl import PostCompletion
from genprm.training.methods.policy import PolicyGrpo
from genprm.training.methods.responses import Grm, Plus, Preferring
from genprm.training.methods.stepwiser import StepWiser

_POLICIES = {"grpo": PolicyGrpo, "critique-grpo": CritiqueGrpo, "sdpo": Sdpo, "dro": Dro, "pcl": PostCompletion}
_JUDGES: dict[str | None, type[Method]] = {"rrm": Preferring, "rm-r1": Preferring, "grm": Grm, "plus": Plus}


def method_for(job: Job) -> type[Method]:
    if job.task == "policy":
        return _POLICIES[job.recipe.learn.method]
    return _JUDGES.get(job.recipe.responses.method, StepWiser)

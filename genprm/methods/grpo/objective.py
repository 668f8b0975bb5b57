"""An objective that ends in GRPO, after any supervised rows."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from genprm.filtering.filters import Pairs
from genprm.methods.grpo.settings import Grpo
from genprm.records import digest
from genprm.training.objective import Objective

if TYPE_CHECKING:
    from genprm.training.job import Job


class WithGrpo(Objective):
    spreads = False

    def method(self) -> str:
        """The `Method`, by its name, since loading it loads torch."""
        raise NotImplementedError

    def warm_up(self, pairs: Pairs) -> Pairs:
        return sorted(pairs, key=lambda pair: digest(self.recipe.seed, pair[0].key))[: Grpo.of(self.recipe).warm_up]

    def fit(self, job: "Job") -> Any:
        from genprm.methods.grpo.trainer import fit_grpo

        model = super().fit(job)
        fit_grpo(job, model, resolve_name(self.method()), self.encoder(job.base))
        return model

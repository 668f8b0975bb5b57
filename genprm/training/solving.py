"""A student that solves first learns its base model's solutions, right or wrong.

A teacher's are too terse for it: OLMo-2-1B solved half as many held-out problems once it had learnt to write so.
"""

from genprm.backends.base import Spec
from genprm.backends.spec import open_client
from genprm.config.settings import Recipe
from genprm.errors import GenprmError
from genprm.filtering.filters import Pairs
from genprm.judges.exchange import Exchange, Failed
from genprm.records import Solution
from genprm.runtime import loop, progress
from genprm.training.rows import RowMaker

SHORT_REPLY = 256  # tokens, for a brief solution or a reason


def judge_solutions(recipe: Recipe, student: Spec, maker: RowMaker, kept: Pairs) -> dict[str, str]:
    """By the prompt that asks for one."""
    format, template_args = maker.format, maker.encoder.template_args
    changes = {"max_tokens": SHORT_REPLY, "template_args": template_args, "votes": 1, "dtype": recipe.sft.judging_dtype}
    changes |= dict.fromkeys(("temperature", "top_p", "top_k", "seed", "check_sums"))  # not in sft's fingerprint
    settings = recipe.eval.model_copy(update=changes)
    problems = {format.solving(row)[0].text: row for row, _ in kept}

    async def solve(solution: Solution) -> str:
        try:
            return await Exchange(client, format, settings).solve(solution)
        except Failed as failed:
            raise GenprmError(
                f"sft.solve_first: {student.name} gave no solution to '{solution.id}' in {SHORT_REPLY} tokens "
                f"({failed.status})."
            ) from None

    with open_client(student, settings) as client, progress.track("The student's own solutions", len(problems)) as tick:
        done = loop.in_order(solve, problems.values(), client.backend.concurrency, tick)
        return dict(zip(problems, (solved for _, solved in done), strict=True))

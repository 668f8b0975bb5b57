"""Plain GRPO for a policy: the reward is the judge's score, mixed with the outcome."""

from collections.abc import Sequence

from genprm.answers.grading import Grader
from genprm.backends.spec import for_another
from genprm.judges.resolve import open_judge
from genprm.judges.scoring import Scorer
from genprm.methods.grpo.actor import Ids, Rollout
from genprm.methods.grpo.trainer import Method
from genprm.methods.policy.settings import Learn
from genprm.models.thinking import as_written
from genprm.records import Json, Message, Solution, say
from genprm.runtime import loop
from genprm.sampling.policy import policy_request


class PolicyGrpo(Method):
    @property
    def learn(self) -> Learn:
        return Learn.of(self.recipe)

    def before(self) -> None:
        recipe = self.recipe
        judge = open_judge(self.learn.judge, for_another(self.learn.judge, recipe.eval), tool=recipe.teacher.tool)
        judge.require_steps("train-policy")
        grader, reasons = Grader(recipe.data.grader).__enter__(), self.learn.method != "grpo"
        self.scorer = Scorer(judge, grader, self.learn.outcome_weight, recipe.data.splitter, reasons)

    def after(self) -> None:
        self.scorer.judge.close()
        self.scorer.grader.__exit__()

    def messages(self, task: Json) -> list[Message]:
        return list(policy_request(self.recipe.policy, Solution.from_dict(task), 0, False).messages)

    def prompt_with(self, task: Json, advice: str) -> Ids:
        """The prompt, with advice after its question."""
        *earlier, question = self.messages(task)
        return self.actor.encoder.prompt([*earlier, say("user", f"{question.text}\n{advice}")])

    def roll(self, tasks: Sequence[Json]) -> list[Rollout]:
        return self.answered([Rollout(task, self.actor.encoder.prompt(self.messages(task))) for task in tasks])

    def answered(self, rollouts: list[Rollout]) -> list[Rollout]:
        """Write and score each. Its notes get `text`, `scored`, `success`, and `feedback` if there is any."""
        texts = self.actor.extend(rollouts)
        whole = [
            as_written(self.actor.text(r.prompt[-8:]), text) if r.ids[-1] in self.actor.ends else ""
            for r, text in zip(rollouts, texts, strict=True)
        ]
        problems = (Solution.from_dict(rollout.row) for rollout in rollouts)
        rows = [(row.problem, text, row.answer, row.context, row) for row, text in zip(problems, whole, strict=True)]
        for rollout, text, scored in zip(rollouts, texts, loop.wait(self.scorer.many(rows)), strict=True):
            rollout.reward, success = scored.reward, (scored.reward or 0) >= self.learn.success
            feedback = scored.critique.feedback if scored.critique else ""
            if not feedback and not success and scored.reward is not None:
                feedback = "The final answer is wrong." if scored.answered else "No final answer was stated."
            rollout.notes |= {"text": text, "scored": scored, "success": success, "feedback": feedback}
        return rollouts

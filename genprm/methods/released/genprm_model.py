"""GenPRM's own models. Each part of a turn is begun for the model: an analysis, a check in Python, a boxed verdict."""

from dataclasses import replace

from genprm.backends.base import Spec
from genprm.backends.spec import open_client
from genprm.config.settings import Judging, Prompts, ToolName
from genprm.formats.stepwise import GenPrm
from genprm.judges.base import Judge
from genprm.judges.exchange import Exchange, Failed
from genprm.judges.turns import TurnJudge
from genprm.methods.same_turn import Turn
from genprm.records import Message, Solution, StepCritique, say

_PROMPTS = Prompts(
    system="As a maths teacher, go through the solution a paragraph at a time, and critique each paragraph.",
    first="Question: {{ problem }}\n\n{{ step }}",
    next="{{ step }}",
)
_ANALYSIS = "<analyze>\nLet's examine Paragraph {number}, one claim after another:"
_CHECK = "<verify>\nLet's look for a mistake with Python:\n```python\n"
_VERDICT = "<output>\n**Judgement**: $\\boxed{"
_ROUNDS = 3  # of code, in one step
_SAMPLING = {"temperature": 0.6, "top_p": 0.95, "top_k": 20}  # its authors'


class GenPrmModel(TurnJudge[GenPrm]):
    async def _turn(
        self, exchange: Exchange, solution: Solution, messages: list[Message], earlier: list[StepCritique]
    ) -> tuple[StepCritique, Message]:
        turn = Turn(exchange, messages, _ANALYSIS.format(number=len(earlier) + 1))
        opening = turn.text
        await turn.write("</analyze>")
        rationale = turn.text.removeprefix(opening).strip()
        turn.text = analysed = f"{turn.text}</analyze>\n"
        if self._sandbox:
            turn.text += _CHECK
            try:
                checks = [check for step in earlier for check in step.checks]
                await turn.write_and_run(self._sandbox, _ROUNDS, checks, "</verify>")
                turn.text += "</verify>\n"
            except Failed as failed:
                if failed.status != "truncated":
                    raise
                turn.text, turn.checks = analysed, []  # as its authors do, with a check that runs on
        turn.text += _VERDICT
        asked = [*turn.messages, say("assistant", turn.text)]
        reply = await exchange.send(asked, max_tokens=1, temperature=0.0, words=(("Yes", "No"),))
        score = self._probability(reply, reply.odds[0][0]) if reply.odds else None
        if score is None or reply.text not in ("Yes", "No"):
            raise Failed("unparsed", f"its box begins with {reply.text!r}, not with Yes or No")
        step = self._scored(reply.text == "Yes", score, rationale)
        turn.text += f"{'Yes' if step.verdict else 'No'}}}$\n</output>\n"
        return replace(step, checks=tuple(turn.checks)), say("assistant", turn.text)


def open_genprm(spec: Spec, settings: Judging, tool: ToolName) -> Judge:
    """Without tool=python it goes from the analysis straight to the verdict."""
    sampling = {name: value for name, value in _SAMPLING.items() if getattr(settings, name) is None}
    # It was trained on replies that open like earlier turns, with no <think> from the template.
    turns = {"add_generation_prompt": False} | settings.template_args
    settings = settings.model_copy(update={**sampling, "template_args": turns, "solve_first": False})
    format = GenPrm(_PROMPTS, "python" if tool == "python" else "none")
    return GenPrmModel(open_client(spec, settings), format, settings)

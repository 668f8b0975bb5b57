"""ThinkPRM's own models: one chain of thought with a boxed verdict on each step, and one score for the solution."""

from dataclasses import replace

from genprm.backends.base import Request, Spec
from genprm.backends.spec import open_client
from genprm.config.settings import Judging, Prompts, ToolName
from genprm.formats.sections import parse_critique
from genprm.formats.whole import QUESTION, WholeFormat
from genprm.judges.base import Judge
from genprm.judges.exchange import failure_of
from genprm.judges.whole import critique_from
from genprm.methods.thinkprm import ThinkPrmJudge
from genprm.models.thinking import CLOSING, OPENING
from genprm.records import Critique, Solution, conclude

_PROMPTS = Prompts(
    first="""\
Below are a maths problem and a step-by-step attempt at it:

[Math Problem]

{{ problem }}

[Solution]

{% for step in steps %}
Step {{ loop.index }}: {{ step }}
{% endfor %}

Critique each step in turn, and decide whether it is correct. If the attempt breaks off, judge only its steps."""
)
_MAX_TOKENS = 8192  # its authors'


class ThinkPrmModel(ThinkPrmJudge):
    async def _ask(self, solution: Solution, all_steps: bool, request: Request) -> tuple[Critique, str]:
        """It is also stopped where it begins to judge a step that it has made up, as it may on a prefix."""
        stop = (CLOSING, QUESTION, f"Step {len(solution.steps) + 1}:")
        reply = await self.client.complete(replace(request, stop=stop, words=()))
        failure, thought = failure_of(reply), reply.text.strip().removeprefix(OPENING).strip()
        if failure:
            return conclude(solution, [], failure=failure, tokens=reply.completion_tokens), reply.text
        parsed = parse_critique(thought, solution.steps)
        critique = critique_from(solution, parsed, [], all_steps)
        return replace(critique, reasoning=thought, tokens=reply.completion_tokens), f"{reply.text.rstrip()}\n{CLOSING}"


def open_thinkprm(spec: Spec, settings: Judging, tool: ToolName) -> Judge:
    usual = {"score": settings.score or "closing", "max_tokens": settings.max_tokens or _MAX_TOKENS}
    return ThinkPrmModel(open_client(spec, settings), WholeFormat(_PROMPTS), settings.model_copy(update=usual))

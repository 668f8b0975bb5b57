"""Critiques that someone already generated, read by the same parser as a live teacher's."""

import re
from collections import defaultdict
from collections.abc import Generator, Iterable
from dataclasses import replace

from genprm.errors import GenprmError
from genprm.formats.base import left_open
from genprm.formats.sections import parse_critique
from genprm.judges.base import Judge, OnDone, Recorded
from genprm.judges.exchange import LEFT_OPEN
from genprm.judges.shared import TEXT_COLUMNS
from genprm.judges.whole import best_reading, checks_after_the_fact, critique_from
from genprm.methods.replay.placing import Placed, parse_unnumbered, without_reference
from genprm.methods.replay.recut import recut
from genprm.models.thinking import split_thinking
from genprm.records import Critique, Json, Solution, conclude, problem_key
from genprm.runtime import loop
from genprm.sources.cells import as_list, as_text, is_blank
from genprm.sources.columns import COLUMNS
from genprm.sources.files import BadRow, at
from genprm.sources.reader import sound_rows
from genprm.tools.sandbox import Sandbox

_SOLUTION = ("steps", "prefix_steps", "model_output", "response", "solution")


def _first(row: Json, names: tuple[str, ...]) -> object:
    return next((row[name] for name in names if not is_blank(row.get(name))), None)


class ReplayJudge(Judge):
    """A row is matched to a solution by its problem and solution, else by its problem, else by its id."""

    def __init__(self, source: str, sandbox: Sandbox | None) -> None:
        self._sandbox = sandbox
        self._claimed: dict[str, str] = {}
        self._texts: dict[str, list[tuple[str, bool]]] = defaultdict(list)  # and whether its writer saw our steps
        for place, row in sound_rows(source, TEXT_COLUMNS):
            with at(place):
                self._add(row)
        if not self._texts:
            raise GenprmError(f"{source} holds no critiques.")

    def _add(self, row: Json) -> None:
        if not any(name in row for name in TEXT_COLUMNS):
            raise BadRow(f"it has no critique; name that column one of {', '.join(TEXT_COLUMNS)}")
        given, problem = _first(row, TEXT_COLUMNS) or "", _first(row, COLUMNS["problem"])
        # MATH-format rows carry the reference under "solution", not the solution that was judged.
        judged = _first(row, _SOLUTION[:-1] if "level" in row or "gt_cot" in row else _SOLUTION)
        listed = as_list(judged, "steps")
        if problem is not None:
            key = problem_key(as_text(problem, "problem"))
            key += "" if judged is None else problem_key("".join(map(str, listed or [judged])))
        elif (name := _first(row, COLUMNS["id"])) is not None:
            key = "id " + as_text(name, "id")
        else:
            raise BadRow("it has neither a problem nor an id to match it to a solution")
        for text in given if isinstance(given, list) else [given]:
            self._texts[key].append((as_text(text, "critique"), problem is None or listed is not None))

    async def assess(self, solution: Solution, all_steps: bool, sample: int = 0) -> Critique:
        return (await self._replayed(solution, all_steps, sample, may_cut=False))[1]

    def stream(
        self, solutions: Iterable[Solution], all_steps: bool, on_done: OnDone = lambda: None, samples: int = 1
    ) -> Generator[Recorded]:
        """Steps that have labels stay as they are, and so do those whose critiques will be compared."""

        async def work(job: tuple[Solution, int]) -> Recorded:
            may_cut = self.teaches and samples == 1 and job[0].step_labels is None
            return *await self._replayed(job[0], all_steps, job[1], may_cut), []

        jobs = ((solution, sample) for solution in solutions for sample in range(samples))
        return (done for _, done in loop.in_order(work, jobs, self._concurrency, on_done))

    async def _replayed(
        self, solution: Solution, all_steps: bool, sample: int, may_cut: bool
    ) -> tuple[Solution, Critique]:
        problem = problem_key(solution.problem)
        keys = (problem + problem_key(solution.text), problem, "id " + solution.id)
        key = next((key for key in keys if key in self._texts), "")
        if sample >= len(self._texts.get(key, [])):
            return solution, conclude(solution, [], failure=("error", "the file has no critique of this solution"))
        if key == problem and self._claimed.setdefault(key, solution.key) != solution.key:
            raise GenprmError(
                f"Solution '{solution.id}' shares its problem with another, and the replayed critiques name only the "
                "problem. Add the judged solution to each critique's row."
            )
        text, numbered = self._texts[key][sample]
        numbered = numbered or all(re.search(rf"(?m)^[#* ]*Step {n}\b", s) for n, s in enumerate(solution.steps, 1))
        if left_open(text):
            return solution, conclude(solution, [], failure=LEFT_OPEN)
        reasoning, start = split_thinking(text)
        parse = parse_critique if numbered else parse_unnumbered
        parsed, in_body = best_reading(reasoning, text[start:], solution.steps, parse)
        checks = (
            await checks_after_the_fact(text[start:] if in_body else reasoning, self._sandbox) if self._sandbox else []
        )
        if may_cut and isinstance(parsed, Placed) and (cut := recut(solution, parsed)):
            solution, parsed = cut
        parsed = replace(parsed, steps=[without_reference(section) for section in parsed.steps])
        return solution, replace(critique_from(solution, parsed, checks, all_steps), reasoning=reasoning)

"""What the sft stage hands to the trainer, for each objective."""

from collections.abc import Iterable
from itertools import islice

from genprm.errors import GenprmError
from genprm.formats.stepwise import StepFormat
from genprm.records import Json, digest, problem_key
from genprm.stages.run import Run, pairs_in
from genprm.store.folders import writing_rows
from genprm.training.rows import RowMaker
from genprm.training.steps import Kept, balanced, lookahead_pairs, step_pairs, step_prompts


def write_training_rows(run: Run, maker: RowMaker) -> None:
    recipe = run.recipe

    def kept() -> Kept:
        return pairs_in(run.filter.path / "kept.jsonl")

    def warm_up(pairs: Kept) -> Kept:
        return sorted(pairs, key=lambda pair: digest(recipe.seed, pair[0].key))[: recipe.grpo.warm_up]

    def write_all(name: str, rows: Iterable[Json | None]) -> None:
        with writing_rows(run.sft.path / f"{name}.jsonl") as write:
            for row in filter(None, rows):
                write(row)

    if recipe.sft.objective == "prism" or recipe.sft.pairs:
        if not (pairs := step_pairs(kept(), recipe.seed)):
            raise GenprmError(
                "No right and wrong step follow the same prefix, so there is no pair to train on. "
                "Use more solutions for each problem, or data such as PRM800K."
            )
        rows = list(islice(filter(None, map(maker.pair, pairs)), recipe.sft.pairs))
        count = round(recipe.prism.lookahead * len(rows)) if recipe.sft.objective == "prism" else 0
        early = lookahead_pairs((pair for pair in kept() if maker.uses(pair[0])), recipe.prism, count, recipe.seed)
        write_all("rows", [*rows, *(maker.pair(pair, lookahead=True) for pair in early)])
    elif recipe.sft.objective != "grpo":
        write_all("rows", maker(kept()))
    elif recipe.responses.method:
        # With the labels for a teacher there is nothing to distil.
        write_all("rows", maker([] if recipe.teacher.model == "labels" else warm_up(kept())))
        write_all("tasks", (row.to_dict() for row, _ in kept() if maker.prompt(row, maker.style.ask(row))))  # type: ignore[attr-defined]
    else:
        style = maker.style
        assert isinstance(style, StepFormat)
        problems = sorted({problem_key(row.problem) for row, _ in kept()}, key=digest)
        held = set(problems[: round(recipe.grpo.held_out * len(problems))])
        training = [pair for pair in kept() if problem_key(pair[0].problem) not in held]
        write_all("rows", maker(warm_up(training)))
        for name, part in (("tasks", training), ("held", [p for p in kept() if problem_key(p[0].problem) in held])):
            steps = list(step_prompts(part, style))
            chosen = [steps[n] for n in balanced([label for _, _, label in steps], recipe.seed)]
            if not chosen and name == "tasks":
                raise GenprmError("GRPO needs both right and wrong steps. Keep more critiques, or lower grpo.held_out.")
            tasks = (
                {"prompt": ids, "label": label, "tool": style.tool, "problem": problem_key(row.problem)}
                for row, messages, label in chosen
                if (ids := maker.prompt(row, messages, counted=name == "tasks"))
            )
            write_all(name, tasks)

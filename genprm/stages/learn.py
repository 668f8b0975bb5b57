"""train-policy: LoRA on the policy, rewarded by a judge, and measured on held-out problems before and after."""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path

from genprm import loop, models, progress
from genprm.answers.grading import Grader, grader_stamp
from genprm.backends.spec import Spec, open_client, parse_spec
from genprm.errors import GenprmError
from genprm.evaluation.tables import percent
from genprm.formats.templates import compiled
from genprm.judges.resolve import check_judge
from genprm.metrics.bootstrap import Problems, difference, estimate
from genprm.policy import policy_request, solution_from
from genprm.records import Json, Solution
from genprm.sources.locate import source_stamp
from genprm.sources.reader import graded, read_solutions
from genprm.stages.plan import Plan
from genprm.stages.run import CODE, Run
from genprm.store.folders import RUN_VERSION, StageFolder, exclusive, write_json, writing_rows
from genprm.training.launch import launch


def _folder(run: Run) -> StageFolder:
    recipe, data = run.recipe, run.recipe.data
    inputs = {name: getattr(recipe, name).essence() for name in ("data", "policy", "sft", "eval", "grpo", "learn")}
    files = [
        *map(source_stamp, [*data.source, *data.test_source, *data.validation_source, *recipe.eval.benchmarks]),
        *grader_stamp(data.grader),
    ]
    stamps = [parse_spec(name).stamp() for name in (recipe.policy.model, recipe.learn.judge)]
    others = {"files": files, "models": stamps, "revise": recipe.solve.revise_prompt, "seed": recipe.seed}
    return StageFolder(run.out, "learn", {"code": CODE["learn"], **inputs, **others})


def train_policy(run: Run) -> None:
    folder, target = _folder(run), run.out / "policy"
    if target.exists() and not (run.out / "policy.json").is_file():
        raise GenprmError(f"{target} exists and was not written by train-policy. Move it, or use another --out.")
    with exclusive(run.out):
        if not folder.done:
            _train(run, folder)
        facts = {name: value for name, value in folder.manifest.items() if name not in ("inputs", "stage", "loss")}
        write_json(run.out / "policy.json", facts | {"version": RUN_VERSION, "method": run.recipe.learn.method})
        shutil.copytree(folder.path / "policy", target, dirs_exist_ok=True)
    rows = [
        [way, percent(own, "before"), percent(own, "after"), percent(own, "gain", "+")]
        for way, own in facts["accuracy"].items()
    ]
    title = f"{run.recipe.learn.method}: right on {facts['problems']} held-out problems (percent, 95% intervals)"
    progress.table(title, ["", "before", "after", "gain"], rows)
    progress.note(
        f"{facts['optimizer_steps']} steps and {facts['rollout_tokens']} rollout tokens in "
        f"{progress.clock(facts['seconds'])}. The adapter is in {target}."
    )


def _train(run: Run, folder: StageFolder) -> None:
    recipe, spec = run.recipe, parse_spec(run.recipe.policy.model)
    if spec.scheme not in ("", "hf"):
        raise GenprmError("The policy is trained here, so policy.model must be a hub name or a model's folder.")
    models.config_file(spec.name)
    check_judge(recipe.learn.judge, recipe.eval, recipe.teacher.tool)
    compiled(recipe.solve.revise_prompt, ("feedback",))
    plan = Plan(recipe.model_copy(update={"data": recipe.data.model_copy(update={"resample": True})}))
    tasks = list({slot.row.problem: slot.row for slot in plan.train()}.values())
    held = list({slot.row.problem: slot.row for slot in plan.sets["test"]}.values())
    if not held:
        raise GenprmError("There is nothing to measure the policy on. Set data.test_problems above 0.")
    needing = [*held, *(tasks if recipe.learn.outcome_weight or recipe.learn.method == "dro" else [])]
    if lacking := next((row for row in needing if row.answer is None), None):
        raise GenprmError(f"'{lacking.id}' has no answer. Held-out problems, learn.outcome_weight and dro need one.")
    solved = read_solutions(recipe.data.source, recipe.data) if recipe.learn.method == "pcl" else ()
    worked = {row.problem: recipe.policy.separator.join(row.steps) for row in solved if row.correct}
    with writing_rows(folder.path / "tasks.jsonl") as write:
        for row in tasks:
            policy_request(recipe.policy, row, 0, False)  # a faulty template is an error before the model loads
            write(row.to_dict() | {"extra": row.extra | {"worked": worked.get(row.problem)}})
    base = str(Path(spec.name).resolve()) if Path(spec.name).is_dir() else spec.name
    if not (folder.path / "training.json").exists():
        launch(folder.path, base, recipe, task="policy")
    before, after = (_right(run, spec, adapter, held) for adapter in (None, folder.path / "policy"))
    problems, accuracy = Problems(held), {}
    for way in before:
        old, new = (problems.share(each[way], [True] * len(held)) for each in (before, after))
        accuracy[way] = estimate({"before": old, "after": new, "gain": difference(new, old)}, problems.count)
    folder.finish(problems=len(held), accuracy=accuracy, **json.loads((folder.path / "training.json").read_text()))
    shutil.rmtree(folder.path / "checkpoints", ignore_errors=True)


def _right(run: Run, spec: Spec, adapter: Path | None, problems: list[Solution]) -> Json:
    """Greedy, and with one sample at the temperature of training."""
    recipe, result = run.recipe, {}
    with ExitStack() as stack:
        grader, client = stack.enter_context(Grader(recipe.data.grader)), open_client(spec, recipe.policy, adapter)
        stack.callback(lambda: loop.wait(client.close()))
        for way, temperature in (("greedy", 0.0), ("sampled", recipe.grpo.temperature)):
            changes = {"temperature": temperature, "top_k": None, "top_p": None, "max_tokens": recipe.grpo.max_tokens}
            requests = [policy_request(recipe.policy.model_copy(update=changes), row, 0, False) for row in problems]
            with progress.track(f"Solving ({way}, {'after' if adapter else 'before'})", len(problems)) as advance:
                replies = [r for _, r in loop.in_order(client.complete, requests, client.backend.concurrency, advance)]
            found = (solution_from(row, 0, r, recipe.data.splitter) for row, r in zip(problems, replies, strict=True))
            result[way] = [bool(solution and graded(solution, grader).correct) for solution in found]
    return result

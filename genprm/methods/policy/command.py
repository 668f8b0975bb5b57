"""train-policy: LoRA on the policy, rewarded by a judge, and measured on held-out problems before and after."""

import json
import shutil
from pathlib import Path

from genprm.answers.grading import Grader
from genprm.answers.imports import grader_stamp, imported_code
from genprm.backends.spec import Spec, open_client, parse_spec
from genprm.commands.on_runs import Out, RecipeWords, open_run
from genprm.config.settings import Recipe
from genprm.errors import GenprmError
from genprm.evaluation.tables import percent
from genprm.formats.templates import compiled
from genprm.judges.resolve import check_judge
from genprm.methods.grpo.objective import WithGrpo
from genprm.methods.grpo.settings import Grpo
from genprm.methods.policy.settings import Learn
from genprm.metrics.bootstrap import Problems, difference, estimate
from genprm.models import loading
from genprm.models.tokens import Encoder
from genprm.pipeline.staleness import hub_commits, set_aside_if_moved
from genprm.records import Json, Solution, digest
from genprm.runtime import loop, progress
from genprm.sampling.policy import policy_request, solution_from
from genprm.sources.locate import source_stamp
from genprm.sources.reader import graded, read_solutions
from genprm.sources.splits import Plan
from genprm.store.folders import RUN_VERSION, StageFolder, exclusive, write_json, write_rows
from genprm.training.launch import launch

_CODE = 1  # raise it when a change to the code changes what is trained
_INNER = ("inputs", "stage", "loss", "commits", "defaults", "output")  # of a manifest
_METHODS = {
    "grpo": "plain:PolicyGrpo",
    "critique-grpo": "critiques:CritiqueGrpo",
    "sdpo": "critiques:Sdpo",
    "dro": "dro:Dro",
    "pcl": "pcl:PostCompletion",
}


class PolicyRewards(WithGrpo):
    def method(self) -> str:
        return f"genprm.methods.policy.{_METHODS[Learn.of(self.recipe).method]}"

    def encoder(self, base: str) -> Encoder:
        """A policy writes after the generation prompt, and so thinks if its template has it think."""
        return Encoder(loading.load_encoder(base).tokenizer, self.recipe.sft.template_args, trained=True)


def _folder(recipe: Recipe, out: Path) -> StageFolder:
    inputs = {name: getattr(recipe, name).essence() for name in ("data", "policy", "sft", "eval", "grpo", "learn")}
    files = [*map(source_stamp, recipe.sources), *grader_stamp(recipe.data.grader)]
    stamps = [parse_spec(name).stamp() for name in (recipe.policy.model, Learn.of(recipe).judge)]
    others = {"files": files, "models": stamps, "revise": recipe.solve.revise_prompt, "seed": recipe.seed}
    return StageFolder(out, "learn", {"code": _CODE, **inputs, **others})


def command(words: RecipeWords = None, out: Out = None) -> None:
    run = open_run(words, out, default="grpo")
    train_policy(run.recipe, run.out)


def train_policy(recipe: Recipe, out: Path) -> None:
    folder, target = _folder(recipe, out), out / "policy"
    if target.exists() and not (out / "policy.json").is_file():
        raise GenprmError(f"{target} exists and was not written by train-policy. Move it, or use another --out.")
    with exclusive(out):
        tasks, held = _problems(recipe)
        versions = hub_commits([recipe.policy.model, Learn.of(recipe).judge]) | imported_code(recipe.data.grader)
        versions["What is read of the sources"] = digest([row.to_dict() for row in (*tasks, *held)])
        set_aside_if_moved(folder, lambda: versions)
        if not folder.done:
            _train(recipe, folder, tasks, held)
        folder.note(commits=versions)
        facts = {name: value for name, value in folder.manifest.items() if name not in _INNER}
        write_json(out / "policy.json", facts | {"version": RUN_VERSION, "method": Learn.of(recipe).method})
        shutil.copytree(folder.path / "policy", target, dirs_exist_ok=True)
    rows = [
        [way, percent(figures, "before"), percent(figures, "after"), percent(figures, "gain", "+")]
        for way, figures in facts["accuracy"].items()
    ]
    title = f"{Learn.of(recipe).method}: right on {facts['problems']} held-out problems (percent, 95% intervals)"
    progress.table(title, ["", "before", "after", "gain"], rows)
    progress.note(
        f"{facts['optimizer_steps']} steps and {facts['rollout_tokens']} rollout tokens in "
        f"{progress.clock(facts['seconds'])}. The adapter is in {target}."
    )


def _problems(recipe: Recipe) -> tuple[list[Solution], list[Solution]]:
    """Those to train on, and those to measure on."""
    plan = Plan(recipe.model_copy(update={"data": recipe.data.model_copy(update={"resample": True})}))
    tasks = list({slot.row.problem: slot.row for slot in plan.train()}.values())
    held = list({slot.row.problem: slot.row for slot in plan.sets["test"]}.values())
    if not held:
        raise GenprmError("There is nothing to measure the policy on. Set data.test_problems above 0.")
    learn = Learn.of(recipe)
    with Grader(recipe.data.grader) as grader:
        needing = [] if grader.sees_rows else [*held, *(tasks if learn.outcome_weight else [])]
    for row in [*needing, *(tasks if learn.method == "dro" else [])]:
        if row.answer is None:
            raise GenprmError(f"'{row.id}' has no answer. Held-out problems, learn.outcome_weight and dro need one.")
    return tasks, held


def _train(recipe: Recipe, folder: StageFolder, tasks: list[Solution], held: list[Solution]) -> None:
    spec = parse_spec(recipe.policy.model)
    if spec.scheme not in ("", "hf"):
        raise GenprmError("The policy is trained here, so policy.model must be a hub name or a model's folder.")
    loading.config_file(spec.name)
    check_judge(Learn.of(recipe).judge, recipe.eval, recipe.teacher.tool)
    compiled(recipe.solve.revise_prompt, ("feedback",))
    solved = read_solutions(recipe.data.source, recipe.data) if Learn.of(recipe).method == "pcl" else ()
    worked = (row for row in solved if row.correct)
    write_rows(
        folder.path / "worked.jsonl",
        ({"problem": r.problem, "text": recipe.policy.separator.join(r.steps)} for r in worked),
    )
    for row in tasks:
        policy_request(recipe.policy, row, 0, False)  # a faulty template is an error before the model loads
    write_rows(folder.path / "tasks.jsonl", map(Solution.to_dict, tasks))
    if not (folder.path / "training.json").exists():
        launch(folder.path, spec.name, PolicyRewards(recipe), place="policy")
    before, after = (_right(recipe, spec, adapter, held) for adapter in (None, folder.path / "policy"))
    problems, accuracy = Problems(held), {}
    for way in before:
        old, new = (problems.share(each[way], [True] * len(held)) for each in (before, after))
        accuracy[way] = estimate({"before": old, "after": new, "gain": difference(new, old)}, problems.count)
    folder.finish(problems=len(held), accuracy=accuracy, **json.loads((folder.path / "training.json").read_text()))
    shutil.rmtree(folder.path / "checkpoints", ignore_errors=True)


def _right(recipe: Recipe, spec: Spec, adapter: Path | None, problems: list[Solution]) -> Json:
    """Greedy, and with one sample at the temperature of training."""
    result = {}
    with Grader(recipe.data.grader) as grader, open_client(spec, recipe.policy, adapter) as client:
        for way, temperature in (("greedy", 0.0), ("sampled", Grpo.of(recipe).temperature)):
            changes = {
                "temperature": temperature,
                "top_k": None,
                "top_p": None,
                "max_tokens": Grpo.of(recipe).max_tokens,
            }
            requests = [policy_request(recipe.policy.model_copy(update=changes), row, 0, False) for row in problems]
            with progress.track(f"Solving ({way}, {'after' if adapter else 'before'})", len(problems)) as advance:
                replies = [r for _, r in loop.in_order(client.complete, requests, client.backend.concurrency, advance)]
            found = (solution_from(row, 0, r, recipe.data.splitter) for row, r in zip(problems, replies, strict=True))
            result[way] = [bool(solution and graded(solution, grader).correct) for solution in found]
    return result

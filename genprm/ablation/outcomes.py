"""What each cell found, and ablation.csv: a row for each cell and set."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import TextIO

from genprm.ablation.grid import Cell
from genprm.backends.base import GIVEN
from genprm.evaluation.funnel import kept_precision
from genprm.evaluation.summary import Measured
from genprm.evaluation.tables import AT_HALF, UNTRAINED
from genprm.filtering.filters import LABEL_FREE
from genprm.pipeline.eval import metrics_in
from genprm.pipeline.run import Run
from genprm.records import Json
from genprm.sources.splits import labels_consulted
from genprm.store.folders import pairs_in

_BY_THRESHOLD = ("f1", "prmscore", "step_macro_f1", "outcome_accuracy")


@dataclass
class Outcome:
    cell: Cell
    error: str = ""
    facts: Json = field(default_factory=dict)  # label counts, steps, teacher tokens, and the tuned settings
    sets: dict[str, Measured] = field(default_factory=dict)
    summaries: dict[str, Json] = field(default_factory=dict)
    untrained: dict[str, list[Measured]] = field(default_factory=dict)  # by set, each way of asking the base
    base_model: str = ""


def outcome_of(cell: Cell, tuned: Json, run: Run) -> Outcome:
    metrics, usage = metrics_in(run.eval), run.teacher.manifest["usage"]
    facts = tuned | {"labels_consulted": run.data.manifest["counts"]["labels_consulted"]}  # a curve's solutions
    facts |= {name: metrics[name] for name in ("labels_kept", "threshold")}
    facts["optimizer_steps"] = run.sft.manifest["optimizer_steps"]
    facts["teacher_tokens"] = usage["prompt_tokens"] + usage["completion_tokens"]
    data = run.data.manifest
    facts["validation_labels"] = data["sets"].get("validation", {}).get("solutions", 0)
    facts["validation_labels"] += data["counts"].get("validation_passed_over", 0)
    facts["labels"] = labels_consulted(data["counts"]) if _reads_labels(run) else 0
    if tuned or metrics.get("threshold_fit"):
        facts["labels"] += facts["validation_labels"]
    if not run.recipe.data.pairs and run.recipe.teacher.model not in GIVEN:
        facts |= kept_precision(run.filter.manifest["funnel"])
    facts |= {name: count for done in data["passes"].values() for name, count in done.items() if name != "usage"}
    facts |= run.objective.facts(run.sft.manifest)
    outcome = Outcome(cell, facts=facts, base_model=run.recipe.sft.model)
    for name, result in metrics["sets"].items():
        roles = [role for role in UNTRAINED if role in result["judges"]]
        outcome.sets[name] = _measured(run, "judge", name)
        outcome.untrained[name] = [_measured(run, role, name) for role in roles]
        outcome.summaries[name] = summary = result["judges"]["judge"]
        at_half = result["judges"].get(AT_HALF, {})
        summary |= {f"{key}_at_half": at_half[key] for key in _BY_THRESHOLD if at_half.get(key) is not None}
        for role, key in product(roles, _BY_THRESHOLD):
            gaps = result["differences"][role]
            if gaps.get(key) is not None:
                summary |= {f"{key}_minus_{role}{end}": gaps[key + end] for end in ("", "_interval")}
    return outcome


def _measured(run: Run, role: str, set_name: str) -> Measured:
    solutions, critiques = zip(*pairs_in(run.eval.path / role / run.data.set_file(set_name).name), strict=True)
    return run.measure(solutions, critiques, run.recipe.eval.aggregate)


def _reads_labels(run: Run) -> bool:
    """Whether anything looks at the training solutions' labels."""
    recipe = run.recipe
    if recipe.teacher.model in GIVEN or recipe.data.balance or recipe.data.mixed_only or run.objective.learns_again:
        return True
    return recipe.filter.agreement not in LABEL_FREE or recipe.data.pairs


def cell_rows(outcomes: Sequence[Outcome]) -> list[Json]:
    rows = []
    for outcome in outcomes:
        cell = {"arm": outcome.cell.arm, **outcome.cell.point, "status": "failed" if outcome.error else "ok"}
        rows += [cell | {"error": outcome.error}] * bool(outcome.error)
        for name, summary in outcome.summaries.items():
            figures = {key: value for key, value in summary.items() if not isinstance(value, list | dict | str)}
            for key in [key for key in figures if summary.get(f"{key}_interval")]:
                figures[f"{key}_low"], figures[f"{key}_high"] = summary[f"{key}_interval"]
            rows.append(cell | outcome.facts | {"set": name} | figures)
    return [{key: value for key, value in row.items() if not key.endswith("_interval")} for row in rows]


def write_csv(file: TextIO, rows: Sequence[Json]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def cell(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and value.lstrip()[:1] in tuple("=+-@") else value

    writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: cell(value) for key, value in row.items()} for row in rows)

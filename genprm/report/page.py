"""report.html: one file that works offline."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from genprm.evaluation.figures import headline_metric
from genprm.evaluation.funnel import audit_sentence, funnel_table, precision_table
from genprm.evaluation.tables import did_training_help, headline, set_table, short_name
from genprm.evaluation.usable import can_i_use_it, update_table
from genprm.records import Json
from genprm.report.cards import Group, card
from genprm.report.charts import line_chart
from genprm.report.findings import ablation_charts, ablation_tables
from genprm.report.maths import Formulas
from genprm.report.review import review_queue

MAX_SHOWN = 10_000  # critiques of each group
TRAINING = "The teacher on the training set"
_HERE = Path(__file__).parent
_SCRIPTS = ("cards.js", "saving.js", "review.js", "page.js")


def _scaling_chart(name: str, judges: Json) -> Json:
    key, lines = headline_metric(judges["judge"], None), {}
    for kind in ("votes", "rechecks"):
        if scaled := [figures for role, figures in judges.items() if role.startswith(f"{kind}=")]:
            lines[kind] = sorted(
                (figures["tokens_per_solution"], 100 * figures[key]) for figures in (judges["judge"], *scaled)
            )
    return line_chart(f"{key} on {name}, by test-time effort (%)", "tokens a solution", lines)


def _charts(metrics: Json, loss: Sequence[Sequence[float]]) -> list[Json]:
    charts = []
    for name, result in metrics.get("sets", {}).items():
        name, figures = short_name(name), result["judges"]["judge"]
        scaled = any(role.startswith(("votes=", "rechecks=")) for role in result["judges"])
        if scaled and figures["with_first_error"] + figures["with_outcome"]:
            charts.append(_scaling_chart(name, result["judges"]))
        if curve := figures["best_of_n_curve"]:
            keys = {"judge": "best_of_n", "weighted vote": "weighted_vote", "majority vote": "majority_vote"}
            keys |= {"random choice": "random_choice", "oracle": "oracle"}
            lines = {label: [(point["n"], 100 * point[key]) for point in curve] for label, key in keys.items()}
            charts.append(line_chart(f"Picks that are right on {name} (%)", "solutions to choose from", lines, True))
        if curve := figures["threshold_curve"]:
            level = figures["threshold_level"]
            keys = {f"right {level}": "true_positive_rate", f"wrong {level}": "false_positive_rate"}
            lines = {label: [(point["threshold"], 100 * point[key]) for point in curve] for label, key in keys.items()}
            in_use = f"in use: {metrics['threshold']:.3g}", metrics["threshold"]
            charts.append(line_chart(f"Passed on {name} (%)", "threshold", lines, mark=in_use))
    if loss:
        size = -(-len(loss) // 200)  # at most 200 points, each a mean
        groups = [loss[start : start + size] for start in range(0, len(loss), size)]
        points = [(group[-1][0], sum(value for _, value in group) / len(group)) for group in groups]
        charts.append(line_chart("Training loss", "optimiser step", {"loss": points}))
    return charts


def render_page(
    title: str,
    stamp: str,
    facts: Mapping[str, str],
    funnel: Json,
    loss: Sequence[Sequence[float]],
    metrics: Json | None,
    groups: Sequence[Group],
    ablation: Sequence[Json] = (),
    update: Json | None = None,
    next_command: str = "run",
) -> str:
    formulas, browsed = Formulas(), []
    contexts: dict[str, int] = {}
    shown = [group._replace(entries=group.entries[:MAX_SHOWN]) for group in groups]
    for group in groups:
        cards = [card(entry, formulas) for entry in group.entries[:MAX_SHOWN]]
        for each in cards:  # a policy that all rows share stands in the page once
            each["context"] = [[label, contexts.setdefault(text, len(contexts))] for label, text in each["context"]]
        cut = len(group.entries) > MAX_SHOWN
        browsed.append({"name": group.name, "cards": cards, "cut": cut, "correctable": group.correctable})
    data = {"groups": browsed, "queue": review_queue(shown), "training": TRAINING}
    script = "".join((_HERE / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    jinja = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return jinja.from_string((_HERE / "page.html").read_text(encoding="utf-8")).render(
        title=title,
        stamp=stamp,
        facts=facts,
        answers=can_i_use_it(metrics) if metrics else [],
        update=update and update | update_table(update),
        next_command=next_command,
        training_helped=did_training_help(metrics) if metrics else [],
        headline=headline(metrics) if metrics else [],
        tables=[
            *ablation_tables(ablation),
            *(set_table(name, figures, details=True) for name, figures in (metrics or {}).get("sets", {}).items()),
        ],
        funnel=funnel_table(funnel),
        audit=audit_sentence(funnel),
        precision=precision_table(funnel.get("precision", [])),
        charts=[*(chart for curve in ablation for chart in ablation_charts(curve)), *_charts(metrics or {}, loss)],
        data=data | {"trees": formulas.trees, "contexts": list(contexts)},
        style=(_HERE / "page.css").read_text(encoding="utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )

"""The plain answers that head the report and end a run: can I use this judge, and is it better than the last one?"""

from genprm.evaluation.figures import MAIN
from genprm.evaluation.tables import did_training_help, headline, percent, set_table, short_name
from genprm.records import Json
from genprm.registry import guest_figures
from genprm.runtime import progress

LEAD = "lead_over_no_judge"


def _verdict(figures: Json) -> tuple[bool | None, str]:
    """Yes, no, or None for neither; and that in words."""
    if figures["failed"] == figures["n"]:
        return False, "No. It gave no verdict at all."
    if LEAD not in figures:
        return None, "Unknown. These rows have no outcome or label. Check some of them in the report."
    if figures["good_rejected"] == 1:
        return False, "No. It passes no good solution, so it is useless."
    if figures["faulty_caught"] == 0:
        return False, "No. It catches no faulty solution, so it is useless."
    if figures[LEAD] is None:
        return None, f"Unknown. These rows hold no {'good' if figures['faulty'] else 'faulty'} solution."
    if figures[LEAD] < 1e-9:
        return False, "No. It does no better than having no judge."
    if figures[f"{LEAD}_interval"][0] <= 0:
        return None, "Not shown. On this many rows, its lead over having no judge may be luck."
    if figures["good_rejected"] > 0.5:
        return None, "Only as a hint. It is better than having no judge, but it rejects most good solutions."
    if figures["faulty_caught"] < 0.5:
        return None, "Only as a hint. It is better than having no judge, but it misses most faulty solutions."
    return True, "Yes, if these rates suit you. It is better than having no judge."


def _rate(figures: Json, name: str, kind: str) -> str:
    share, count = figures[name], figures[kind]
    low, high = figures[f"{name}_interval"]
    return f"{round(share * count)} of {count} {kind} solutions: {share:.0%} (95% interval {low:.0%} to {high:.0%})."


def _answer(name: str, figures: Json, checked: int) -> Json:
    usable, verdict = _verdict(figures)
    rates, notes = [], []
    if figures["faulty"]:
        rates.append(f"It catches {_rate(figures, 'faulty_caught', 'faulty')}")
    if figures["good"]:
        verb = "rejects or fails on" if figures["failed"] else "rejects"
        rates.append(f"It {verb} {_rate(figures, 'good_rejected', 'good')}")
    if figures.get(LEAD) is not None:
        notes.append(
            f"Caught minus rejected is {percent(figures, LEAD, '+')} points. "
            "Passing everything, rejecting everything and tossing a coin all get 0."
        )
    if figures["failed"]:
        notes.append(
            f"It gave no verdict on {figures['failed']} of {figures['n']}, which are neither caught nor passed."
        )
    if checked:
        notes.append(f"A person has checked {checked} of these {figures['n']} rows.")
    by_outcome = figures["faulty"] + figures["good"] - figures["with_first_error"]
    if by_outcome:
        notes.append(f"Rows with no step labels, {by_outcome} here, count as faulty or good by their outcome.")
    question = f"Can I use this judge? (measured on {short_name(name)})"
    return {"question": question, "usable": usable, "verdict": verdict, "rates": rates, "notes": notes}


def can_i_use_it(metrics: Json) -> list[Json]:
    """An answer for each set on which the judge looks for errors. A guest's judge has figures of its own."""
    judges = {name: result["judges"]["judge"] for name, result in metrics["sets"].items()}
    checked = metrics.get("checked", {})
    names = [name for name, figures in judges.items() if figures.keys().isdisjoint(guest_figures())]
    return [_answer(name, judges[name], checked.get(name, 0)) for name in names]


def update_table(update: Json) -> Json:
    """The old judge beside the new one, on the same rows."""
    old, new, gaps = update["old"], update["new"], update["difference"]
    rows = [
        [label, percent(old, key), percent(new, key), percent(gaps, key, "+")]
        for key, label in MAIN.items()
        if gaps.get(key) is not None
    ]
    rows.append(["Failed critiques", str(old["failed"]), str(new["failed"]), f"{new['failed'] - old['failed']:+}"])
    return {
        "title": f"The last update, on the same {new['n']} {update['set']} solutions (percent, 95% intervals)",
        "header": ["", "old", "new", "new minus old"],
        "rows": rows,
        "notes": [update["decision"]],
    }


def show_metrics(metrics: Json) -> None:
    """The answers come last, where a terminal leaves them in view."""
    for name, result in metrics["sets"].items():
        progress.table(**set_table(name, result))
    progress.note("\n" + "\n".join([*did_training_help(metrics), *headline(metrics)]))
    for answer in can_i_use_it(metrics):
        progress.note(f"\n{answer['question']}\n{answer['verdict']}", "bold")
        progress.note("\n".join([*answer["rates"], *answer["notes"]]))

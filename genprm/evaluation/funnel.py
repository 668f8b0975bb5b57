"""Where the teacher's critiques went, by outcome and verdict, and whether the filters were right about them."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from genprm.filtering.filters import Drop
from genprm.judges.tasks import task_named
from genprm.records import Critique, Json, Solution
from genprm.runtime import progress

_OUTCOMES = {True: "right", False: "wrong", None: "ungraded"}
_ADVICE = {
    Drop.MALFORMED: "Most critiques could not be used ({statuses}). Use a stronger teacher.model; for 'truncated', "
    "raise teacher.max_tokens.",
    Drop.CONTRADICTED_BY_CODE: "Most critiques are contradicted by their own code. Use a stronger teacher.model.",
    Drop.CITES_REFERENCE: "Most critiques cite a reference answer. Use a teacher that was not shown one.",
    Drop.OUTCOME_UNKNOWN: "Most solutions have no outcome. Give an answer or a correct column, raise "
    "policy.max_tokens, or set filter.agreement=none.",
    Drop.DISAGREES_WITH_OUTCOME: "The teacher mostly disagrees with the outcomes. Use a stronger teacher.model, or "
    "give it more tries with teacher.samples.",
    Drop.DISAGREES_WITH_STEPS: "The teacher mostly disagrees with the step labels. Use a stronger teacher.model, or "
    "give it more tries with teacher.samples.",
    Drop.STEPS_UNKNOWN: "Most solutions have no step labels. Set labels.rule, or use data that has them.",
    Drop.TOO_EASY: "The teacher is always right on most rows. Use harder ones, or set responses.drop_easy=false.",
    Drop.OVER_LIMIT: "Raise filter.max_kept.",
    Drop.TOO_LONG: "Most critiques are too long. Raise filter.max_words.",
    Drop.OUTVOTED: "The teacher's critiques mostly disagree with one another. Use a stronger teacher.model, or lower "
    "teacher.temperature.",
    Drop.DUPLICATE: "Most critiques repeat another. Use more problems, or raise policy.temperature.",
    Drop.SURPLUS_CLASS: "Balancing dropped most, since one verdict is rare. Use a stronger teacher.model, or raise "
    "filter.balance.",
}


class _Kind(NamedTuple):
    """All that the funnel needs of one critique."""

    cell: str
    status: str
    audit: bool | None  # whether it has the labelled first error
    new_solution: bool  # a solution's critiques come together


class Funnel:
    """Two bytes for each critique, since its fate may be settled only after the last one has come."""

    def __init__(self) -> None:
        self._kinds: dict[_Kind, int] = {}
        self._rows = array("H")

    def watch(self, pairs: Iterable[tuple[Solution, Critique]]) -> Iterator[tuple[Solution, Critique]]:
        last = None
        for solution, critique in pairs:
            verdict, audit = "failed", None
            if critique.status == "ok":
                task = task_named(solution.task)
                verdict = task.verdict(critique)
                if task.has_steps and solution.first_error is not None:
                    audit = critique.first_error == solution.first_error
            kind = _Kind(f"{_OUTCOMES[solution.correct]} {verdict}", critique.status, audit, solution.id != last)
            self._rows.append(self._kinds.setdefault(kind, len(self._kinds)))
            last = solution.id
            yield solution, critique

    def summary(self, drops: Iterable[Drop | None]) -> Json:
        cells: dict[str, Counter[str]] = {name: Counter() for name in ("critiques", *Drop, "kept")}
        audit = dict.fromkeys(("kept_right", "kept_wrong", "rejected_right", "rejected_wrong"), 0)
        audited: Counter[tuple[Drop | None, bool]] = Counter()
        kinds, statuses, labels, counted = list(self._kinds), Counter[str](), 0, False
        for number, drop in zip(self._rows, drops, strict=True):
            kind = kinds[number]
            cells["critiques"][kind.cell] += 1
            cells[drop or "kept"][kind.cell] += 1
            statuses[kind.status] += 1
            counted = counted and not kind.new_solution
            if not (drop or counted):
                labels, counted = labels + 1, True
            if kind.audit is not None:
                audit[f"{'rejected' if drop else 'kept'}_{'right' if kind.audit else 'wrong'}"] += 1
                audited[drop, kind.audit] += 1
        return {
            "rows": {str(name): dict(sorted(own.items())) for name, own in cells.items() if own or name == "kept"},
            "statuses": dict(statuses),
            "critiques_kept": cells["kept"].total(),
            "labels_kept": labels,
            "audit": audit if any(audit.values()) else None,
            "precision": _precision(audited),
        }


def _precision(audited: Counter[tuple[Drop | None, bool]]) -> list[Json]:
    """Of the well-formed critiques with step labels: how many are left after each filter, and how many are right."""
    left = audited.total()
    right = sum(count for (_, is_right), count in audited.items() if is_right)
    rows: list[Json] = [{"after": None, "critiques": left, "right": right}] if left else []
    for drop in Drop:
        if audited[drop, True] or audited[drop, False]:
            left -= audited[drop, True] + audited[drop, False]
            right -= audited[drop, True]
            rows.append({"after": str(drop), "critiques": left, "right": right})
    return rows


def kept_precision(funnel: Json) -> Json:
    """The share of kept critiques that agree with the outcome, and that have the labelled first error."""
    kept, audit = Counter(funnel["rows"]["kept"]), Counter[str](funnel["audit"])
    agree, disagree = kept["right passed"] + kept["wrong flagged"], kept["right flagged"] + kept["wrong passed"]
    counts = {"outcome_precision": (agree, disagree), "step_precision": (audit["kept_right"], audit["kept_wrong"])}
    return {name: right / (right + wrong) for name, (right, wrong) in counts.items() if right + wrong}


def precision_table(precision: list[Json], whose: str = "Labels") -> Json:
    rows = [
        [
            f"without {row['after']}" if row["after"] else "all that were read",
            str(row["critiques"]),
            str(row["right"]),
            f"{row['right'] / row['critiques']:.0%}" if row["critiques"] else "–",
        ]
        for row in precision
    ]
    title = f"{whose}, filter by filter: critiques that have the labelled first error"
    return {"title": title, "header": ["", "critiques", "right", "precision"], "rows": rows}


def show_precision(precision: list[Json], whose: str = "Labels") -> None:
    if precision:
        progress.table(**precision_table(precision, whose))


def show_funnel(funnel: Json) -> None:
    columns = list(funnel["rows"]["critiques"])
    rows = [
        [
            name if name in ("critiques", "kept") else f"- {name}",
            sum(cells.values()),
            *(cells.get(c, 0) for c in columns),
        ]
        for name, cells in funnel["rows"].items()
    ]
    progress.table("Funnel, by final answer and verdict", ["", "all", *(c.replace(" ", "\n") for c in columns)], rows)
    if failures := _failures(funnel):
        progress.note(f"Malformed: {failures}.")
    if sentence := audit_sentence(funnel):
        progress.note(sentence)
    show_precision(funnel.get("precision", []))


def audit_sentence(funnel: Json) -> str:
    if not (audit := funnel["audit"]):
        return ""
    kept, rejected = (audit[f"{side}_right"] + audit[f"{side}_wrong"] for side in ("kept", "rejected"))
    return (
        f"By the step labels, {audit['kept_wrong']} of {kept} kept critiques are wrong about the first error, "
        f"and {audit['rejected_right']} of {rejected} well-formed rejects are right."
    )


def _failures(funnel: Json) -> str:
    return ", ".join(f"{count} {status}" for status, count in funnel["statuses"].items() if status != "ok")


def shortfall(funnel: Json, minimum: int, allow_one_verdict: bool = False) -> str | None:
    """Why the kept critiques are too few to train on, and what to change; None if they will do."""
    kept, total = funnel["critiques_kept"], sum(funnel["rows"]["critiques"].values())
    verdicts = {cell.split()[1] for cell in funnel["rows"]["kept"]}
    if kept >= minimum and (len(verdicts) > 1 or allow_one_verdict):
        return None
    drops = {Drop(name): sum(cells.values()) for name, cells in funnel["rows"].items() if name in set(Drop)}
    advice = "Give the teacher more solutions, right and wrong: raise data.label_count or data.label_fraction."
    if 2 * sum(drops.values()) > total:
        advice = _ADVICE[max(drops, key=drops.__getitem__)].format(statuses=_failures(funnel))
    reason = f"fewer than filter.min_kept ({minimum})" if kept < minimum else f"and all are '{verdicts.pop()}'"
    return f"Too little to train on: the filters kept {kept} of {total} critiques, {reason}. {advice}"

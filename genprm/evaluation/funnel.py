"""Where the teacher's critiques went, by outcome and verdict, and whether the filters were right about them."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from genprm.filtering.filters import Drop
from genprm.records import Critique, Json, Solution
from genprm.runtime import progress

_OUTCOMES = {True: "right", False: "wrong", None: "ungraded"}
_STRONGER = "Use a stronger teacher.model"
_DROPS = {  # what each reason says of a critique, and what to change if it takes most of them
    Drop.MALFORMED: ("could not be read", f"{_STRONGER}; for 'truncated', raise teacher.max_tokens."),
    Drop.CONTRADICTED_BY_CODE: ("are contradicted by their code's output", f"{_STRONGER}."),
    Drop.CITES_REFERENCE: ("cite a reference answer", "Use a teacher that was not shown one."),
    Drop.OUTCOME_UNKNOWN: (
        "are of solutions with no outcome",
        "Give an answer or a correct column, raise policy.max_tokens, or set filter.agreement=none.",
    ),
    Drop.DISAGREES_WITH_OUTCOME: ("pass a wrong answer or flag a right one", f"{_STRONGER}, or more teacher.samples."),
    Drop.STEPS_UNKNOWN: ("are of solutions with no step labels", "Set labels.rule, or use data that has them."),
    Drop.DISAGREES_WITH_STEPS: ("differ from the step labels", f"{_STRONGER}, or more teacher.samples."),
    Drop.TOO_EASY: ("are of rows that are always judged right", "Use harder ones, or set responses.drop_easy=false."),
    Drop.TOO_LONG: ("have too many words", "Raise filter.max_words."),
    Drop.OUTVOTED: ("differ from their solution's other critiques", f"{_STRONGER}, or lower teacher.temperature."),
    Drop.DUPLICATE: ("are of a solution that has enough", "Use more problems, or raise policy.temperature."),
    Drop.SURPLUS_CLASS: ("have the commoner verdict", f"{_STRONGER}, or raise filter.balance."),
    Drop.OVER_LIMIT: ("were not drawn", "Raise filter.max_kept."),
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
            verdict, audit = self.finding(solution, critique) if critique.status == "ok" else ("failed", None)
            kind = _Kind(f"{_OUTCOMES[solution.correct]} {verdict}", critique.status, audit, solution.id != last)
            self._rows.append(self._kinds.setdefault(kind, len(self._kinds)))
            last = solution.id
            yield solution, critique

    def finding(self, solution: Solution, critique: Critique) -> tuple[str, bool | None]:
        """One word for a critique that did not fail, and whether it has the labelled first error."""
        audit = None if solution.first_error is None else critique.first_error == solution.first_error
        return "flagged" if critique.found_error else "passed", audit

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
            "rows": {str(name): dict(sorted(row.items())) for name, row in cells.items() if row or name == "kept"},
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
            f"without {row['after'].replace('_', ' ')}" if row["after"] else "all that were read",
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


def funnel_table(funnel: Json) -> Json:
    """Graded solutions come first. Unread critiques get no columns, since they are just the row `malformed`."""
    read = [cell for cell in funnel["rows"]["critiques"] if not cell.endswith("failed")]
    columns = sorted(read, key=lambda cell: cell.startswith("ungraded"))
    rows = [
        [name, sum(cells.values()), *(cells.get(column, "") for column in columns)]
        for name, cells in funnel["rows"].items()
    ]
    return {"columns": columns, "rows": rows, "meanings": {drop: meaning for drop, (meaning, _) in _DROPS.items()}}


def show_funnel(funnel: Json) -> None:
    table = funnel_table(funnel)
    header = ["", "all", *(column.replace(" ", "\n") for column in table["columns"])]
    rows = [[f"- {name}" if name in _DROPS else name, *counts] for name, *counts in table["rows"]]
    progress.table("Funnel, by final answer and verdict", header, rows)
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
        most = max(drops, key=drops.__getitem__)
        meaning, remedy = _DROPS[most]
        advice = f"Most {meaning}{f' ({_failures(funnel)})' if most == Drop.MALFORMED else ''}. {remedy}"
    reason = f"fewer than filter.min_kept ({minimum})" if kept < minimum else f"and all are '{verdicts.pop()}'"
    return f"Too little to train on: the filters kept {kept} of {total} critiques, {reason}. {advice}"

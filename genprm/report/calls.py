"""calls.jsonl: beside a file of critiques, the requests and raw replies behind each."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from genprm.backends.transcript import Call, compacted
from genprm.judges.base import Recorded
from genprm.records import Critique, Json, Solution, digest
from genprm.report.terminal import conclusion
from genprm.store.folders import pair_row, read_rows, writing_rows


def critique_key(solution: Solution, critique: Critique) -> str:
    """Tells a solution's critiques apart, once the filters have sorted them into two files."""
    return digest(solution.id, critique.to_dict())


def key_of_row(row: Json) -> str:
    """Of a stored critique, or of the teacher's which it corrects."""
    return row.get("corrects") or critique_key(Solution.from_dict(row["solution"]), Critique.from_dict(row["critique"]))


def calls_row(solution: Solution, critique: Critique, calls: Sequence[Call]) -> Json:
    return {
        "id": solution.id,
        "critique": critique_key(solution, critique),
        "conclusion": conclusion(solution, critique),
        "calls": compacted(calls),
    }


def write_judged(path: Path, calls_path: Path, judged: Iterable[Recorded]) -> None:
    with writing_rows(path) as write, writing_rows(calls_path) as write_calls:
        for solution, critique, calls in judged:
            write(pair_row(solution, critique))
            if calls:
                write_calls(calls_row(solution, critique, calls))


def calls_of(path: Path, keys: Collection[str]) -> dict[str, list[Json]]:
    if not path.is_file():
        return {}
    return {row["critique"]: row["calls"] for row in read_rows(path) if row["critique"] in keys}


def replies_in(path: Path) -> Iterator[Json]:
    """Each reply that the request cache would keep, once."""
    seen = set()
    for row in read_rows(path):
        for call in row["calls"]:
            if call["key"] not in seen and call["reply"]["finish"] not in ("error", "too_long"):
                seen.add(call["key"])
                yield {"key": call["key"], "reply": call["reply"]}

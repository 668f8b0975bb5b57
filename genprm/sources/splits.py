"""Which rows go into which split. It is settled before any model is called, and what a run has held out stays so."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import chain, compress, islice
from pathlib import Path

from genprm.answers.grading import Grader
from genprm.config.settings import Recipe
from genprm.errors import GenprmError
from genprm.records import Json, Solution, digest, problem_key
from genprm.sources.reader import Reader, graded, unique_name
from genprm.store.folders import solutions_in
from genprm.store.history import HeldOut
from genprm.store.scratch import Ranking, Spool, Tally

_OF_THE_TRAINING_FILE: Json = {"columns": {}, "encoding": None}  # settings that a benchmark does not share


@dataclass(frozen=True)
class Slot:
    """A solution that exists, or (with `sample`) one that the policy is to write for this problem."""

    row: Solution
    sample: int | None = None


def labels_consulted(counts: Json) -> int:
    """Of a data stage: the labels of its training solutions, and those that were read to balance them."""
    return int(counts["labels_consulted"] + counts.get("passed_over", 0))


def keys_of(row: Solution) -> set[str]:
    """PRMBench rewrites some problems; the original leaks just the same."""
    return {problem_key(text) for text in (row.problem, row.original_problem) if isinstance(text, str)}


def _of_problem(row: Solution) -> str:
    return digest(problem_key(row.problem))


def _of_context(row: Solution) -> str:
    """One question about two documents is two problems to sample for."""
    return digest(row.context) if row.context else ""


def _draw(row: Solution) -> str:
    """A problem's solutions stay together, for best-of-N. Single steps are drawn across problems, unrated last."""
    if row.rated_step is None:
        return _of_problem(row)
    return digest(row.key) if row.step_labels and row.step_labels[-1] is not None else "~"


def drawn(rows: list[Solution], count: int) -> list[Solution]:
    return sorted(sorted(rows, key=_draw)[:count], key=_of_problem)


def _opposites(slots: list[Slot], grader: Grader) -> list[tuple[Slot, Slot]]:
    """A right solution with a wrong one, until the rarer kind runs out."""
    outcomes = [(slot, graded(slot.row, grader).correct) for slot in slots]
    right, wrong = ([slot for slot, outcome in outcomes if outcome is side] for side in (True, False))
    return list(zip(right, wrong, strict=False))


def unsolved(row: Solution) -> Solution:
    of_the_steps = ("correct", "step_labels", "first_error", "unfinished", "reference_solution", "thinking_trace")
    unknown: Json = dict.fromkeys(of_the_steps)
    return replace(row, steps=(), **unknown)


def _as_held(rows: list[Solution], keys: list[str]) -> list[Solution]:
    """Without the rows that came later. If none is left, the same rows are now read in another way."""
    left, held = Counter(keys), []
    for row in rows:
        left[row.key] -= 1
        if left[row.key] >= 0:
            held.append(row)
    return held or rows


class Plan:
    """Held-out sets are kept in memory. The training pool is read once and kept on disk, so it may be large.

    `earlier` is what the run has held out so far, latest first, and `stored` has those rows by their keys.
    The rows in `updates` are trained on, with no draw.
    """

    def __init__(
        self,
        recipe: Recipe,
        earlier: Sequence[HeldOut] = (),
        updates: Sequence[Path] = (),
        stored: Mapping[str, Solution] | None = None,
    ) -> None:
        self.recipe, data = recipe, recipe.data
        self.counts: Counter[str] = Counter()
        self.samples = False  # whether the policy is needed
        self.pool = Reader(data.source, data)
        self._rows = Spool(self.pool)
        self._earlier, self._stored = earlier, stored or {}
        self.held_out: HeldOut = {}
        self.sets: dict[str, list[Slot]] = {}
        self._benchmark: set[str] = set()
        for source in recipe.eval.benchmarks:
            rows = list(Reader([source], data.model_copy(update=_OF_THE_TRAINING_FILE)))
            self._benchmark.update(key for row in rows for key in keys_of(row))  # also rows that max_rows leaves out
            for row in rows:
                if not row.steps:
                    raise GenprmError(f"{source}: '{row.id}' has no solution to judge. Use data.test_source to sample.")
            if recipe.eval.max_rows:
                rows = drawn(rows, recipe.eval.max_rows)
            name = f"./{source}" if source in ("train", "test", "validation") else source
            self.sets[name] = [Slot(row) for row in rows]
        self._held: set[str] = set()
        taken = set() if data.test_source else self._benchmark
        test = self._hold_out("test", data.test_source, data.test_problems, taken)
        taken = self._benchmark | self._held
        validation = self._hold_out("validation", data.validation_source, data.validation_problems, taken, data.balance)
        self.sets = {"test": test, "validation": validation} | self.sets
        self._choose_labels()
        self.counts["skipped_bad_rows"] = self.pool.skipped
        self._added = self._additions(updates) if updates else []
        self.counts.update(pool=len(self._added), chosen=len(self._added))

    def train(self) -> Iterator[Slot]:
        return chain(self._chosen(), self._added)

    def holds_out(self, row: Solution) -> bool:
        """Whether training on it would give away a held-out or benchmark problem."""
        return any(key in self._held or key in self._benchmark for key in keys_of(row))

    def _additions(self, updates: Sequence[Path]) -> list[Slot]:
        """Each row once, under an id that no other has. A week's logs may number their rows from 0 again."""
        keys, ids, added = set(), Tally(), []
        for slot in chain(self._chosen(), *self.sets.values()):
            keys.add(slot.row.key)
            if not ids[slot.row.id]:  # a problem's samples share its id
                ids.add(slot.row.id)
        for row in chain.from_iterable(map(solutions_in, updates)):
            if row.key in keys or self.holds_out(row):
                continue
            keys.add(row.key)
            added += self._slots(replace(row, id=unique_name(row.id, ids)), self.recipe.policy.samples)
        return added

    def _chosen(self) -> Iterator[Slot]:
        return compress(self._candidates(Counter()), self._marks)

    def _slots(self, row: Solution, samples: int) -> list[Slot]:
        if row.steps and not row.reference_solution and not self.recipe.data.resample:
            return [Slot(row)]
        self.samples = True
        problem = unsolved(row)
        return [Slot(problem, sample) for sample in range(samples)]

    def _hold_out(
        self, name: str, sources: list[str], count: int, taken: set[str], balance: bool = False
    ) -> list[Slot]:
        """The first `count` problems: those held out before, then by hash, so that seeds share a test set."""
        if not count:
            return []
        data = self.recipe.data
        before = [held[name] for held in self._earlier if held.get(name) and not sources]
        ages = {key: age for age, held in reversed(list(enumerate(before))) for key in held}
        missing = {key for keys in before[0].values() for key in keys} if before else set()
        problems: dict[tuple[int, str], list[Solution]] = defaultdict(list)  # the first, and at least one more
        last = len(before), "~"  # sorts after every place
        for row in Reader(sources, data) if sources else self._rows:
            key = problem_key(row.problem)
            place = ages.get(key, len(before)), key
            if key in ages:
                row = self._as_it_was(row, before[ages[key]][key])
                missing.discard(row.key)
            if place <= last and taken.isdisjoint(keys_of(row)):
                problems[place].append(row)
                if len(problems) > count + 1:
                    del problems[max(problems)]
                    last = max(problems)
        if sources and not problems:
            raise GenprmError(f"Every problem of {', '.join(sources)} is a test or benchmark problem.")
        if not sources and count >= len(problems):
            raise GenprmError(
                f"{', '.join(data.source)} has {len(problems)} usable problems, too few to hold out {count}. "
                "Lower data.test_problems or data.validation_problems, or name a data.test_source."
            )
        slots: dict[str, list[Slot]] = defaultdict(list)
        self.counts["held_out_rows_gone_from_the_source"] += len(missing)
        for age, key in sorted(problems)[:count]:
            rows = _as_held(problems[age, key], before[age][key] if key in ages else [])
            self.held_out.setdefault(name, {})[key] = [row.key for row in rows]
            for row in rows:
                self._held |= keys_of(row)
                slots[key] += self._slots(row, data.test_samples)
        # Drawn by hash, since files are often sorted by outcome.
        draws = [sorted(slots[key], key=lambda slot: digest(slot.row.key, slot.row.id)) for key in sorted(slots)]
        plain = [slot for draw in draws for slot in islice(draw, data.test_samples)]
        return self._balanced(draws, plain) if balance else plain

    def _as_it_was(self, row: Solution, keys: list[str]) -> Solution:
        """A held-out conversation may have gone on in its log."""
        for held in filter(None, map(self._stored.get, keys)) if row.key not in keys else ():
            if held.id == row.id and row.text != held.text and row.text.startswith(held.text):
                return held
        return row

    def _balanced(self, draws: list[list[Slot]], plain: list[Slot]) -> list[Slot]:
        """Right and wrong solutions in pairs, from each problem's draw."""
        wanted = max(1, self.recipe.data.test_samples // 2)
        pairs, read = [], 0
        with Grader(self.recipe.data.grader) as grader:
            for draw in draws:
                found = _opposites(draw, grader)[:wanted]
                pairs += found
                read += 1 + max(map(draw.index, found[-1])) if len(found) == wanted else len(draw)
            pairs = pairs or _opposites(plain, grader)  # where no problem has both kinds
        chosen = [slot for pair in pairs for slot in pair] or plain
        self.counts["validation_passed_over"] = read - len(chosen)
        return chosen

    def _candidates(self, counts: Counter[str]) -> Iterator[Slot]:
        sampled = Tally()
        leaked: set[str] = set()
        for row in self._rows:
            key, slots = problem_key(row.problem), self._slots(row, self.recipe.policy.samples)
            keys = keys_of(row) if row.original_problem else {key}
            if keys & self._benchmark:
                leaked.add(key)
            elif row.not_for_training:
                counts["marked_not_for_training"] += 1
            elif not keys & self._held and (slots[0].sample is None or sampled.add(key + _of_context(row)) == 1):
                yield from slots
        counts["benchmark_problems_removed"] = len(leaked)

    def _choose_labels(self) -> None:
        """A prefix of one seeded order, so a smaller subset lies inside every larger one."""
        data, pool = self.recipe.data, Ranking()
        seed = self.recipe.seed if data.seed is None else data.seed
        with Grader(data.grader) if data.balance else nullcontext() as grader:
            for number, slot in enumerate(self._candidates(self.counts)):
                # `mixed_only` compares the solutions to a problem, so they are drawn together.
                apart = () if data.mixed_only else (slot.row.steps, slot.sample)
                outcome = graded(slot.row, grader).correct if grader else None
                pool.add(number, digest(seed, slot.row.problem, *apart)[:15], outcome)
        count = usable = pool.count()
        if not count:
            raise GenprmError("No training problem is left: all of data.source is held out or in eval.benchmarks.")
        if data.balance:  # right and wrong solutions in turn, until the rarer kind runs out
            usable = 2 * min(pool.count(True), pool.count(False))
            order: Iterator[int] = chain.from_iterable(zip(pool.numbers(True), pool.numbers(False), strict=False))
        else:
            order = pool.numbers()
        if not usable:
            raise GenprmError("data.balance needs right and wrong solutions in data.source; it cannot steer sampling.")
        size = max(1, round(min(data.label_count or usable, usable) * data.label_fraction))
        self._marks = bytearray(count)
        for number in islice(order, size):
            self._marks[number] = True
        self.counts.update(pool=count, chosen=size)
        if data.balance:  # whoever labels the seeded order from its start gets this far before the draw is full
            read = max(place for place, number in enumerate(pool.numbers(), 1) if self._marks[number])
            self.counts["passed_over"] = read - size


def piloted(slots: list[Slot], problems: int) -> list[Slot]:
    """The rows of a few problems, the one with the longest row among them."""
    if not slots:
        return []
    longest = max(slots, key=lambda slot: len(slot.row.problem) + len(slot.row.text))
    by_hash = sorted((slot.row.problem for slot in slots), key=digest)
    wanted = set(islice(dict.fromkeys([longest.row.problem, *by_hash]), problems))
    return [slot for slot in slots if slot.row.problem in wanted]

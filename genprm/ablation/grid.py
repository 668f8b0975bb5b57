"""An ablation's cells: each arm at each point of a grid over recipe keys."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from genprm.config.recipes import FullRecipe, dotted, merged, settle
from genprm.config.settings import Ablate, Recipe
from genprm.errors import GenprmError, suggest
from genprm.evaluation.figures import check_metric
from genprm.pipeline.checks import with_its_keys
from genprm.pipeline.run import run_of
from genprm.records import Json

AMOUNT_KEYS = ("seed", "data.label_fraction", "data.label_count")  # a curve runs along these
_LENGTH_KEYS = ("sft.epochs", "sft.trainer.max_steps")  # and along these, if each amount has its own value


@dataclass(frozen=True)
class Cell:
    arm: str
    point: Json
    candidates: list[tuple[Json, Recipe]]  # one for each setting that is tried in tuning
    along: tuple[str, ...] = AMOUNT_KEYS

    @property
    def name(self) -> str:
        return _named(self.arm, self.point)

    @property
    def amount(self) -> tuple[object, ...]:
        """Its place on the curve. Seeds share one."""
        return tuple(self.point.get(key) for key in AMOUNT_KEYS[1:])

    @property
    def line(self) -> str:
        """The curve that it belongs to."""
        return _named(self.arm, {key: value for key, value in self.point.items() if key not in self.along})

    def with_recipes(self, change: Callable[[Recipe], Recipe]) -> "Cell":
        return replace(self, candidates=[(tried, change(recipe)) for tried, recipe in self.candidates])


def _named(arm: str, point: Json) -> str:
    return " ".join(filter(None, [arm, *(f"{key}={value}" for key, value in point.items())])) or "recipe"


def _points(grid: Json) -> list[Json]:
    axes = {key: values if isinstance(values, list) else [values] for key, values in dotted(grid).items()}
    if empty := [key for key, values in axes.items() if not values]:
        raise GenprmError(f"The ablation has no value for '{empty[0]}'.")
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _points_and_trials(settings: Ablate) -> Iterator[tuple[Json, list[Json], bool]]:
    """A grid's own `tune`, which the flag tells of, replaces the plan's: more labels may try longer trainings."""
    if settings.tune and settings.grid and all("tune" in grid for grid in settings.grid):
        raise GenprmError("ablate.tune would have no effect: every grid has its own tune. Change those, in a plan.")
    for grid in settings.grid or [{}]:
        tune = settle(Ablate, {"tune": grid["tune"]}).tune if "tune" in grid else settings.tune
        trials = [tried for each in tune or [{}] for tried in _points(each)]
        for point in _points({key: values for key, values in grid.items() if key != "tune"}):
            if both := [key for tried in trials for key in tried if key in point]:
                raise GenprmError(f"'{both[0]}' is in a grid and in its tune. Either compare its values or tune them.")
            yield point, trials, "tune" in grid


def changed(recipe: Recipe, changes: Json) -> Recipe:
    values = recipe.model_dump(exclude_defaults=True, exclude={"ablate"})
    for name, value in changes.items():
        for key in reversed(name.split(".")):
            value = {key: value}
        values = merged(values, value)
    return settle(FullRecipe, values)


def cells_of(recipe: Recipe) -> list[Cell]:
    """Every cell's settings are checked here, before any of them runs."""
    settings, cells = recipe.ablate, dict[str, Cell]()
    for point, trials, has_tune in _points_and_trials(settings):
        arms = settings.arms or {"": {}}
        if (only := point.pop("arm", None)) is not None and str(only) not in settings.arms:
            raise GenprmError(
                f"ablate.grid names the arm '{only}', which is not in ablate.arms. {suggest(str(only), arms)}"
            )
        for arm, overrides in arms.items() if only is None else [(str(only), arms[str(only)])]:
            try:
                tries = [(tried, changed(recipe, dotted(overrides) | point | tried)) for tried in trials]
            except GenprmError as error:
                raise GenprmError(f"In the cell '{_named(arm, point)}': {error}") from None
            if has_tune or _named(arm, point) not in cells:
                cells[_named(arm, point)] = Cell(arm, point, tries)
    recipes = [each for cell in cells.values() for _, each in cell.candidates]
    return _on_curves([cell.with_recipes(lambda each: with_its_keys(each, recipes)) for cell in cells.values()])


def _on_curves(cells: list[Cell]) -> list[Cell]:
    """More labels may get more steps and stay on one curve. Two lengths at one amount are two curves."""
    joined = [replace(cell, along=AMOUNT_KEYS + _LENGTH_KEYS) for cell in cells]
    lengths = defaultdict[tuple[str, str], set[str]](set)
    for cell, whole in zip(cells, joined, strict=True):
        lengths[whole.line, str(whole.amount)].add(cell.line)
    split = {line for (line, _), found in lengths.items() if len(found) > 1}
    return [cell if whole.line in split else whole for cell, whole in zip(cells, joined, strict=True)]


def check_plan(settings: Ablate, cells: list[Cell]) -> None:
    names = {name for cell in cells for name in (cell.arm, cell.line) if name}
    if settings.reference and settings.reference not in names:
        raise GenprmError(f"ablate.reference names no arm. {suggest(settings.reference, names)}")
    for lever, arms in settings.levers.items():
        _check_lever(lever, arms, cells)
    if any(tried and not recipe.data.validation_problems for cell in cells for tried, recipe in cell.candidates):
        raise GenprmError("ablate.tune chooses on validation data: set data.validation_problems above 0.")
    for cell in cells:
        if (settings.equal_kept or len(cell.candidates) > 1) and run_of(cell.candidates[0][1], Path()).before:
            raise GenprmError(
                f"The cell '{cell.name}' chooses its labels, and would choose and pay again for each trial of "
                "ablate.tune or ablate.equal_kept. Leave those out for it."
            )
    check_metric("ablate.metric", settings.metric)
    check_metric("ablate.tune_metric", settings.tune_metric)


def _check_lever(lever: str, arms: list[str], cells: list[Cell]) -> None:
    known = {cell.arm for cell in cells}
    for arm in arms:
        if arm not in known:
            raise GenprmError(f"The lever '{lever}' names '{arm}', which is no arm of any grid. {suggest(arm, known)}")
    points, other = ([cell.point for cell in cells if cell.arm == arm] for arm in arms)
    if not any(point in other for point in points):
        raise GenprmError(f"The lever '{lever}' compares two arms that share no point of a grid.")

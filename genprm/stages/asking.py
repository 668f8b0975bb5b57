"""How a run's teacher is asked, where its recipe leaves that open."""

from pathlib import Path

from genprm.backends.spec import parse_spec
from genprm.config import Recipe, Teacher
from genprm.errors import GenprmError
from genprm.judges.resolve import trained_folder
from genprm.store.folders import RUN_VERSION, read_versioned

# The data stage writes this into its manifest. A manifest without it is from when teachers were only asked whole.
DEFAULTS = 2


def keeps_first_defaults(out: Path) -> bool:
    """Whether the run began under the first defaults. Its replies may be paid for, so it goes on under them."""
    top = out.parent if out.name == "pilot" else out
    manifests = [*top.glob("data/*/manifest.json"), *top.glob("pilot/data/*/manifest.json")]
    return any("defaults" not in read_versioned(path, RUN_VERSION) for path in manifests)


def asks_a_language_model(recipe: Recipe) -> bool:
    """About steps, and in our prompts: a trained judge has its own, and so do the methods that compare responses."""
    spec = parse_spec(recipe.teacher.model)
    return spec.scheme in ("", "hf", "vllm", "openai") and not recipe.responses.method and not trained_folder(spec)


def settled_teacher(recipe: Recipe, first_defaults: bool) -> Teacher:
    """Whatever the first release did is None here, so that it adds nothing to a fingerprint."""
    teacher = recipe.teacher
    if first_defaults and not (teacher.ask == "steps" or teacher.solve_first or teacher.follow_up):
        return teacher.model_copy(update={"ask": None, "solve_first": None, "follow_up": None, "min_read": 0.0})
    if not asks_a_language_model(recipe):
        if teacher.ask == "steps":
            raise GenprmError(
                f"teacher.ask=steps is for a language model that judges steps, not for '{teacher.model}' in this "
                "recipe. Leave it out, or name another teacher.model."
            )
        return teacher.model_copy(update={"ask": None, "min_read": 0.0})
    reason = _why_whole(teacher)
    if teacher.ask == "steps" and reason:
        raise GenprmError(f"teacher.ask=steps cannot be used {reason}. Set teacher.ask=whole, or leave that out.")
    by_steps = teacher.ask == "steps" or (teacher.ask is None and not reason and not first_defaults)
    solve_first = by_steps if teacher.solve_first is None else teacher.solve_first
    follow_up = (by_steps or not first_defaults) if teacher.follow_up is None else teacher.follow_up
    settled = {
        "ask": "steps" if by_steps else None,
        "solve_first": solve_first or None,
        "follow_up": follow_up or None,
        "explain": (teacher.explain or "all") if by_steps else None,
    }
    return teacher.model_copy(update=settled)


def _why_whole(teacher: Teacher) -> str:
    if teacher.tool != "none":
        return "with teacher.tool=python"
    if teacher.rechecks:
        return "with teacher.rechecks"
    if teacher.ask is None and (teacher.prompts.system or teacher.prompts.first or teacher.prompts.next):
        return "with prompts that were written for the whole solution"
    if teacher.ask is None and teacher.batch_api:
        return "with the Batch API, where each turn may take a day"
    return ""


def way_of(teacher: Teacher) -> str:
    return ("step by step" if teacher.ask == "steps" else "whole") + (", solving first" if teacher.solve_first else "")

"""How a run's teacher is asked, where its recipe leaves that open."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from genprm import registry
from genprm.backends.spec import checked_client, parse_spec
from genprm.config.settings import Recipe, Teacher
from genprm.errors import GenprmError
from genprm.formats import make_format
from genprm.formats.base import Format
from genprm.judges import asking
from genprm.judges.base import Judge
from genprm.judges.exchange import VOTING_TEMPERATURE
from genprm.judges.given import LabelJudge
from genprm.judges.resolve import guest_opener, open_judge, trained_folder
from genprm.records import Json, Solution
from genprm.sources.locate import source_stamp


@dataclass
class TeacherSetup:
    recipe: Recipe

    @cached_property
    def takes_turns(self) -> bool:
        """Whether it is a language model that can be asked in either of our ways."""
        spec = parse_spec(self.recipe.teacher.model)
        if spec.parts:
            raise GenprmError(f"A {spec.scheme} cannot teach: its cost cannot be forecast. Name one of its judges.")
        return spec.is_model and not (trained_folder(spec) or guest_opener(spec))  # those bring their own prompts

    @cached_property
    def settings(self) -> Teacher:
        return settled_teacher(self.recipe.teacher, self.takes_turns)

    @property
    def format(self) -> Format:
        name = asking.FORMAT_FOR[self.settings.ask or "whole"]
        return make_format(name, self.recipe.prompts_for(name, self.settings.prompts), self.settings.tool)

    @cached_property
    def stamp(self) -> Json:
        """Its part in a fingerprint."""
        spec, prompts = parse_spec(self.settings.model), self.format.prompts.model_dump()
        replayed = source_stamp(spec.name) if spec.scheme == "replay" else None
        essence = self.settings.essence()
        if self.settings.ask == "whole":  # which the prompts tell
            del essence["ask"]
        return essence | spec.stamp() | {"prompts": prompts, "replayed": replayed}

    def open(self, teaching: bool) -> Judge:
        """To teach, or else to be measured."""
        settings = for_use(self.settings, teaching)
        judge: Judge
        if settings.model == "labels":
            judge = LabelJudge()
        elif settings.model == "outcomes":
            judge = registry.guest("teacher", "outcomes")()
        elif settings.ask == "labels":
            client = checked_client(settings.model, settings)
            judge = registry.guest("teacher", "explaining")(client, self.format, settings)
        else:
            name = self.format.name if self.takes_turns else None  # a trained judge that teaches keeps its format
            judge = open_judge(settings.model, settings, name, self.format.prompts, settings.tool)
        judge.teaches = teaching
        return judge

    def count_stored(self, solutions: Iterable[Solution]) -> None:
        """For a command whose teachers share one `max_cost`, before the first of them is asked."""
        if self.settings.max_cost:
            with self.open(teaching=True) as teacher:
                teacher.count_stored(solutions, self.settings.all_steps, self.settings.samples)


def settled_teacher(teacher: Teacher, takes_turns: bool) -> Teacher:
    """What is off is None here, so that it adds nothing to a fingerprint. So is `ask`, for one that is not asked."""
    in_turns = teacher.ask in ("steps", "labels")
    if not takes_turns:
        if in_turns:
            raise GenprmError(
                f"teacher.ask={teacher.ask} is for a language model that judges steps, not for '{teacher.model}' in "
                "this recipe. Leave it out, or name another teacher.model."
            )
        return teacher.model_copy(update={"ask": None, "follow_up": teacher.follow_up or None, "min_read": 0.0})
    model, obstacle = parse_spec(teacher.model), asking.needs_whole(teacher, teacher.tool)
    if in_turns and obstacle:
        raise GenprmError(
            f"teacher.ask={teacher.ask} cannot go with teacher.{obstacle}. Set teacher.ask=whole, or leave that out."
        )
    ask = teacher.ask or asking.usual_way(model, teacher, teacher.prompts, teacher.tool)
    if teacher.threshold and ask == "whole":
        raise GenprmError("teacher.threshold needs teacher.ask=steps, where a reason is asked for after its verdict.")
    settled: Json = {name: value or None for name, value in asking.usual_settings(model, teacher, ask).items()}
    settled["ask"] = ask
    # Only a `dialogue` or `direct` student can do without the reasons for right steps.
    settled["explain"] = None if ask == "whole" else teacher.explain or "all"
    if model.scheme == "files":  # a trial of the first few would be one more round
        settled["min_read"] = 0.0
    return teacher.model_copy(update=settled)


def for_use(teacher: Teacher, teaching: bool) -> Teacher:
    """A whole reply states its verdicts, so in teaching it needs no log-probabilities. Evaluation needs few reasons."""
    if not teaching:
        explain = "none" if teacher.explain == "none" else "errors"
        ask = "steps" if teacher.ask == "labels" else teacher.ask  # it sees no label
        return teacher.model_copy(update={"explain": explain, "ask": ask})
    changes: dict[str, object] = {"logprobs": teacher.logprobs and teacher.ask == "steps"}
    # Step by step, the first sample stays greedy, so raising `samples` buys only the further ones.
    samples_all = teacher.samples > 1 and teacher.ask not in ("steps", "labels")
    if samples_all and teacher.temperature is None and not teacher.model.startswith(("openai:", "files:")):
        changes["temperature"] = VOTING_TEMPERATURE
    return teacher.model_copy(update=changes)


def way_of(teacher: Teacher) -> str:
    return ("whole" if teacher.ask == "whole" else "step by step") + (", solving first" if teacher.solve_first else "")

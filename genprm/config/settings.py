"""The settings of the main job, in typed sections. A guest keeps its own beside its code."""

import json
import re
from collections import ChainMap
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WrapValidator,
    model_validator,
)

from genprm import registry
from genprm.records import STEPS, Json

RECIPE_VERSION = 1
ROLES = ("untrained", "untrained_direct", "teacher")  # the baselines that a run has of its own

Count = Annotated[int, Field(ge=1, strict=True)]
Size = Annotated[int, Field(ge=0, strict=True)]
Positive = Annotated[float, Field(gt=0, strict=True)]
NotNegative = Annotated[float, Field(ge=0, strict=True)]
Share = Annotated[float, Field(gt=0, le=1, strict=True)]
Weight = Annotated[float, Field(ge=0, le=1, strict=True)]
Listed = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Names = Annotated[list[str], Listed]
_Clearable = BeforeValidator(lambda value: None if value == "" else value)  # for a plan, since TOML has no null
ToolName = Literal["none", "calculator", "python"]


def _from_file(value: object) -> object:
    """`{ file = "PATH" }` stands for the file's text. A run then depends on that text, and not on the path."""
    if not isinstance(value, dict):
        return value
    if list(value) != ["file"] or not isinstance(value["file"], str):
        raise ValueError('a template is a text, or { file = "PATH" }')
    try:
        return Path(value["file"]).expanduser().read_text(encoding="utf-8-sig")
    except OSError as error:
        reason = f"cannot read the template {value['file']} ({error.strerror})"
        raise ValueError(f"{reason}. Give its path from the current folder") from None
    except UnicodeDecodeError:
        raise ValueError(f"the template {value['file']} is not UTF-8 text. Save it as UTF-8") from None


Template = Annotated[str, BeforeValidator(_from_file)]


def _one_of(names: list[str]) -> AfterValidator:
    def check(name: str) -> str:
        if name not in names:
            raise ValueError(f"it must be one of {', '.join(names)}")
        return name

    return AfterValidator(check)


def _role_or_spec(name: str) -> str:
    if name not in (*ROLES, "calculator") and not re.search("[:/]", name):
        raise ValueError(f"it must be one of {', '.join(ROLES)}, or a judge's SPEC (a folder here as ./NAME)")
    return name


def _plateau_or_flag(value: object, validate: Callable[[object], object]) -> object:
    try:
        return validate(value)
    except ValidationError:  # which would name each side of the union
        raise ValueError("it must be true, false or plateau") from None


def _codec(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError("it must be the name of an encoding, such as utf-8, cp1252 or cp1251") from None
    return name


def unwritten(default: Any) -> Any:
    """A field that is stored only when it is set, so the fingerprints and files that lack it stay as they are."""
    return Field(default, exclude_if=lambda value: value == default)


@cache
def _baselines() -> Json:
    return dict(json.loads(Path(__file__).with_name("baselines.json").read_text(encoding="utf-8")))


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)
    operational: ClassVar[frozenset[str]] = frozenset()  # settings that change no result

    def essence(self) -> Json:
        """The settings that decide the result, but for those at their baseline. So a new one renames no stored folder.

        The baseline is a setting's first default, and never changes. If today's default were left out instead, a stage
        made with an earlier default would pass for one made with today's.
        """
        baseline = ChainMap(*(_baselines().get(kind.__name__, {}) for kind in type(self).__mro__))
        essence = {}
        for name, written in self.model_dump(mode="json", exclude=set(self.operational)).items():
            value = getattr(self, name)
            if isinstance(value, Section):
                written = value.essence()
            elif isinstance(value, list) and value and isinstance(value[0], Section):
                written = [item.essence() for item in value]
            if name not in baseline or written != baseline[name]:
                essence[name] = written
        return essence


class Engine(Section):
    """How to run or reach a model."""

    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "auto"
    dtype: Literal["auto", "float32", "bfloat16", "float16", "int8", "fastest"] = "auto"
    template_args: Json = {}
    replies: Names = []
    concurrency: Count | None = None
    engine_args: Json = {}
    workers: Size = 0
    ray_address: str | None = None
    api_key_env: Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")] = "OPENAI_API_KEY"
    extra_body: Json = {}
    timeout: Positive = 600
    retries: Size = 6
    requests_per_minute: Positive | None = None
    batch_api: bool = False
    price_input: NotNegative | None = None
    price_output: NotNegative | None = None
    max_cost: Positive | None = None

    operational = frozenset(
        {"device", "concurrency", "workers", "ray_address", "api_key_env", "timeout", "retries"}
        | {"requests_per_minute", "batch_api", "price_input", "price_output", "max_cost", "replies"}
    )

    def sharing_a_gpu(self) -> Self:
        """Left to itself, vLLM takes nearly all of a GPU's memory."""
        return self.model_copy(update={"engine_args": {"gpu_memory_utilization": 0.4} | self.engine_args})

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        prices = self.price_input, self.price_output
        if None in prices and (self.max_cost or any(prices)):
            raise ValueError("a cost needs both price_input and price_output (dollars a million tokens)")
        for name in (*self.engine_args, *self.extra_body):
            if re.search(r"(^|_)(token|key|secret|password)$", name, re.IGNORECASE) and not name.endswith("cache_key"):
                raise ValueError(f"'{name}' would be stored with the run; keep secrets in the environment")
        return self


class Generation(Engine):
    """How to sample from it."""

    max_tokens: Count | None = None
    temperature: NotNegative | None = None
    top_p: Share | None = None
    top_k: Count | None = None
    seed: int | None = None


class Judging(Generation):
    """How a judge is asked."""

    votes: Count = 1
    logprobs: bool = True
    threshold: Share | None = None
    rechecks: Size = 0
    solve_first: bool | None = None
    follow_up: bool | None = None
    explain: Literal["none", "errors", "all"] | None = None
    score: Literal["lowest", "closing"] | None = None
    same_turn: bool = False

    @model_validator(mode="after")
    def _has_scores(self) -> Self:
        if self.threshold and not self.logprobs:
            raise ValueError("a threshold needs scores between 0 and 1: leave logprobs on")
        return self


class Prompts(Section):
    """Jinja templates that replace a format's own."""

    system: Template | None = None
    first: Template | None = None
    next: Template | None = None
    solve: Template | None = unwritten(None)
    why: Template | None = unwritten(None)


class Reading(Section):
    """How to understand a file of problems or solutions."""

    columns: dict[str, str] = {}
    grader: Annotated[str, Field(pattern=r"^(math|exact|choice|[\w.]+:\w+)$")] = "math"
    splitter: Literal["auto", "paragraph", "line", "sentence"] = "auto"
    skip_bad_rows: bool = False
    encoding: Annotated[str, AfterValidator(_codec)] | None = None
    context: Names = []  # columns that the judge is shown beside the problem
    max_steps: Count | None = None
    pairs: bool = False  # read a preference row as one comparison, not as two solutions

    @property
    def task(self) -> str:
        return "comparison" if self.pairs else STEPS


class Data(Reading):
    source: Names = ["bundled:train"]
    test_source: Names = []
    validation_source: Names = []
    label_fraction: Share = 1.0
    label_count: Count | None = None
    test_problems: Size = 64
    validation_problems: Size = 0
    test_samples: Count = 4
    resample: bool = False
    balance: bool = False
    mixed_only: bool = False
    seed: int | None = None  # for the label subset, in place of the recipe's


class Example(Section):
    problem: str
    solution: str
    columns: dict[str, str] = {}  # its values for the extra columns that the prompt uses


class Policy(Generation):
    model: str = "HuggingFaceTB/SmolLM2-360M-Instruct"
    samples: Count = 4
    system: Template | None = None
    prompt: Template = "{{ problem }}\n\nSolve this step by step, and put the final answer in \\boxed{}."
    examples: list[Example] = []
    separator: Annotated[str, Field(min_length=1)] = "\n\n"


class Teacher(Judging):
    model: str = "calculator"
    ask: Literal["whole", "steps"] | None = None
    samples: Count = 1
    tool: Literal["none", "python"] = "none"
    all_steps: bool = False
    prompts: Prompts = Field(default_factory=Prompts)
    min_read: Weight = 0.5

    operational = Engine.operational | {"min_read"}


class Filter(Section):
    agreement: Literal["outcome", "steps", "consensus", "majority", "none"] = "outcome"
    drop_reference: bool = True
    max_words: Count | None = None
    per_solution: Count = 1
    balance: Annotated[float, Field(ge=1, strict=True)] | None = None
    max_kept: Count | None = None
    min_kept: Count = 8
    allow_one_verdict: bool = False

    operational = frozenset({"min_kept", "allow_one_verdict"})


class Sft(Section):
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    objective: Annotated[str, _one_of(["generative", *registry.guest_names("objective")])] = "generative"
    pairs: Count | None = None
    format: Annotated[str, _one_of(list(registry.FORMATS))] = "compact"
    tool: Literal["auto", "none", "calculator", "python"] = "auto"
    prompts: Prompts = Field(default_factory=Prompts)
    rank: Count = 16
    alpha: Count = 32
    target_modules: Names = ["all-linear"]
    learning_rate: Positive = 2e-4
    epochs: Positive = 1
    batch_size: Count = 8
    micro_batch_size: Count = 4
    max_length: Count = 4096
    dtype: Literal["auto", "float32", "bfloat16", "int8", "fastest"] = "auto"
    top_layers: Count | None = None
    verdict_weight: Positive = 1.0
    solve_first: bool = False
    template_args: Json = {}
    qlora: bool = False
    fsdp: bool = False
    processes: Count | None = None
    trainer: Json = {}

    operational = frozenset({"processes", "micro_batch_size", "fsdp"})

    @model_validator(mode="after")
    def _saves_memory_in_one_way(self) -> Self:
        if self.qlora and self.dtype == "int8":
            raise ValueError("qlora and dtype=int8 both round the frozen weights: choose one")
        if self.fsdp and (self.qlora or self.dtype == "int8"):
            raise ValueError("fsdp spreads unrounded weights: leave out qlora and dtype=int8, or leave out fsdp")
        if self.fsdp and self.objective != "generative":
            raise ValueError("fsdp needs objective=generative")
        return self

    @property
    def judging_dtype(self) -> Literal["auto", "fastest"]:
        return "fastest" if self.dtype in ("int8", "fastest") else "auto"


class Eval(Judging):
    backend: Literal["auto", "hf", "vllm"] = "auto"
    benchmarks: Names = []
    max_rows: Count | None = None
    baselines: Annotated[list[Annotated[str, AfterValidator(_role_or_spec)]], Listed] = list(ROLES)
    aggregate: Literal["min", "last", "mean", "product"] = "min"
    target_fpr: Share | None = None
    tune_threshold: Annotated[Literal["plateau"] | bool, WrapValidator(_plateau_or_flag)] = False
    threshold: Annotated[Share | None, _Clearable] = None
    sets: Names = []
    scale_votes: list[Count] = []
    scale_rechecks: list[Count] = []

    @property
    def rivals(self) -> list[str]:
        """The baselines that are judges from elsewhere."""
        return [name for name in self.baselines if name not in ROLES]

    @property
    def for_rivals(self) -> Self:
        """Without what is meant for the student alone."""
        own: Json = {"votes": 1, "rechecks": 0, "threshold": None, "solve_first": None, "template_args": {}}
        return self.model_copy(update=own | {"score": None, "same_turn": False})


class Solve(Section):
    source: Names = []
    problems: Count | None = None
    methods: Annotated[list[Literal["best_of_n", "beam", "chunk_reset", "revise"]], Listed] = [
        "best_of_n",
        "beam",
        "chunk_reset",
        "revise",
    ]
    pick: Literal["weighted_vote", "score"] = "weighted_vote"
    samples: Count = 8
    beams: Count = 2
    width: Count = 4
    attempts: Count = 5
    revisions: Count = 3
    max_steps: Count = 20
    revise_prompt: Template = "{{ feedback }}\nSolve the problem again from the start.\n{{ problem }}"


class Chunks(Generation):
    model: str | None = None
    tries: Count = 4
    prompt: Template = (
        "Copy this solution exactly, and put each run of text that serves one purpose inside <chunk></chunk>. "
        "Change, add and leave out nothing.\n\n{{ solution_text }}"
    )


class Labels(Section):
    rule: Literal["none", "abs_q", "relative_progress", "rel_ratio", "rel_effective"] = "none"
    rollouts: Count = 8
    search: Literal["full", "binary", "both"] = "full"
    ratio: Positive = 0.8
    alpha: NotNegative = 0.4
    best_of: Count = 4

    @model_validator(mode="after")
    def _can_be_searched(self) -> Self:
        if self.search != "full" and self.rule != "abs_q":
            raise ValueError("a binary search needs rule = 'abs_q'; the other rules compare each step with the last")
        return self


class Active(Section):
    """Spend part of the labels where a first judge is least sure."""

    candidates: Count | None = None
    first: Annotated[float, Field(gt=0, lt=1, strict=True)] = 0.5
    votes: Count = 1


Grids = Annotated[list[Json], BeforeValidator(lambda value: [value] if isinstance(value, dict) else value)]


class Ablate(Section):
    grid: Grids = []
    arms: dict[str, Json] = {}
    tune: Grids = []
    tune_metric: str | None = None
    metric: str | None = None
    reference: str | None = None
    levers: dict[str, Annotated[list[str], Field(min_length=2, max_length=2)]] = {}  # the arms with and without each
    margin: Weight = 0.05
    equal_kept: bool = False
    jobs: Count = 1


class Recipe(Section):
    """`recipes.FullRecipe` adds the guests' sections."""

    version: Literal[1] = 1
    seed: int = 0
    data: Data = Field(default_factory=Data)
    policy: Policy = Field(default_factory=Policy)
    teacher: Teacher = Field(default_factory=Teacher)
    filter: Filter = Field(default_factory=Filter)
    sft: Sft = Field(default_factory=Sft)
    eval: Eval = Field(default_factory=Eval)
    solve: Solve = Field(default_factory=Solve)
    chunks: Chunks = Field(default_factory=Chunks)
    labels: Labels = Field(default_factory=Labels)
    active: Active = Field(default_factory=Active)
    ablate: Ablate = Field(default_factory=Ablate)

    @property
    def guests(self) -> list["GuestSection"]:
        return [section for _, section in self if isinstance(section, GuestSection)]

    @model_validator(mode="after")
    def _sections_fit(self) -> Self:
        for guest in self.guests:
            guest.check(self)
        sft, evaluation = self.sft, self.eval
        if sft.solve_first and (sft.format != "dialogue" or sft.objective not in ("generative", "dpo")):
            raise ValueError("sft.solve_first needs sft.format=dialogue, and the objective generative or dpo")
        if (evaluation.rechecks or evaluation.scale_rechecks) and sft.format != "thinkprm":
            raise ValueError("rechecks need sft.format=thinkprm")
        if evaluation.score == "closing" and (sft.format != "thinkprm" or evaluation.aggregate != "min"):
            raise ValueError("eval.score=closing needs sft.format=thinkprm, and no eval.aggregate")
        if self.teacher.same_turn and self.teacher.tool != "python":
            raise ValueError("teacher.same_turn needs teacher.tool=python")
        if sum(map(bool, (evaluation.threshold, evaluation.tune_threshold, evaluation.target_fpr))) > 1:
            raise ValueError("choose eval.tune_threshold or eval.target_fpr, or set eval.threshold")
        for name in ("tune_threshold", "target_fpr"):
            if getattr(evaluation, name) and not self.data.validation_problems:
                raise ValueError(f"eval.{name} is fitted on validation data: set data.validation_problems above 0")
        if evaluation.target_fpr and not evaluation.logprobs:
            raise ValueError("eval.target_fpr needs scores between 0 and 1: leave eval.logprobs on")
        return self

    @model_validator(mode="after")
    def _labels_fit(self) -> Self:
        data = self.data
        if self.filter.agreement == "majority" and (self.teacher.samples < 2 or data.task != STEPS):
            raise ValueError("filter.agreement=majority compares critiques of steps: set teacher.samples to 2 or more")
        if self.teacher.model == "outcomes" and self.sft.objective != "discriminative":
            raise ValueError("teacher.model=outcomes names no first error, so it needs sft.objective=discriminative")
        if self.active.candidates:
            if data.balance or data.mixed_only or data.task != STEPS:
                raise ValueError("active.candidates chooses with no labels: leave out data.balance, mixed_only, pairs")
            if not data.label_count and data.label_fraction == 1:
                raise ValueError("active.candidates needs a budget: set data.label_count or data.label_fraction")
        return self


class GuestSection(Section):
    """A guest's own section of a recipe."""

    @classmethod
    def of(cls, recipe: Recipe) -> Self:
        return next(section for section in recipe.guests if isinstance(section, cls))

    def check(self, recipe: Recipe) -> None:
        """Raise ValueError if it does not go with the rest of the recipe."""

    def stamp(self, stage: str, recipe: Recipe) -> Json:
        """What it adds to a stage's fingerprint. Empty values are left out."""
        return {}

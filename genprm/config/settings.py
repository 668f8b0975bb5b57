"""The sections of a recipe, and the rules between them. A guest keeps its section beside its code."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, WrapValidator, model_validator

from genprm import registry
from genprm.config.model_settings import Engine, Generation, Judging
from genprm.config.section import (
    Count,
    Listed,
    Names,
    Positive,
    Section,
    Share,
    Size,
    Template,
    Weight,
    setting,
    unwritten,
)
from genprm.records import Json

RECIPE_VERSION = 1
ROLES = ("untrained", "untrained_direct", "teacher")  # the baselines that every run can have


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


def _named(spec: str) -> str:
    if not spec:
        raise ValueError("this recipe needs a strong teacher. Name one, as in teacher.model=openai:MODEL")
    return spec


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


ToolName = Literal["none", "calculator", "python"]
GraderName = Annotated[str, Field(pattern=r"^(math|exact|choice|[\w.]+:\w+)$")]
Agreement = Literal["outcome", "steps", "consensus", "majority", "none"]
Baselines = Annotated[list[Annotated[str, AfterValidator(_role_or_spec)]], Listed]
Tuning = Annotated[Literal["plateau"] | bool, WrapValidator(_plateau_or_flag)]
Objective = Annotated[str, _one_of(["generative", *registry.guest_names("objective")])]
FormatName = Annotated[str, _one_of(list(registry.FORMATS))]
Searches = Annotated[list[Literal["best_of_n", "beam", "chunk_reset", "revise"]], Listed]
Grids = Annotated[list[Json], BeforeValidator(lambda value: [value] if isinstance(value, dict) else value)]
_Clearable = BeforeValidator(lambda value: None if value == "" else value)  # for a plan, since TOML has no null
TwoArms = Annotated[list[str], Field(min_length=2, max_length=2)]


class Prompts(Section):
    """For `[teacher.prompts]` and `[sft.prompts]`: Jinja templates that replace a format's."""

    system: Template | None = setting(None, "the system turn")
    first: Template | None = setting(None, "the first question")
    next: Template | None = setting(None, "the question on each later step")
    solve: Template | None = unwritten(None, "asks for the judge's solution")
    why: Template | None = unwritten(None, "asks for a verdict's reason")


class Reading(Section):
    """How to understand a file of problems or solutions."""

    columns: dict[str, str] = setting({}, 'your names for ours: `{ problem = "task" }`')
    grader: GraderName = setting("math", "or `exact`, `choice`, `module:function`")
    splitter: Literal["auto", "paragraph", "line", "sentence"] = setting("auto", "cuts a solution into steps")
    outcomes: dict[str, bool | Literal["unknown"]] = setting({}, 'yours: `{ solved = true, open = "unknown" }`')
    runs: bool = setting(False, "read a chat as an agent's run even with no tool call or outcome")
    skip_bad_rows: bool = setting(False, "count bad rows and go on")
    encoding: Annotated[str, AfterValidator(_codec)] | None = setting(None, "the files', such as `cp1251`")
    context: Names = setting([], "columns that are shown beside the problem")
    max_steps: Count | None = setting(None, "join neighbouring steps down to this many")
    texts: Names = setting([], "files, URLs or hub names that hold what a row's `text_key` stands for")
    pairs: bool = setting(False, "read a preference row as one comparison")

    operational = frozenset({"texts"})  # a hash finds the same text in any of them


class Data(Reading):
    source: Names = setting(["bundled:train"], "files or hub names; the policy samples missing solutions")
    test_source: Names = setting([], "in place of problems held out of `source`")
    validation_source: Names = setting([], "likewise")
    label_fraction: Share = setting(1.0, "the share that goes on, of `label_count` if that is set")
    label_count: Count | None = setting(None, "solutions that go on, drawn before the teacher is paid")
    test_problems: Size = setting(64, "held out")
    validation_problems: Size = setting(0, "held out to fit thresholds and to tune")
    test_samples: Count = setting(4, "solutions a held-out problem")
    resample: bool = setting(False, "sample even where rows have solutions")
    balance: bool = setting(False, "draw as many wrong solutions as right ones, for validation too")
    mixed_only: bool = setting(False, "keep only problems that have a right and a wrong solution")
    seed: int | None = setting(None, "for the label subset alone")


class Example(Section):
    problem: str
    solution: str
    columns: dict[str, str] = {}  # its values for the extra columns that the prompt uses


class Policy(Generation):
    model: str = setting("HuggingFaceTB/SmolLM2-360M-Instruct", "a SPEC")
    samples: Count = setting(4, "solutions a training problem")
    system: Template | None = setting(None, "a template")
    prompt: Template = setting(
        "{{ problem }}\n\nSolve this step by step, and put the final answer in \\boxed{}.", "a template"
    )
    examples: list[Example] = setting([], "each has `problem`, `solution`, and any `columns` that the prompt uses")
    separator: str = setting("\n\n", "between steps, for search and rollouts", min_length=1)


class Teacher(Judging):
    model: Annotated[str, AfterValidator(_named)] = setting("calculator", "a SPEC")
    ask: Literal["whole", "steps", "labels"] | None = setting(None, "one reply, a turn a step, or why each label holds")
    samples: Count = setting(1, "critiques a solution")
    tool: Literal["none", "python"] = setting("none", "run the teacher's code in the sandbox")
    all_steps: bool = setting(False, "go on after the first error")
    prompts: Prompts = Field(default_factory=Prompts)
    min_read: Weight = setting(0.5, "stop if a smaller share of the first 12 solutions' critiques can be read")

    operational = Engine.operational | {"min_read"}


class Filter(Section):
    agreement: Agreement = setting("outcome", "what a critique must agree with")
    drop_reference: bool = setting(True, "drop a critique that cites an answer which the student will not see")
    max_words: Count | None = setting(None, "of a critique")
    per_solution: Count = setting(1, "critiques kept at most")
    balance: float | None = setting(None, "cut the commoner verdict to this multiple of the rarer", ge=1, strict=True)
    max_kept: Count | None = setting(None, "keep a seeded draw of this many")
    min_kept: Count = setting(8, "with fewer, `sft` stops")
    allow_one_verdict: bool = setting(False, "train even if all kept critiques have one verdict")

    operational = frozenset({"min_kept", "allow_one_verdict"})


class Sft(Section):
    model: str = setting("HuggingFaceTB/SmolLM2-135M-Instruct", "the student: a hub name or a folder")
    objective: Objective = setting("generative", "or `dpo`, `discriminative`, `prism`, `grpo`")
    pairs: Count | None = setting(None, "pairs of a right and a wrong step that a head trains on")
    format: FormatName = setting("compact", "or `dialogue`, `direct`, `genprm`, `thinkprm`")
    tool: Literal["auto", "none", "calculator", "python"] = setting("auto", "the teacher's, if the format can use it")
    prompts: Prompts = Field(default_factory=Prompts)
    rank: Count = setting(16, "LoRA's")
    alpha: Count = setting(32, "LoRA's")
    target_modules: Names = setting(["all-linear"], "LoRA's")
    learning_rate: Positive = setting(2e-4, "5% warm-up, then linear decay")
    epochs: Positive = setting(1, "passes over the rows")
    batch_size: Count = setting(8, "rows a step, over all GPUs")
    micro_batch_size: Count | None = setting(None, "rows a pass, at most; unset, 4, or on a GPU as many as fit")
    max_length: Count = setting(4096, "tokens; longer rows are dropped and counted")
    dtype: Literal["auto", "float32", "bfloat16", "int8", "fastest"] = setting("auto", "of the frozen weights")
    top_layers: Count | None = setting(None, "adapt only this many layers")
    verdict_weight: Positive = setting(1.0, "multiplies the loss on a verdict that ends a turn")
    solve_first: bool = setting(False, "the student solves each problem before it judges")
    template_args: Json = setting({}, "for the student's chat template; the judge keeps them")
    qlora: bool = setting(False, "hold the frozen weights in 4 bits")
    fsdp: bool = setting(False, "spread the weights over the GPUs")
    processes: Count | None = setting(None, "by default one a GPU; the largest count that divides `batch_size` is used")
    trainer: Json = setting({}, "further transformers `TrainingArguments`")

    operational = frozenset({"processes", "micro_batch_size", "fsdp"})

    @property
    def rows_a_pass(self) -> int:
        """Where a pass is not sized by tokens."""
        return self.micro_batch_size or 4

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
    backend: Literal["auto", "hf", "vllm"] = setting("auto", "for the student")
    benchmarks: Names = setting([], "labelled sources, scored beside the held-out set")
    max_rows: Count | None = setting(None, "of each benchmark: whole problems, or PRM800K's single steps")
    baselines: Baselines = setting(list(ROLES), "also any judge's SPEC")
    ask_untrained: Literal["best", "alike"] = setting("best", "`alike`: in the student's format, at its threshold")
    aggregate: Literal["min", "last", "mean", "product"] = setting("min", "step scores to a solution's")
    target_fpr: Share | None = setting(None, "fit the threshold to pass at most this share of wrong steps")
    tune_threshold: Tuning = setting(False, "fit the threshold on the validation split; also `true`")
    threshold: Annotated[Share | None, _Clearable] = None
    sets: Names = setting([], "which to score; unset, `test` and the benchmarks")
    scale_votes: list[Count] = setting([], "also score the judge with each number of votes")
    scale_rechecks: list[Count] = setting([], "likewise, with rechecks")

    first_defaults = {"ask_untrained": "alike"}

    @property
    def fits_threshold(self) -> bool:
        return bool(self.target_fpr or self.tune_threshold)

    @property
    def rivals(self) -> list[str]:
        """The baselines that are judges from elsewhere."""
        return [name for name in self.baselines if name not in ROLES]

    @property
    def for_rivals(self) -> Self:
        """Without what is meant for the student alone."""
        return self.plain.model_copy(update={"threshold": None, "template_args": {}})


class Solve(Section):
    source: Names = setting([], "problems; unset, the held-out ones")
    problems: Count | None = setting(None, "at most")
    methods: Searches = setting(["best_of_n", "beam", "chunk_reset", "revise"], "beside greedy decoding")
    pick: Literal["weighted_vote", "score"] = setting("weighted_vote", "the largest sum of scores, or the top score")
    samples: Count = setting(8, "for `best_of_n`")
    beams: Count = setting(2, "prefixes that `beam` keeps")
    width: Count = setting(4, "next steps a beam")
    attempts: Count = setting(5, "at a step, in `chunk_reset`")
    revisions: Count = setting(3, "for `revise`")
    max_steps: Count = setting(20, "for `beam` and `chunk_reset`")
    revise_prompt: Template = setting(
        "{{ feedback }}\nSolve the problem again from the start.\n{{ problem }}", "a template"
    )


class Ablate(Section):
    grid: Grids = setting([], "recipe keys, each with a list of values; or a list of such grids")
    arms: dict[str, Json] = setting({}, "named sets of overrides, each run at every point")
    tune: Grids = setting([], "grids that each cell tries on the validation split")
    tune_metric: str | None = setting(None, "the figure that picks the best try")
    metric: str | None = setting(None, "the figure of the table; unset, the set's headline")
    reference: str | None = setting(None, "an arm; every point is compared with its cell of most labels")
    levers: dict[str, TwoArms] = setting({}, "for each name, the arm with it and the arm without")
    margin: Weight = setting(0.05, "how far behind the reference a judge may be and still match it")
    equal_kept: bool = setting(False, "cut every cell to the fewest critiques that any keeps")
    jobs: Count = setting(1, "trainings and evaluations at once")


class Recipe(Section):
    """`recipes.FullRecipe` adds the guests' sections."""

    version: Literal[1] = setting(1, "of the recipe's format")
    seed: int = setting(0, "for the label subset, balancing and training")
    prompts: dict[str, Prompts] = unwritten({}, "by a format's name, its default prompts in this run")
    data: Data = Field(default_factory=Data)
    policy: Policy = Field(default_factory=Policy)
    teacher: Teacher = Field(default_factory=Teacher)
    filter: Filter = Field(default_factory=Filter)
    sft: Sft = Field(default_factory=Sft)
    eval: Eval = Field(default_factory=Eval)
    solve: Solve = Field(default_factory=Solve)
    ablate: Ablate = Field(default_factory=Ablate)

    def prompts_for(self, format_name: str, given: Prompts) -> Prompts:
        return self.prompts.get(format_name, Prompts()).model_copy(update=given.model_dump(exclude_none=True))

    @property
    def guests(self) -> list["GuestSection"]:
        return [section for _, section in self if isinstance(section, GuestSection)]

    def guests_in_use(self, kind: str) -> list[Any]:
        """Their entries of one kind in the registry, which are named as their sections are."""
        return [registry.guest(kind, name) for name in registry.guest_names(kind) if getattr(self, name).in_use]

    @property
    def sources(self) -> list[str]:
        return [*self.data.source, *self.data.test_source, *self.data.validation_source, *self.eval.benchmarks]

    @model_validator(mode="after")
    def _sections_fit(self) -> Self:
        for guest in self.guests:
            guest.check(self)
        sft, evaluation = self.sft, self.eval
        if sft.solve_first and (sft.format == "thinkprm" or sft.objective not in ("generative", "dpo")):
            raise ValueError("sft.solve_first needs a format with a turn a step, and the objective generative or dpo")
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
        if self.filter.agreement == "majority" and (self.teacher.samples < 2 or data.pairs):
            raise ValueError("filter.agreement=majority compares critiques of steps: set teacher.samples to 2 or more")
        if self.teacher.model == "outcomes" and self.sft.objective != "discriminative":
            raise ValueError("teacher.model=outcomes names no first error, so it needs sft.objective=discriminative")
        return self


class GuestSection(Section):
    """A guest's section of a recipe."""

    @classmethod
    def of(cls, recipe: Recipe) -> Self:
        return next(section for section in recipe.guests if isinstance(section, cls))

    def check(self, recipe: Recipe) -> None:
        """Raise ValueError if it does not go with the rest of the recipe."""

    def stamp(self, stage: str, recipe: Recipe) -> Json:
        """What it adds to a stage's fingerprint. Empty values are left out."""
        return {}

"""Recipes: a typed section a stage, read from TOML and `section.key=value` overrides."""

import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from genprm.errors import GenprmError, suggest
from genprm.records import Json

RECIPE_VERSION = 1

Count = Annotated[int, Field(ge=1, strict=True)]
Size = Annotated[int, Field(ge=0, strict=True)]
Positive = Annotated[float, Field(gt=0, strict=True)]
NotNegative = Annotated[float, Field(ge=0, strict=True)]
Share = Annotated[float, Field(gt=0, le=1, strict=True)]
Listed = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Names = Annotated[list[str], Listed]
FormatName = Literal["compact", "genprm", "thinkprm", "direct"]
ToolName = Literal["none", "calculator", "python"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)
    operational: ClassVar[frozenset[str]] = frozenset()  # settings that change no result

    def essence(self) -> Json:
        """The settings that decide the result. Defaults are left out, so a new setting renames no stored folder."""
        return self.model_dump(mode="json", exclude=set(self.operational), exclude_defaults=True)


class Engine(Section):
    """How to run or reach a model."""

    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "auto"
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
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
        | {"requests_per_minute", "batch_api", "price_input", "price_output", "max_cost"}
    )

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


class Prompts(Section):
    """Jinja templates that replace a format's own."""

    system: str | None = None
    first: str | None = None
    next: str | None = None


class Reading(Section):
    """How to understand a file of problems or solutions."""

    columns: dict[str, str] = {}
    grader: Annotated[str, Field(pattern=r"^(math|exact|choice|[\w.]+:\w+)$")] = "math"
    splitter: Literal["auto", "paragraph", "line", "sentence"] = "auto"
    skip_bad_rows: bool = False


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


class Example(Section):
    problem: str
    solution: str
    columns: dict[str, str] = {}  # its values for the extra columns that the prompt uses


class Policy(Generation):
    model: str = "HuggingFaceTB/SmolLM2-360M-Instruct"
    samples: Count = 4
    system: str | None = None
    prompt: str = "{{ problem }}\n\nSolve this step by step, and put the final answer in \\boxed{}."
    examples: list[Example] = []


class Teacher(Judging):
    model: str = "calculator"
    samples: Count = 1
    tool: Literal["none", "python"] = "none"
    all_steps: bool = False
    prompts: Prompts = Prompts()


class Filter(Section):
    agreement: Literal["outcome", "steps", "none"] = "outcome"
    drop_reference: bool = True
    max_words: Count | None = None
    per_solution: Count = 1
    balance: Annotated[float, Field(ge=1, strict=True)] | None = None
    min_kept: Count = 8

    operational = frozenset({"min_kept"})


class Sft(Section):
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    format: FormatName = "compact"
    tool: Literal["auto", "none", "calculator", "python"] = "auto"
    prompts: Prompts = Prompts()
    rank: Count = 16
    alpha: Count = 32
    target_modules: Names = ["all-linear"]
    learning_rate: Positive = 2e-4
    epochs: Positive = 1
    batch_size: Count = 8
    micro_batch_size: Count = 4
    max_length: Count = 4096
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    processes: Count | None = None
    trainer: Json = {}

    operational = frozenset({"processes", "micro_batch_size"})


class Eval(Judging):
    backend: Literal["auto", "hf", "vllm"] = "auto"
    benchmarks: Names = []
    max_rows: Count | None = None
    baselines: Annotated[list[Literal["untrained", "untrained_direct", "teacher"]], Listed] = [
        "untrained",
        "untrained_direct",
        "teacher",
    ]
    aggregate: Literal["min", "last", "mean", "product"] = "min"
    target_fpr: Share | None = None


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
    separator: Annotated[str, Field(min_length=1)] = "\n\n"
    revise_prompt: str = "{{ feedback }}\nSolve the problem again from the start.\n{{ problem }}"


class Recipe(Section):
    version: Literal[1] = 1
    seed: int = 0
    data: Data = Data()
    policy: Policy = Policy()
    teacher: Teacher = Teacher()
    filter: Filter = Filter()
    sft: Sft = Sft()
    eval: Eval = Eval()
    solve: Solve = Solve()

    @model_validator(mode="after")
    def _threshold_has_data(self) -> Self:
        if self.eval.target_fpr and not self.data.validation_problems:
            raise ValueError("eval.target_fpr is fitted on validation data: set data.validation_problems above 0")
        if self.eval.target_fpr and not self.eval.logprobs:
            raise ValueError("eval.target_fpr needs scores between 0 and 1: leave eval.logprobs on")
        return self


S = TypeVar("S", bound=Section)


def bundled(relative: str) -> Path:
    """A file that ships with genprm: inside the package when it is installed, beside it in a checkout."""
    package = Path(__file__).parent
    return (package / "bundled" if (package / "bundled").is_dir() else package.parent) / relative


def load_recipe(name: str, overrides: Sequence[str] = ()) -> Recipe:
    path = Path(name)
    if not path.is_file():
        names = [recipe.stem for recipe in bundled("pipelines").glob("*.toml")]
        if name not in names:
            raise GenprmError(f"Recipe '{name}' is neither a file nor a bundled recipe. {suggest(name, names)}")
        path = bundled(f"pipelines/{name}.toml")
    try:
        raw = path.read_bytes()
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        values = tomllib.loads(re.sub(r"\r\n?", "\n", text))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise GenprmError(f"{path}, line {line}: this is not UTF-8 text. Save the recipe as UTF-8.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise GenprmError(f"{path} is not valid TOML: {error}") from error
    if not values:
        raise GenprmError(f"{path} holds no settings. Start from a copy of {bundled('pipelines/quickstart.toml')}.")
    if isinstance(values.get("version"), int) and values["version"] != RECIPE_VERSION:
        raise GenprmError(f"{path} has version {values['version']!r}; this genprm reads version {RECIPE_VERSION}.")
    return settle(Recipe, values, overrides, origin=(path, text))


def settle(kind: type[S], values: Json, overrides: Sequence[str] = (), origin: tuple[Path, str] | None = None) -> S:
    """Apply `key=value` overrides and validate, naming the place of each fault."""
    overridden = [_override(values, override) for override in overrides]
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            keys = [key for key in fault["loc"] if isinstance(key, str)]
            name, place = ".".join(keys), ""
            if origin and keys and not any(f"{key}.".startswith(f"{name}.") for key in overridden):
                line = _line_of(keys, origin[1])
                place = f"{origin[0]}, line {line}: " if line else f"{origin[0]}: "
            if fault["type"] == "extra_forbidden":  # the value is not shown: it may be a key typed in the wrong place
                faults.append(f"{place}Unknown setting '{name}'. {suggest(name, _setting_names(kind, keys))}")
            else:
                reason = fault["msg"].removeprefix("Value error, ")
                hidden = isinstance(fault["input"], dict) or name.endswith("api_key_env")
                given = "" if hidden else f", not {fault['input']!r}"
                faults.append(f"{place}{name or 'recipe'}: {reason}{given}.")
        raise GenprmError("\n".join(faults)) from None


def _override(values: Json, override: str) -> str:
    name, equals, text = override.partition("=")
    if not equals or not name:
        raise GenprmError(f"'{override}' is not a setting. Write section.key=value, such as sft.epochs=2.")
    *sections, key = name.split(".")
    for section in sections:
        values = values.setdefault(section, {})
        if not isinstance(values, dict):
            raise GenprmError(f"Cannot set '{name}': '{section}' is a value, not a section.")
    try:
        values[key] = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:  # a shell strips quotes, so bare words are text
        listed = text.startswith("[") and text.endswith("]")
        values[key] = [item.strip() for item in text[1:-1].split(",")] if listed else text
    if not text:  # back to the default
        del values[key]
    return name


def _setting_names(kind: Any, keys: list[str]) -> list[str]:
    """The settings beside a misspelt one, or the same name in another section."""
    for section, field in kind.model_fields.items():
        if keys[-1] in getattr(field.annotation, "model_fields", {}) and len(keys) == 1:
            return [f"{section}.{keys[-1]}"]
    for key in keys[:-1]:
        kind = kind.model_fields[key].annotation
        kind = getattr(kind, "__args__", [kind])[0]
    return [".".join([*keys[:-1], name]) for name in kind.model_fields]


def _line_of(keys: list[str], text: str) -> int | None:
    section: list[str] = []
    for number, line in enumerate(text.splitlines(), 1):
        found: list[str] = []
        if header := re.match(r"\s*\[+\s*([\w.-]+)\s*\]", line):
            found = section = header[1].split(".")
        elif setting := re.match(r"\s*([\w.-]+)\s*=", line):
            found = section + setting[1].split(".")
        if found[: len(keys)] == keys:
            return number
    return None

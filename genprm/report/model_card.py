"""judge/README.md: the model card that the Hugging Face hub shows."""

import json
import re
from pathlib import Path

from genprm.config.settings import Recipe
from genprm.evaluation.tables import set_table
from genprm.judges.card import JudgeCard
from genprm.records import Json

MARK = "<!-- Written by genprm. Delete this line to keep your own changes. -->"


def public_name(name: str) -> str:
    """A hub name as it is; nothing of the trainer's disk or network."""
    if re.fullmatch(r"\w+(=[\d.]+)?", name):
        return name
    name = re.sub(r"@.*|(?<=^http)s?://.*", "", name)
    named = re.fullmatch(r"(\w+:)?\w[\w.-]*(/[\w.:-]+)?", name) and not Path(name.rpartition(":")[2]).exists()
    return name if named else Path(name).name


def as_plain_text(text: object) -> str:
    return re.sub(r"([\\`*_<>|])", r"\\\1", " ".join(str(text).split()))


def model_card(card: JudgeCard, recipe: Recipe, metrics: Json | None) -> str:
    base, teacher = public_name(card.base_model), public_name(recipe.teacher.model)
    header = ["library_name: peft", "tags: [genprm, lora, reward-model]"]
    header += [f"base_model: {json.dumps(base)}"] * (not Path(card.base_model).is_absolute())
    facts = {
        "Base model": base,
        "Kind": f"{card.kind}, format {card.format}, tool {card.tool}, threshold {card.threshold:.4g}",
        "Data": ", ".join(map(public_name, recipe.data.source)),
        "Teacher": teacher,
        "Labels consulted": card.labels_consulted,
        "Labels kept": card.labels_kept,
    }
    job = "which response to a prompt is better" if recipe.data.pairs else "which step of a solution is wrong"
    lines = ["---", *header, "---", MARK, "", "# A genprm judge", "", f"A LoRA adapter that says {job}.", ""]
    lines += [f"- {name}: {as_plain_text(value)}" for name, value in facts.items()]
    lines += ["", "## Use", "", "```python", "import genprm", "", 'judge = genprm.load_judge("OWNER/NAME")']
    lines += ["print(judge.critique(problem, steps))", "```", ""]
    lines += ["The weights also load with plain peft; `genprm.json` holds the prompts that they were trained with."]
    lines += ["", "## Results", ""]
    for name, result in (metrics or {}).get("sets", {}).items():
        named = {part: {public_name(role): each for role, each in roles.items()} for part, roles in result.items()}
        grid = set_table(public_name(name), named)
        rows = [grid["header"], ["---"] * len(grid["header"]), *grid["rows"]]
        lines += [as_plain_text(grid["title"]), "", *(f"| {' | '.join(map(as_plain_text, row))} |" for row in rows), ""]
        lines += [f"{as_plain_text(note)}\n" for note in grid["notes"]]
    lines += [] if metrics else ["It has not been evaluated.", ""]
    lines += ["## Limits", "", "- It is no better than its teacher, and was measured only on the sets above."]
    if teacher == "calculator":
        lines += ["- Its teacher checks arithmetic only, so a wrong plan with right sums passes."]
    lines += ["- It judges what is written: omitted reasoning can score well. In RL, add an outcome reward."]
    lines += ["- The licences of the base model, the data and the teacher's output apply."]
    return "\n".join(lines) + "\n"

"""judge/README.md: the model card that the Hugging Face hub shows."""

import re
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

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


def _as_plain_text(text: object) -> str:
    return re.sub(r"([\\`*_<>|])", r"\\\1", " ".join(str(text).split()))


def markdown(template: str, **values: object) -> str:
    """From a template beside this file. Names go through the filter `public`, and users' text through `plain`."""
    files = PackageLoader("genprm.report", "")
    jinja = Environment(loader=files, undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    jinja.filters |= {"public": public_name, "plain": _as_plain_text}
    return jinja.get_template(template).render(values)


def model_card(card: JudgeCard, recipe: Recipe, metrics: Json | None) -> str:
    tables = []
    for name, result in (metrics or {}).get("sets", {}).items():
        named = {part: {public_name(role): each for role, each in roles.items()} for part, roles in result.items()}
        tables.append(set_table(public_name(name), named))
    on_the_hub = not Path(card.base_model).is_absolute()
    return markdown("model_card.md", card=card, recipe=recipe, tables=tables, base_on_the_hub=on_the_hub, mark=MARK)

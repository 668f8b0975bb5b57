"""`genprm settings`: each setting with its default and meaning, as the Markdown that is also docs/settings.md."""

import json
import sys
from collections.abc import Iterator
from typing import Annotated, Any, Literal, get_args, get_origin

from rich.console import Console
from rich.markdown import Markdown
from typer import Argument

from genprm.config.model_settings import Generation, Judging
from genprm.config.recipes import FullRecipe
from genprm.config.section import Section
from genprm.config.settings import Prompts
from genprm.errors import GenprmError, suggest

_SHARED: dict[str, type[Section]] = {"models": Generation, "judging": Judging, "prompts": Prompts}
_SECTIONS = {name: type(value) for name, value in FullRecipe() if isinstance(value, Section)}


def command(section: Annotated[str | None, Argument(help="Such as teacher. [default: all]")] = None) -> None:
    text = settings_page(section)
    if sys.stdout.isatty():
        Console().print(Markdown(text))
    else:
        print(text)


def settings_page(section: str | None = None) -> str:
    """All sections, or one together with the settings that it shares."""
    kinds = _SECTIONS | _SHARED
    if section is None:
        heading = "# Settings\n\n`genprm settings [SECTION]` prints this. Other choices follow a default, in brackets."
        return "\n\n".join([heading, _table(FullRecipe), *(_part(name, kind) for name, kind in kinds.items())])
    if section not in kinds:
        raise GenprmError(f"There is no section '{section}'. {suggest(section, list(kinds))}")
    shared = [name for name, kind in _SHARED.items() if _shares(kinds[section], kind)]
    return "\n\n".join(_part(name, kinds[name]) for name in [section, *shared])


def _shares(kind: type[Section], shared: type[Section]) -> bool:
    return shared in kind.__mro__[1:] or any(field.annotation is shared for field in kind.model_fields.values())


def _part(name: str, kind: type[Section]) -> str:
    heading = f"## {name.capitalize()}\n\n{kind.__doc__}" if name in _SHARED else f"## `[{name}]`"
    return f"{heading}\n\n{_table(kind)}"


def _table(kind: type[Section]) -> str:
    return "\n".join(["Setting | Default | Meaning", "---|---|---", *_rows(kind)])


def _rows(kind: type[Section], prefix: str = "") -> Iterator[str]:
    inherited = {name for base in kind.__mro__[1:] if base in _SHARED.values() for name in dict(base())}
    for name, value in kind():
        field = kind.model_fields[name]
        if name in inherited or type(value) in (_SECTIONS | _SHARED).values():
            continue
        if isinstance(value, Section):
            yield from _rows(type(value), f"{name}.")
            continue
        others = ", ".join(_shown(choice) for choice in _choices(field.annotation) if choice != value)
        yield f"`{prefix}{name}` | {_shown(value)}{f' ({others})' if others else ''} | {field.description}"


def _choices(annotation: Any) -> tuple[object, ...]:
    literals = [kind for kind in (annotation, *get_args(annotation)) if get_origin(kind) is Literal]
    return get_args(literals[0]) if literals and get_origin(annotation) is not list else ()


def _shown(value: object) -> str:
    """As it is typed in an override."""
    if value in (None, [], {}):
        return "unset"
    is_word = isinstance(value, str) and value.split() == [value]
    return f"`{value if is_word else json.dumps(value)}`"

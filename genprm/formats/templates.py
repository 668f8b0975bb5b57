"""Prompt templates. A problem or a step is only ever a value, so nothing in it is run as a template."""

from functools import cache

from jinja2 import StrictUndefined, Template, TemplateError, meta
from jinja2.sandbox import SandboxedEnvironment

from genprm.errors import GenprmError
from genprm.records import Solution

_JINJA = SandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


@cache
def compiled(source: str, needs: tuple[str, ...] = ()) -> Template:
    """`needs` are variables that the template must use: a prompt without the problem would still give numbers."""
    try:
        used = meta.find_undeclared_variables(_JINJA.parse(source))
        template = _JINJA.from_string(source)
    except TemplateError as error:
        raise GenprmError(f"The template {source[:60]!r} is not valid Jinja: {error}.") from None
    if missing := [name for name in needs if name not in used]:
        hint = "" if " " in source else f' To read it from a file, write {{ file = "{source}" }}.'
        raise GenprmError(f"The template {source[:60]!r} must use {{{{ {missing[0]} }}}}.{hint}")
    return template


def render(source: str, solution: Solution, **values: object) -> str:
    """A template sees the problem and the file's extra columns, and never the reference or the labels."""
    try:
        return compiled(source).render(solution.columns | {"problem": solution.problem} | values).strip()
    except TemplateError as error:
        offered = ", ".join(["problem", *values, *solution.columns])
        raise GenprmError(
            f"The template {source[:60]!r} fails on '{solution.id}': {error}. It has: {offered}."
        ) from None

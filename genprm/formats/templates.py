"""Prompt templates. A problem or a step is only ever a value, so nothing in it is run as a template."""

import json
import re
from functools import cache

from jinja2 import StrictUndefined, Template, TemplateError, meta
from jinja2.sandbox import SandboxedEnvironment

from genprm.errors import GenprmError
from genprm.records import OPTION_COLUMNS, Solution, options_text

_JINJA = SandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


@cache
def variables_of(source: str) -> set[str]:
    return meta.find_undeclared_variables(_JINJA.parse(source))


@cache
def compiled(source: str, needs: tuple[str, ...] = ()) -> Template:
    """`needs` are variables that the template must use: a prompt without the problem would still give numbers."""
    try:
        used = variables_of(source)
        template = _JINJA.from_string(source)
    except TemplateError as error:
        raise GenprmError(f"The template {source[:60]!r} is not valid Jinja: {error}.") from None
    if missing := [name for name in needs if name not in used]:
        hint = "" if " " in source else f' To read it from a file, write {{ file = "{source}" }}.'
        raise GenprmError(f"The template {source[:60]!r} must use {{{{ {missing[0]} }}}}.{hint}")
    return template


def _problem(solution: Solution, placed: set[str]) -> str:
    """With its options and its context, but for those that a template has `placed` itself."""
    problem = solution.problem
    for name in OPTION_COLUMNS:
        if name in placed and name in solution.extra:
            problem = problem.removesuffix(f"\n{options_text(solution.extra[name])}")
    parts = []
    for name, text in solution.context.items():
        if name not in placed:
            inside = re.sub(r"<(?=/?context\b)", "&lt;", text)
            parts.append(f"<context name={json.dumps(name)}>\n{inside}\n</context>")
    return "\n\n".join([*parts, problem])


def render(source: str, solution: Solution, beside: str = "", /, **values: object) -> str:
    """A template sees the problem, its context and the file's extra columns, and never the reference or the labels.

    `beside` is another template of the same conversation, such as its system prompt.
    """
    template = compiled(source)
    problem = _problem(solution, variables_of(source) | variables_of(beside))
    known = solution.columns | solution.context | {"problem": problem} | values
    try:
        return template.render(known).strip()
    except TemplateError as error:
        raise GenprmError(
            f"The template {source[:60]!r} fails on '{solution.id}': {error}. It has: {', '.join(known)}."
        ) from None

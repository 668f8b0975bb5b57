"""The code that a user's grader rests on, found without running any of it."""

import ast
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from pathlib import Path

from genprm.records import file_hash


def grader_stamp(grader: str) -> list[str]:
    """Changes when the grader's own file does."""
    modules = [spec for _, spec in _modules_along(grader.partition(":")[0])] if ":" in grader else []
    return [file_hash(Path(spec.origin)) for spec in modules[-1:] if spec.origin]


def imported_code(grader: str) -> dict[str, str]:
    """By module: a hash of each that the grader imports, however indirectly, or an installed library's version."""
    if ":" not in grader:
        return {}
    pending, found = [grader.partition(":")[0]], dict[str, str]()
    package = pending[0].partition(".")[0]
    libraries = metadata.packages_distributions()
    while pending:
        for name, spec in _modules_along(pending.pop()):
            if name in found or not spec.origin or name.partition(".")[0] in sys.stdlib_module_names:
                continue
            if name != package and name in libraries and "-packages" in spec.origin:
                found[name] = " ".join(map(metadata.version, libraries[name]))
            elif name.partition(".")[0] == package or "-packages" not in spec.origin:
                found[name] = file_hash(Path(spec.origin))
                pending += _imports(Path(spec.origin), name)
    return found


def _modules_along(name: str) -> Iterator[tuple[str, ModuleSpec]]:
    """`a`, `a.b` and `a.b.c`, as far as they are modules. As in the grader's process, the current folder is first."""
    paths, parts = [os.getcwd(), *sys.path], name.split(".")
    for count, part in enumerate(parts, 1):
        spec = PathFinder.find_spec(part, paths)
        if spec is None:
            return
        yield ".".join(parts[:count]), spec
        paths = list(spec.submodule_search_locations or [])


def _imports(path: Path, module: str) -> Iterator[str]:
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    with suppress(SyntaxError, ValueError, ImportError):  # compiled code; or a fault that the grader will report
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{source}.{alias.name}" for alias in node.names)

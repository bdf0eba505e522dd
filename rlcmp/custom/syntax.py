"""Source code without its comments, docstrings and layout, the same under every Python."""

import ast
import dis
import functools
import hashlib
import inspect
import linecache
import sys
from collections.abc import Iterable
from pathlib import Path
from types import CodeType, FunctionType
from typing import NamedTuple

_LEARNING_PACKAGES = tuple(
    f"rlcmp.{name}." for name in ("numerics", "tasks", "models", "engine", "methods", "studies")
)
"""The parts of rlcmp that decide what a run computes."""


class Syntax(NamedTuple):
    text: str
    names: list[str]
    """Of all variables and attributes that it mentions."""
    strings: list[str]
    imports: list[str]


def function_syntax(function: FunctionType) -> Syntax:
    code = function.__code__
    linecache.checkcache(code.co_filename)
    tree = _parse("".join(linecache.getlines(code.co_filename)))
    found = [node for node in ast.walk(tree) if _first_line(node) == code.co_firstlineno]
    if not found:
        return _from_bytecode(code)
    nodes = list(ast.walk(found[0]))
    names = {x.id for x in nodes if isinstance(x, ast.Name)}
    names |= {x.attr for x in nodes if isinstance(x, ast.Attribute)}
    names |= (imports := {x.name for x in nodes if isinstance(x, ast.alias)})
    imports |= {x.module or "" for x in nodes if isinstance(x, ast.ImportFrom)}
    strings = [x.value for x in nodes if isinstance(x, ast.Constant) and isinstance(x.value, str)]
    # Several lambdas may share a line.
    return Syntax("\n".join(map(ast.unparse, found)), sorted(names), strings, sorted(imports))


def global_names(code: CodeType) -> list[str]:
    """Those that it reads. A local variable or an attribute may share a name with a global."""
    names = {
        x.argval for x in dis.get_instructions(code) if x.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    }
    return sorted(
        names.union(*(global_names(x) for x in code.co_consts if isinstance(x, CodeType)))
    )


def own_code_digest(module_names: Iterable[str]) -> str:
    """Of those modules of rlcmp, and of all that they import."""
    pending, texts = list(module_names), {}
    while pending:
        if (name := pending.pop()) not in texts and name.startswith(_LEARNING_PACKAGES):
            texts[name] = _module_text(name)
            for member in vars(sys.modules[name]).values():
                home = member if inspect.ismodule(member) else inspect.getmodule(member)
                pending.append(getattr(home, "__name__", ""))
    return hashlib.sha256("\0".join(sorted(texts.values())).encode()).hexdigest()[:16]


@functools.cache
def _module_text(name: str) -> str:
    return ast.unparse(_parse(Path(inspect.getfile(sys.modules[name])).read_text("utf-8")))


@functools.lru_cache(maxsize=16)
def _parse(source: str) -> ast.Module:
    try:
        tree = ast.parse(source)
    except SyntaxError:  # The file has been edited since it was run.
        return ast.parse("")
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [x for x in node.body if not _is_docstring(x)]
    return tree


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _first_line(node: ast.AST) -> int | None:
    if isinstance(node, ast.FunctionDef):
        return min([node.lineno, *(x.lineno for x in node.decorator_list)])
    return node.lineno if isinstance(node, ast.Lambda) else None


def _from_bytecode(code: CodeType) -> Syntax:
    """For a function that was typed at a prompt. This does depend on the version of Python."""
    inner = [_from_bytecode(x) for x in code.co_consts if isinstance(x, CodeType)]
    constants = [x for x in code.co_consts if not isinstance(x, CodeType | frozenset)]
    text = repr([code.co_code, code.co_names, constants, [x.text for x in inner]])
    names = sorted({*code.co_names, *code.co_freevars}.union(*(x.names for x in inner)))
    return Syntax(text, names, [x for x in constants if isinstance(x, str)], names)

"""Writes a function from a script or a notebook as a file of its own, with all that it uses.

A pickle would differ between runs and between Pythons, and so could not be part of an identity.
"""

import ast
import builtins
import functools
import inspect
import linecache
import symtable
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError

MEND = "Put the function in a file, and name it as parts.py:NAME."


def is_installed(value: Any) -> bool:
    """Whether it is a library's module, or a function or class that one offers by name."""
    module = value if inspect.ismodule(value) else sys.modules.get(getattr(value, "__module__", ""))
    if module is None or module.__name__ == "__main__" or isinstance(value, functools.partial):
        return False
    if value is not module and getattr(module, getattr(value, "__name__", ""), None) is not value:
        return False
    file = Path(getattr(module, "__file__", None) or sysconfig.get_path("stdlib"))
    return "site-packages" in file.parts or file.is_relative_to(sysconfig.get_path("stdlib"))


def _function_of(value: Any) -> Any:
    """A class is found through one of its methods, since a notebook's has no file."""
    functions = vars(value).values() if inspect.isclass(value) else [inspect.unwrap(value)]
    return next((one for one in functions if inspect.isfunction(one)), None)


def _definition(value: Any) -> ast.AST:
    code = getattr(_function_of(value), "__code__", None)
    lines = linecache.getlines(code.co_filename) if code else []

    def is_it(node: Any) -> bool:
        assert code is not None
        if isinstance(node, ast.ClassDef) and inspect.isclass(value):
            return (
                node.name == value.__name__
                and node.lineno <= code.co_firstlineno <= node.end_lineno
            )
        if not isinstance(node, ast.FunctionDef | ast.Lambda) or inspect.isclass(value):
            return False
        first = min(one.lineno for one in (node, *getattr(node, "decorator_list", ())))
        return (first, getattr(node, "name", "<lambda>")) == (code.co_firstlineno, code.co_name)

    found = [node for node in ast.walk(ast.parse("".join(lines))) if is_it(node)]
    if len(found) != 1:
        raise InputError(f"training: the source of {value!r} cannot be found. {MEND}")
    return found[0]


def _globals_in(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced())
    for child in table.get_children():
        yield from _globals_in(child)


def _literal(value: Any) -> str | None:
    value = (
        value.item()
        if type(value).__module__ == "numpy" and getattr(value, "shape", 1) == ()
        else value
    )
    with suppress(ValueError, SyntaxError):
        if ast.literal_eval(text := repr(value)) == value:
            return f"{{*{sorted(value, key=repr)}}}" if isinstance(value, set) else text
    return None


class _File:
    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.statements: list[str] = []

    def _expression(self, value: Any, name: str) -> str:
        if isinstance(value, functools.partial):
            self.bind("functools", functools)
            given = [self._expression(one, name) for one in (value.func, *value.args)]
            given += [f"{key}={self._expression(one, name)}" for key, one in value.keywords.items()]
            return f"functools.partial({', '.join(given)})"
        if is_installed(value) or inspect.isfunction(value) or inspect.isclass(value):
            self.bind(inner := f"_{len(self.values)}", value)
            return inner
        if (text := _literal(value)) is None:
            kind = type(value).__name__
            raise InputError(f"training: '{name}' is a {kind}, which has no source. {MEND}")
        return text

    def _with_defaults(self, node: Any, function: Any) -> None:
        """As they were when it was defined, which in a loop is not what their names hold now."""

        def parsed(value: Any) -> ast.expr:
            return ast.parse(self._expression(value, function.__name__), mode="eval").body

        given = function.__kwdefaults__ or {}
        node.args.defaults = list(map(parsed, function.__defaults__ or ()))
        keywords = (argument.arg for argument in node.args.kwonlyargs)
        node.args.kw_defaults = [parsed(given[key]) if key in given else None for key in keywords]

    def _source(self, name: str, value: Any) -> str:
        node, function = _definition(value), _function_of(value)
        if not inspect.isclass(value):
            self._with_defaults(node, function)
        text = ast.unparse(node)
        cells = (cell.cell_contents for cell in function.__closure__ or ())
        scope = function.__globals__ | dict(zip(function.__code__.co_freevars, cells, strict=True))
        own = getattr(node, "name", None)
        for used in sorted(set(_globals_in(symtable.symtable(text, name, "exec"))) - {own}):
            if used in scope:
                self.bind(used, scope[used])
            elif not (hasattr(builtins, used) or used == "__class__" or used in self.values):
                raise InputError(f"training: {name} uses '{used}', which is not defined. {MEND}")
        return text if own == name else f"{text}\n{name} = {own}" if own else f"{name} = {text}"

    def _define(self, name: str, value: Any) -> str:
        if not inspect.isclass(value):
            return self._source(name, value)
        is_plain = value.__bases__ == (object,) and not _function_of(value)
        lines = [f"class {name}: pass" if is_plain else self._source(name, value)]
        for key, item in vars(value).items():  # which may have been set since
            if not key.startswith("__") and (is_plain or _literal(item)):
                lines.append(f"{name}.{key} = {self._expression(item, key)}")
        return "\n".join(lines)

    def bind(self, name: str, value: Any) -> None:
        if name in self.values:
            if self.values[name] is not value:
                raise InputError(f"training: the function uses two things called '{name}'. {MEND}")
            return
        self.values[name] = value
        if inspect.ismodule(value):
            statement = f"import {value.__name__} as {name}"
        elif is_installed(value):
            statement = f"from {value.__module__} import {value.__name__} as {name}"
        elif inspect.isfunction(value) or inspect.isclass(value):
            statement = self._define(name, value)
        else:
            statement = f"{name} = {self._expression(value, name)}"
        self.statements.append(statement)


def source_of(function: Any) -> tuple[str, str]:
    """Its name in the file, and the file."""
    name = getattr(getattr(function, "func", function), "__name__", "")
    name = name if name.isidentifier() else "function"
    (file := _File()).bind(name + "_with" * isinstance(function, functools.partial), function)
    return next(iter(file.values)), "\n\n".join(file.statements) + "\n"

"""The secrets that a Python file spells out. In `password=password` or f"Bearer {token}" it only passes one on."""

import ast
import shlex
from collections.abc import Iterable, Iterator

from pytest_gpuaccept.core.secrets.forms import holds_a_secret, secrets_in
from pytest_gpuaccept.core.secrets.known import worth_hiding

_OF_A_VARIABLE = ("get", "getenv", "setenv", "setdefault")  # They take its name, and then a value.


def _text(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _name(node: ast.AST | None) -> str:
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        return node.attr
    if isinstance(node, ast.arg | ast.keyword):
        return node.arg or ""
    return _text(node.slice if isinstance(node, ast.Subscript) else node)


def _pairs(node: ast.AST) -> Iterable[tuple[ast.AST | None, ast.AST | None]]:
    """What names a value there, and the value."""
    if isinstance(node, ast.Assign):
        return [(target, node.value) for target in node.targets]
    if isinstance(node, ast.AnnAssign):
        return [(node.target, node.value)]
    if isinstance(node, ast.keyword):
        return [(node, node.value)]
    if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq):
        return [(node.left, node.comparators[0])]
    if isinstance(node, ast.Dict):
        return zip(node.keys, node.values, strict=True)
    if isinstance(node, ast.arguments):
        return zip(reversed(node.args), reversed(node.defaults), strict=False)
    if isinstance(node, ast.Call) and _name(node.func) in _OF_A_VARIABLE and len(node.args) == 2:
        return [(node.args[0], node.args[1])]
    return []


def _secrets_of(node: ast.AST) -> Iterator[str]:
    for named, value in _pairs(node):
        if holds_a_secret(_name(named), _text(value)):
            yield _text(value)
    text = _text(node)
    if isinstance(node, ast.List | ast.Tuple):  # It may be a command.
        text = shlex.join(_text(word) or "$other" for word in node.elts)
    yield from (text[start:end] for start, end in secrets_in(text))


def secrets_of_source(source: bytes) -> list[str]:
    """Raises SyntaxError or ValueError if it is no Python."""
    return list(worth_hiding(secret for node in ast.walk(ast.parse(source)) for secret in _secrets_of(node)))

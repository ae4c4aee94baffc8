"""Every use of what pytest and xdist keep private. A new release of either may need a change here, and only here."""

import argparse
import importlib
import pkgutil
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

_OF_PYTEST = (
    "_pytest.assertion.rewrite:AssertionRewritingHook",
    "_pytest.config:PytestPluginManager._is_in_confcutdir",
    "_pytest.mark:KeywordMatcher.from_item",
    "_pytest.mark:MarkMatcher",
    "_pytest.mark:_parse_expression",
)
_OF_XDIST = ("xdist.scheduler:LoadScopeScheduling._split_scope",)


def _exists(name: str) -> bool:
    try:
        return pkgutil.resolve_name(name) is not None
    except (ImportError, AttributeError):
        return False


def require(config: pytest.Config) -> None:
    needed = _OF_PYTEST + _OF_XDIST if getattr(config.option, "tx", None) else _OF_PYTEST
    missing = [name for name in needed if not _exists(name)]
    if not hasattr(config, "_parser"):
        missing.append("Config._parser")
    if missing:
        raise pytest.UsageError(
            f"--gpuaccept cannot run with pytest {pytest.__version__} and its plugins: {', '.join(missing)} not found. "
            "Upgrade pytest-gpuaccept, or install an older pytest and pytest-xdist."
        )


def import_without_rewriting(name: str) -> ModuleType:
    """pytest would rewrite the asserts of the whole package, which takes a second on a fresh machine."""
    from _pytest.assertion.rewrite import AssertionRewritingHook

    finders = sys.meta_path[:]
    sys.meta_path[:] = [finder for finder in finders if not isinstance(finder, AssertionRewritingHook)]
    try:
        return importlib.import_module(name)
    finally:
        sys.meta_path[:] = finders


def typed_options(config: pytest.Config) -> argparse.Namespace:
    """The command line alone, without an ini file's addopts and PYTEST_ADDOPTS."""
    return config._parser.parse_known_args([str(word) for word in config.invocation_params.args])


def evaluate(expression: str, holds: Callable[..., bool]) -> bool:
    """An expression of -k or -m. An empty one is true."""
    from _pytest.mark import _parse_expression

    if not expression.strip():
        return True
    return _parse_expression(expression.strip(), "Wrong expression passed to -k or -m").evaluate(holds)


def has_keyword(item: pytest.Item, word: str, **named: Any) -> bool:
    from _pytest.mark import KeywordMatcher

    return KeywordMatcher.from_item(item)(word, **named)


def has_markers(item: pytest.Item, expression: str) -> bool:
    from _pytest.mark import MarkMatcher

    kind: Any = MarkMatcher
    matcher = kind.from_item(item) if hasattr(kind, "from_item") else kind.from_markers(item.iter_markers())
    return evaluate(expression, matcher)


def ignore_conftests_in(config: pytest.Config, folders: Collection[Path]) -> None:
    is_within = config.pluginmanager._is_in_confcutdir
    vars(config.pluginmanager)["_is_in_confcutdir"] = lambda path: path not in folders and is_within(path)


def is_maxfail(interrupt: BaseException) -> bool:
    """xdist ends a run by an interrupt of its own when -x tells it to."""
    return "stopping after" in str(interrupt)


def one_worker_scheduler(config: pytest.Config, log: Any) -> Any:
    from xdist.scheduler import LoadScopeScheduling

    scheduler = LoadScopeScheduling(config, log)
    scheduler._split_scope = lambda nodeid: "node"
    return scheduler

"""Who left out the checks that will not run. Only the command line may, without making the run incomplete."""

import argparse
from collections.abc import Collection, Iterable
from fnmatch import fnmatch
from pathlib import Path

import pytest

from pytest_gpuaccept.core.shipped import shipped_checks
from pytest_gpuaccept.core.text import printable
from pytest_gpuaccept.plugin.choice import Choice
from pytest_gpuaccept.plugin.ids import Ids, paths_among
from pytest_gpuaccept.plugin.pytest_internals import typed_options
from pytest_gpuaccept.plugin.shared_state import UnknownId
from pytest_gpuaccept.record.model import LeftOut
from pytest_gpuaccept.spec.plan import Plan

_LISTINGS = ("collectonly", "showfixtures", "show_fixtures_per_test", "cacheshow", "markers", "help", "version")


def asks_for_a_listing(config: pytest.Config) -> bool:
    """Asked for by an ini file or the environment instead, a listing is a run that leaves every check out."""
    typed = vars(typed_options(config))
    return any(map(typed.get, _LISTINGS))


def _item(item: pytest.Item, check_id: str, typed: argparse.Namespace, choices: tuple[Choice, Choice]) -> LeftOut:
    by_user, in_force = choices
    if by := by_user.dropped_by(item):
        return LeftOut(check_id, printable(by), by_user=True)
    if by := in_force.dropped_by(item):
        return LeftOut(check_id, printable(f"{by} in an ini file or PYTEST_ADDOPTS"), by_user=False)
    if getattr(typed, "lf", False) and item.nodeid not in item.config.cache.get("cache/lastfailed", {}):
        return LeftOut(check_id, "--lf", by_user=True)
    if getattr(typed, "stepwise", False):
        return LeftOut(check_id, "--stepwise", by_user=True)
    return LeftOut(check_id, "an ini file, PYTEST_ADDOPTS, a conftest.py or another plugin", by_user=False)


def _never_collected(config: pytest.Config, uncollected: Iterable[str], typed: argparse.Namespace) -> list[LeftOut]:
    option = config.option
    only_typed = (typed.ignore, typed.ignore_glob) == (option.ignore, option.ignore_glob)
    by, by_user = "a setting or a plugin that kept it from being collected", False
    if only_typed and getattr(typed, "lf", False):
        by, by_user = "--lf", True
    elif only_typed and (typed.ignore or typed.ignore_glob):
        by, by_user = "--ignore", True
    return [LeftOut(check, by, by_user) for check in uncollected]


def _ignored_files(config: pytest.Config, given: Collection[Path], typed: argparse.Namespace) -> set[Path]:
    """A site's files of tests that an --ignore from anywhere but the command line hides."""
    paths, globs = (
        [Path(config.invocation_params.dir, each).resolve() for each in own or () if each not in (by_user or ())]
        for own, by_user in ((config.option.ignore, typed.ignore), (config.option.ignore_glob, typed.ignore_glob))
    )
    names = config.getini("python_files") if paths or globs else ()
    files = (file for path in given for name in names for file in path.rglob(Path(name).name))
    return {
        file
        for file in files
        for place in (file, *file.parents)
        if place not in given and (place in paths or any(fnmatch(str(place), str(glob)) for glob in globs))
    }


def left_out(session: pytest.Session, ids: Ids, uncollected: Iterable[str]) -> list[LeftOut]:
    """`ids` holds every check that was made, and `uncollected` the shipped ones that were not."""
    config, selected = session.config, set(session.items)
    typed = typed_options(config)
    given = {
        word: Path(config.invocation_params.dir, word.partition("::")[0]).resolve()
        for word in paths_among(config.option.file_or_dir)
    }
    # With `file.py::test` the user adds that one check, so its neighbours were never in the plan.
    picked_from = {path for word, path in given.items() if "::" in word}
    choices = Choice(typed, ids), Choice(config.option, ids)
    found = [
        _item(item, check.id, typed, choices)
        for item, check in ids.checks.items()
        if item not in selected and item.path.resolve() not in picked_from
    ]
    files = {item.path.resolve() for item in ids.checks}
    empty = [word for word, path in given.items() if not any(file.is_relative_to(path) for file in files)]
    if not getattr(typed, "lf", False):
        found += [LeftOut(printable(word), "pytest, which found no test there", by_user=False) for word in empty]
    hidden = sorted(_ignored_files(config, [*given.values()], typed) - files)
    found += [LeftOut(printable(file.name), "--ignore in an ini file or PYTEST_ADDOPTS", False) for file in hidden]
    return found + _never_collected(config, uncollected, typed)


def unmatched(config: pytest.Config, ids: Ids, uncollected: Collection[str], plan: Plan) -> list[UnknownId]:
    found = []
    for each in Choice(config.option, ids).unmatched():
        name = ids.name_in(each.word)
        may_have_passed = getattr(config.option, "lf", False) and name not in shipped_checks()
        if name in uncollected or may_have_passed:  # --lf skips whole files. `left_out` tells of those.
            continue
        why, action = ids.why_no_match(each.word, plan)
        found.append(UnknownId(printable(f"{each.word} names no check of this run. {why}"), action, each.is_wanted))
    return found

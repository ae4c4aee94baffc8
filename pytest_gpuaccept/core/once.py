"""Options that people give twice to mean both, such as two SKUs. argparse would drop the first in silence."""

import argparse
from collections.abc import Sequence
from typing import Any

_INSTEAD = {
    "sku": "For several kinds of node, put their SKU files into a folder, and name that folder.",
    "waivers": "Put all the waivers into one file.",
    "hosts": "Name all the hosts in one list, as in 'gpu[01-16],cpu[1-4]'.",
    "signer": "Put all the keys into one file.",
}


def given_twice(option: str) -> str:
    return f"{option} is given twice. {_INSTEAD.get(option.rpartition('-')[2], 'Give it once.')}"


class Once(argparse.Action):
    """For an option whose default is None. The same value may be repeated."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: str | Sequence[Any] | None,
        option_string: str | None = None,
    ) -> None:
        if getattr(namespace, self.dest) not in (None, values):
            parser.error(given_twice(self.option_strings[0]))
        setattr(namespace, self.dest, values)


_OF_PYTEST = ("sku", "waivers", "retest", "repaired", "burn-in")


def pytest_values(words: Sequence[str]) -> dict[str, list[str]]:
    """The different values that a command line of pytest gives to each such option of ours."""
    found: dict[str, list[str]] = {f"--gpuaccept-{name}": [] for name in _OF_PYTEST}
    for word, following in zip(words, [*words[1:], ""], strict=False):
        option, has_value, value = word.partition("=")
        if option in found and (value := value if has_value else following) not in found[option]:
            found[option].append(value)
    return {option: values for option, values in found.items() if values}


def repeated_in(words: Sequence[str]) -> str | None:
    """What to say if a command line of pytest gives one of them twice."""
    return next((given_twice(option) for option, values in pytest_values(words).items() if len(values) > 1), None)

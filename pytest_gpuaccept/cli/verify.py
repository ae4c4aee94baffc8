"""`gpuaccept verify`"""

import argparse
import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.once import Once
from pytest_gpuaccept.core.text import printable
from pytest_gpuaccept.record.fleet import FLEET
from pytest_gpuaccept.record.folder import RESULT, SUMS
from pytest_gpuaccept.record.locks import sole_writer
from pytest_gpuaccept.record.signature import check_key
from pytest_gpuaccept.record.verdict import EXIT_OK, EXIT_REJECTED
from pytest_gpuaccept.reports import fleet_summary, terminal
from pytest_gpuaccept.results import demands
from pytest_gpuaccept.results.folders import folder_of, is_fleet, refuse_within
from pytest_gpuaccept.results.rejudge import rejudge, rejudge_without_sku, save, sku_of_run
from pytest_gpuaccept.results.rejudge_fleet import rejudge_fleet
from pytest_gpuaccept.results.verify import verify
from pytest_gpuaccept.runs.node import as_it_stands
from pytest_gpuaccept.runs.order import in_order
from pytest_gpuaccept.runs.reading import runs_at
from pytest_gpuaccept.spec.choice import NoSku
from pytest_gpuaccept.spec.plan import burn_in_length
from pytest_gpuaccept.spec.sku_folder import load_sku_or_folder

_MOST_LINES = 12


def _say(heading: str, lines: list[str]) -> None:
    if len(lines) > _MOST_LINES:
        lines = [*lines[:_MOST_LINES], f"and {len(lines) - _MOST_LINES} more"]
    for n, line in enumerate(lines):
        print(f"{'' if n else heading:<11}{printable(line)}".replace("\n", "\\n"))


def _wanted(options: argparse.Namespace) -> list[demands.Demand]:
    length = options.require_burn_in
    plan = partial(demands.plan, with_its_length=length is None)
    typed: dict[Callable[[str], demands.Demand], str | None]
    typed = {demands.sku: options.require_sku, plan: options.require_plan, demands.age: options.max_age}
    if "" in typed.values():  # As from a variable that is not set.
        raise BadInput("--require-sku, --require-plan and --max-age each need a value, and one is empty.")
    wanted = [demand(text) for demand, text in typed.items() if text is not None]
    return wanted if length is None else [*wanted, demands.burn_in(burn_in_length(length, "--require-burn-in"))]


def _rejudge(folder: Path, reference: str, out: Path, key: Path | None) -> int:
    if is_fleet(folder):
        fleet = rejudge_fleet(folder, reference, out, key)
        print("\n".join(fleet_summary.summary(fleet, out, shutil.get_terminal_size((120, 24)).columns)))
        return fleet.exit_code
    named = load_sku_or_folder(reference)
    earlier = runs_at(out) if out.is_dir() else []
    if any(
        run.record.checks and not run.record.rejudged for run in earlier
    ):  # Old figures would take the place of newer ones.
        raise BadInput(f"{out} holds a run. Name a new folder with --out.")
    record = as_it_stands(folder / RESULT)
    if isinstance(sku := sku_of_run(named, record, folder), NoSku):
        record = rejudge_without_sku(record, folder, sku, in_order(earlier))
    else:
        record = rejudge(record, folder, sku, in_order(earlier))
    with sole_writer(out):
        unsealed = save(record, folder, sku, out, key)
    for line, _ in terminal.summary(record, out.absolute(), shutil.get_terminal_size().columns, unsealed):
        print(line)
    return record.exit_code


def _verify(options: argparse.Namespace) -> int:
    folder, rejudging = folder_of(options.folder), options.rejudge is not None
    if rejudging != bool(options.out) or (options.sign and not rejudging):
        raise BadInput("--rejudge SKU and --out DIR go together, and --sign is for what they write.")
    if not any(os.path.lexists(folder / name) for name in (RESULT, FLEET, SUMS)):
        raise BadInput(f"{folder} holds no results. Name the folder with {RESULT} or {FLEET} in it.")
    if rejudging:
        refuse_within(options.out, folder)
    if options.sign:
        check_key(options.sign)
    found = verify(folder, _wanted(options), options.require_signer, this_node=options.this_node, rejudging=rejudging)
    for heading, lines in found.sections.items():
        _say(heading, lines)
    if rejudging and not found.problems:
        print()
        return _rejudge(folder, options.rejudge, options.out, options.sign)
    _say("Problems", problems := found.problems + found.unfit)
    print(printable(f"NOT VERIFIED: {problems[0]}." if problems else f"VERIFIED: {folder}"))
    return EXIT_REJECTED if problems else EXIT_OK


def add_to(add_command: Callable[..., argparse.ArgumentParser]) -> None:
    about = "exit 0 only for the untouched certificate of an accepted, real node or fleet"
    add = (command := add_command("verify", help=about, description=about)).add_argument
    add("folder", type=Path, metavar="DIR")
    add(
        "--require-signer",
        action=Once,
        type=Path,
        metavar="FILE",
        help="public SSH keys, or ssh-keygen's file of allowed signers",
    )
    add("--require-sku", action=Once, metavar="SKU|DIR|SHA256", help="every node was held to this SKU")
    add("--require-plan", action=Once, metavar="NAME|FILE", help="every node ran this plan")
    add("--require-burn-in", action=Once, metavar="TIME", help="no burn-in was shorter. Default: that plan's")
    add("--max-age", metavar="TIME", help="no result is older, such as 30d or 12h")
    add("--this-node", action="store_true", help="this machine has the very GPUs that were certified")
    add(
        "--rejudge",
        action=Once,
        metavar="SKU|DIR",
        help="judge the stored measurements by this SKU's limits, and exit by that verdict",
    )
    add("--out", type=Path, metavar="DIR", help="for the rejudgement")
    add("--sign", type=Path, metavar="KEY", help="sign the rejudgement with this SSH key")
    command.set_defaults(run=_verify)

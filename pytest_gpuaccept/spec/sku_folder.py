"""A folder of a site's SKU files: which of its files are SKUs, and which are only there to be extended."""

from dataclasses import dataclass
from pathlib import Path

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.spec import yamlfile
from pytest_gpuaccept.spec.gpu_model import GPU_MODELS, GpuModelFile
from pytest_gpuaccept.spec.lookup import MAX_PARENTS
from pytest_gpuaccept.spec.plan import PLANS, PlanFile
from pytest_gpuaccept.spec.sku import SKUS, Sku, load_sku, load_sku_file
from pytest_gpuaccept.spec.sku_file import SkuFile
from pytest_gpuaccept.spec.waivers import WaiverEntry

_OF_A_SKU = set(SkuFile.__struct_fields__)
A_PLAN, WAIVERS = "a plan", "waivers"
_OTHER_KINDS = {
    "a GPU model": (set(GpuModelFile.__struct_fields__), GPU_MODELS),
    A_PLAN: (set(PlanFile.__struct_fields__), PLANS),
    WAIVERS: ({"waivers"}, None),
}
_A_BASE = "a base for other files"


@dataclass(frozen=True)
class SkuFolder:
    path: Path
    skus: dict[Path, Sku]  # By file, in the order of their names.
    bases: tuple[Path, ...] = ()  # The files that only other files extend.


def folder_named(reference: str) -> Path | None:
    """A shipped name or a file wins over a folder of the same name. With a slash at its end, it is the folder."""
    if not reference or SKUS.find(reference) or GPU_MODELS.find(reference):
        return None
    try:
        path = Path(reference).expanduser()
        return path if path.is_dir() else None
    except (OSError, RuntimeError, ValueError):
        return None


def yaml_files(folder: Path) -> list[Path]:
    """Without hidden files, an editor's own, and what lies in subfolders. Links are followed."""
    try:
        named = [path for path in sorted(folder.iterdir()) if path.suffix.lower() in (".yaml", ".yml")]
    except OSError as error:
        raise BadInput(f"{folder}: cannot be read: {error.strerror}.") from None
    return [path for path in named if not path.name.startswith((".", "#", "~")) and not path.is_dir()]


def _as_far_as_readable(file: Path) -> yamlfile.Tree:
    try:
        return yamlfile.parse(file, "waivers")[0]
    except BadInput:
        return yamlfile.Tree(None, file, 1)


def _with_parents(file: Path) -> list[yamlfile.Tree]:
    """As far as they are the site's own. What is wrong with them shows when the file is loaded."""
    chain = [_as_far_as_readable(file)]
    while pointer := chain[-1].entries.get("extends"):
        parent = SKUS.find(str(pointer.value), pointer.file.parent)
        if parent is None or parent in SKUS.files.values():
            break
        if len(chain) > MAX_PARENTS:  # A loop, in which no file may pass for the base of the others.
            return chain[:1]
        chain.append(_as_far_as_readable(parent))
    return chain


def _other_kind(chain: list[yamlfile.Tree]) -> str | None:
    """What the file is, if all its keys are of another kind of file. A SKU with a slip must not pass for one."""
    keys = {key for tree in chain for key in tree.entries}
    root = chain[-1].entries.get("extends")
    if root and SKUS.find(str(root.value)) in SKUS.files.values():
        return None
    for kind, (its_keys, shipped) in _OTHER_KINDS.items():
        extends_one = root and shipped and shipped.find(str(root.value)) in shipped.files.values()
        if keys <= its_keys and (keys - _OF_A_SKU or extends_one):
            return kind
    return None


def meant_as(file: Path) -> str | None:
    """A_PLAN or WAIVERS, if the file is more like those than like a SKU, whatever its slips."""
    chain = _with_parents(file)
    parent = str(root.value) if (root := chain[-1].entries.get("extends")) else ""
    if PLANS.find(parent) in PLANS.files.values():
        return A_PLAN
    if any(each.find(parent) in each.files.values() for each in (SKUS, GPU_MODELS)):
        return None
    its_keys = {
        None: {*_OF_A_SKU, *GpuModelFile.__struct_fields__},
        A_PLAN: set(PlanFile.__struct_fields__),
        WAIVERS: {"waivers", "waiver", *WaiverEntry.__struct_fields__},
    }
    keys = {key.lower() for tree in chain for key in tree.entries}
    return max(its_keys, key=lambda kind: len(keys & its_keys[kind]))  # The first, if they are level.


def is_a_part_of_plans(file: Path) -> bool:
    """It has no checks of its own, and a file beside it extends it."""
    if not {"extends", "checks", "stages"}.isdisjoint(_as_far_as_readable(file).entries):
        return False
    parents = (tree.file for other in yaml_files(file.parent) for tree in _with_parents(other)[1:])
    return file.resolve() in map(Path.resolve, parents)


def roles(folder: Path) -> dict[Path, str | None]:
    """Each file, with what it is if it is no SKU of the folder."""
    chains = {file: _with_parents(file) for file in yaml_files(folder)}
    extended = {parent.file.resolve() for chain in chains.values() for parent in chain[1:]}
    found = {}
    for file, chain in chains.items():
        is_a_base = file.resolve() in extended and "recognise" not in chain[0].entries
        found[file] = _other_kind(chain) or (_A_BASE if is_a_base else None)
    return found


def load_folder(folder: Path) -> SkuFolder:
    """A mistake in any file stops it, since that file might be the node's."""
    found = roles(folder)
    skus = {file: load_sku_file(file) for file, role in found.items() if not role}
    if not skus:
        raise BadInput(f"the folder {folder} holds no SKU file. Their names must end in .yaml or .yml.")
    by_name: dict[str, Path] = {}
    for file, sku in skus.items():
        if (first := by_name.setdefault(sku.name, file)) != file:
            raise BadInput(f"{first} and {file.name} are both called {sku.name}. Rename one SKU, or remove its file.")
    return SkuFolder(folder, skus, tuple(file for file, role in found.items() if role is _A_BASE))


def load_sku_or_folder(reference: str) -> Sku | SkuFolder:
    folder = folder_named(reference)
    return load_folder(folder) if folder else load_sku(reference)

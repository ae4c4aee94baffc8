"""Finds all the mistakes of a SKU or GPU model file, for `gpuaccept sku check`.

Loading stops at the first step that finds one. So each section or limit with a mistake is left out in turn, and the
rest is loaded again.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.spec import yamlfile
from pytest_gpuaccept.spec.gpu_model import GPU_MODELS, GpuModelFile
from pytest_gpuaccept.spec.lint import lint, unit_warnings
from pytest_gpuaccept.spec.sku import SKUS, Folders, Sku, load_sku
from pytest_gpuaccept.spec.yamlfile import MOST_MISTAKES, Mistake, Mistakes, Tree

# Limits are held against the peaks that follow from these. Without one, they would be held against another machine's.
_DECIDE_THE_PEAKS = {"extends", "gpus", "nics", "gpu_model", *GpuModelFile.__struct_fields__} - {"memory", "limits"}
_OF_LIMITS = ("limits", "by_scale")


def _holds(tree: Tree, place: Tree) -> bool:
    parts = tree.value if isinstance(tree.value, list) else tree.entries.values()
    return tree is place or any(_holds(part, place) for part in parts)


def _key_of(place: Tree, tree: Tree) -> str | None:
    """A section that was merged with its parent's is a new tree on the same line."""
    holding = (key for key, part in tree.entries.items() if _holds(part, place))
    on_its_line = (key for key, part in tree.entries.items() if (part.file, part.line) == (place.file, place.line))
    return next(holding, None) or next(on_its_line, None)


@dataclass
class Review:
    sku: Sku | None = None  # Without what has a mistake.
    mistakes: list[Mistake] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # Of whole files, and limits that no machine could meet.
    warnings: list[str] = field(default_factory=list)
    _trees: dict[Path, Tree] = field(default_factory=dict)
    _left_out: set[str] = field(default_factory=set)

    @property
    def errors(self) -> list[str]:
        in_order = sorted(self.mistakes, key=lambda each: (each.place.file, each.place.line))
        return list(dict.fromkeys([*map(str, in_order), *self.problems]))

    def read(self, file: Path) -> Tree:
        if file not in self._trees:
            self._trees[file], mistakes = yamlfile.parse(file)
            self.warnings += unit_warnings(self._trees[file])
            self.mistakes += mistakes
            for mistake in mistakes:
                if _holds(self._trees[file], mistake.place):  # A key's second value is not in it.
                    self._leave_out(mistake.place)
        return self._trees[file]

    def _leave_out(self, place: Tree) -> bool:
        tree = self._trees.get(place.file)
        if not tree or place is tree or not (key := _key_of(place, tree)):
            return False
        section = tree.entries[key]
        if key in _OF_LIMITS and section is not place and (entry := _key_of(place, section)):
            del section.entries[entry]
            return True
        if key == "extends":  # Without its parent, a file's other sections may not agree with each other.
            for name in [name for name in tree.entries if name not in _OF_LIMITS]:
                del tree.entries[name]
        else:
            del tree.entries[key]
        if key == "vendor":  # They would be held against the default one.
            tree.entries.pop("target", None)
            tree.entries.pop("relatives", None)
        tree.entries.pop("unsourced", None)  # It may name what is gone now.
        self._left_out.add(key)
        return True

    def load(self, reference: str) -> None:
        skus, models = (replace(each, read=self.read) for each in (SKUS, GPU_MODELS))
        while not self.sku and len(self.mistakes) < MOST_MISTAKES:
            try:
                self.sku = load_sku(reference, Folders(skus, models))
            except Mistakes as found:
                self.mistakes += found.every
                left_out = [self._leave_out(mistake.place) for mistake in found.every]
                if not any(left_out):
                    return
        if not self.sku:
            self.problems.append("There may be more. Mend these, and check again.")
        elif self._left_out.isdisjoint(_DECIDE_THE_PEAKS):
            self.problems += lint(self.sku)


def review(reference: str) -> Review:
    found = Review()
    try:
        found.load(reference)
    except BadInput as error:
        found.problems.append(str(error))
    return found

"""What may happen to a folder of results."""

import os
import shutil
from pathlib import Path

DECISIVE = ("result.json", "fleet.json", "fleet-run.json", "SHA256SUMS")


def damage(folder, outside, chance):
    """One accident, mostly to a file that bears on the verdict. Returns what it was."""
    files = sorted(Path(top, name) for top, _, names in os.walk(folder) for name in names)
    files = [path for path in files if not path.is_symlink()]
    path = chance.choice(chance.choice([files, *[[each for each in files if each.name in DECISIVE] or files] * 3]))
    other = chance.choice([each for each in files if each.name == path.name and each != path] or files)
    content = path.read_bytes()
    how = chance.choice(["remove", "remove", "cut", "cut at a line", "swap", "overwrite", "link", "link its folder"])
    if how == "cut":
        path.write_bytes(content[: chance.randint(0, len(content))])
    elif how == "cut at a line":
        path.write_bytes(b"".join((lines := content.splitlines(True))[: chance.randint(0, len(lines))]))
    elif how in ("swap", "overwrite"):
        path.write_bytes(other.read_bytes())
        if how == "swap":
            other.write_bytes(content)
    elif how == "link its folder" and path.parent != folder:
        shutil.rmtree(path.parent)
        path.parent.symlink_to(outside)
    else:
        path.unlink()
        if how == "link":
            path.symlink_to(chance.choice([other, outside / path.name]))
    return how, str(path.relative_to(folder)), str(other.relative_to(folder))

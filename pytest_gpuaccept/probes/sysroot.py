"""The tree that holds sys/ and proc/. What is absent or unreadable is None."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuaccept.core.text import natural_order, parse_ranges


@dataclass(frozen=True)
class Sysroot:
    path: Path = Path("/")

    def __truediv__(self, name: str) -> "Sysroot":
        return Sysroot(self.path / name.lstrip("/"))

    def text(self, name: str) -> str | None:
        try:
            return (self / name).path.read_text(errors="replace").strip("\0 \t\n")
        except (OSError, ValueError):
            return None

    def integer(self, name: str, base: int = 10) -> int | None:
        try:
            return int(self.text(name) or "", base)
        except ValueError:
            return None

    def ranges(self, name: str) -> tuple[int, ...]:
        try:
            return parse_ranges(self.text(name) or "")
        except ValueError:
            return ()

    def search(self, name: str, pattern: str) -> str | None:
        found = re.search(pattern, self.text(name) or "", re.MULTILINE)
        return found[1].strip() if found else None

    def exists(self, name: str) -> bool:
        try:
            return (self / name).path.exists()
        except OSError:
            return False

    def is_refused(self, name: str) -> bool:
        """Whether the file is there, but this user may not read it."""
        return self.exists(name) and not os.access((self / name).path, os.R_OK)

    def names(self, folder: str = "", pattern: str = ".*") -> list[str]:
        """The entries of a folder, with mlx5_2 before mlx5_10."""
        try:
            entries = [entry.name for entry in (self / folder).path.iterdir()]
        except OSError:
            return []
        return natural_order(name for name in entries if re.fullmatch(pattern, name))

    def link(self, name: str) -> str | None:
        """The last part of a symbolic link's target."""
        try:
            return (self / name).path.readlink().name
        except OSError:
            return None

    @property
    def files(self) -> "Sysroot":
        """Where software and data are. A container that mounts only the host's sys/ and proc/ has its own."""
        return self if self.exists("usr") else Sysroot()

    @property
    def is_this_machine(self) -> bool:
        """False for a saved tree, of which this machine's tools and kernel can say nothing."""
        boot_id = "proc/sys/kernel/random/boot_id"
        return self == Sysroot() or (self.text(boot_id) or "none") == Sysroot().text(boot_id)

    @property
    def is_container(self) -> bool:
        return self.exists(".dockerenv") or self.exists("run/.containerenv")

"""Folders and archives from their files by name. None stands for an empty folder, and a string for a link."""

import io
import tarfile
import zipfile


def tar(members, mode="w:gz"):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode=mode) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if content is None:
                member.type, content = tarfile.DIRTYPE, b""
            elif isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def zipped(members):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(f"{name}/" if content is None else name, content or b"")
    return packed.getvalue()


def write(folder, members):
    for name, content in members.items():
        (folder / name if content is None else (folder / name).parent).mkdir(parents=True, exist_ok=True)
        if content is not None:
            (folder / name).write_bytes(content)

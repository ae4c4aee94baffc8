"""What a node says, as the controller reads it."""

import contextlib
import io
import sys
import tarfile
from pathlib import Path

from pytest_gpuaccept.fleet.transport import wire


def test_a_line_that_is_completed_during_the_reading_arrives_whole(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    (home / "file").write_text("whole")
    said = b"".join(wire.closing_lines("n1", home, 0))
    (tmp_path / "n1.out").write_bytes(said)

    class Growing(list):
        def seek(self, _):
            pass

    listener, pieces = wire.Listener(["n1"], tmp_path), Growing([said[:30], *said[30:].splitlines(keepends=True)])
    with monkeypatch.context() as patched:
        patched.setattr(Path, "open", lambda *_: contextlib.nullcontext(pieces))
        listener.catch_up()
    listener.catch_up()

    assert listener.outputs["n1"].unpack(tmp_path / "arrived") and (tmp_path / "arrived/file").read_text() == "whole"
    assert not listener.other_lines


def heard(tmp_path, lines):
    (tmp_path / "n1.out").write_bytes(b"Welcome\n" + b"".join(b"0: " + line for line in lines))
    (listener := wire.Listener(["n1"], tmp_path)).catch_up()
    return listener.outputs["n1"]


def test_files_arrive_among_other_output_and_only_whole(tmp_path):
    (sent := tmp_path / "sent").mkdir()
    (sent / "file").write_bytes(content := Path(sys.executable).read_bytes()[:20_000])
    (sent / "link").symlink_to("/etc/passwd")
    lines = list(wire.closing_lines("n1", sent, 0))

    assert not heard(tmp_path, lines[1:]).unpack(tmp_path / "cut") and not (tmp_path / "cut").exists()
    assert heard(tmp_path, lines).unpack(tmp_path / "got")
    assert {path.name: path.read_bytes() for path in (tmp_path / "got").iterdir()} == {"file": content}


def test_a_node_cannot_write_outside_its_folder(tmp_path):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name in ("../above", str(tmp_path / "absolute"), "inside"):
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    packed.seek(0)

    wire._extract(tarfile.open(fileobj=packed), tmp_path / "got")  # noqa: SIM115

    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["inside"]

"""Sealing a folder, and what breaks a seal."""

import hashlib
import os
from pathlib import Path

import pytest

from pytest_gpuaccept.record import seal as sealing
from pytest_gpuaccept.record import signature
from pytest_gpuaccept.record.seal import inspect, listed_digests, seal, sealed_digests, sha256_of, why_untrusted

RESULT, SUMS, SIG, PUB = "result.json", "SHA256SUMS", "SHA256SUMS.sig", "SHA256SUMS.pub"
OF_X = hashlib.sha256(b"x").hexdigest()
MIB = 2**20


def write(folder, *names, text="x"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def sparse(file, size):
    with file.open("wb") as opened:
        opened.truncate(size)


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "out", RESULT, "evidence/a.log")
    return tmp_path / "out"


@pytest.fixture
def unread(monkeypatch):
    """Large files are not hashed."""
    monkeypatch.setattr(sealing, "sha256_of", lambda _: OF_X)


@pytest.fixture
def keys(monkeypatch):
    """A signature is the name of its key, and the digest of the message."""

    def sign(message, key):
        return f"{key} {hashlib.sha256(message).hexdigest()}".encode()

    def key_of(signed):
        return signed.decode().rpartition(" ")[0] or None

    monkeypatch.setattr(signature, "sign", sign)
    monkeypatch.setattr(signature, "public_key_of", key_of)
    monkeypatch.setattr(signature, "fingerprint", str.upper)
    monkeypatch.setattr(
        signature, "is_valid", lambda message, file: file.read_bytes() == sign(message, key_of(file.read_bytes()))
    )


def test_a_file_is_hashed_to_its_end(tmp_path):
    sparse(tmp_path / "large", MIB + 1)

    assert sha256_of(tmp_path / "large") == hashlib.sha256(bytes(MIB + 1)).hexdigest()


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("a b", "{}  a b"),
        ("evidence/a.log", "{}  evidence/a.log"),
        ("-", "{}  ./-"),
        ("a\nb", "\\{}  a\\nb"),
        ("a\rb", "\\{}  a\\rb"),
        ("a\\nb", "\\{}  a\\\\nb"),
    ],
)
def test_a_name_is_spelled_as_sha256sum_reads_it(tmp_path, name, line):
    write(tmp_path, name)

    assert seal(tmp_path) is None and (tmp_path / SUMS).read_text() == line.format(OF_X) + "\n"
    assert inspect(tmp_path) == sealing.Inspection([], {name: OF_X}, None)


@pytest.mark.parametrize(
    ("change", "problems"),
    [
        (lambda out: write(out, RESULT, text="y"), ["changed: result.json"]),
        (lambda out: (out / "evidence/a.log").unlink(), ["removed: evidence/a.log"]),
        (lambda out: write(out, "new", text=""), ["added, or never sealed: new"]),
        (lambda out: write(out, ".gpuaccept.lock", ".request-stop", "evidence/.gpuaccept.lock", text=""), []),
        (lambda out: write(out, ".gpuaccept.lock"), ["added, or never sealed: .gpuaccept.lock"]),
        (lambda out: (out / ".request-1").symlink_to(RESULT), ["added, or never sealed: .request-1"]),
        (lambda out: (out / SIG).symlink_to(RESULT), ["added, or never sealed: SHA256SUMS.sig"]),
        (lambda out: write(out, SUMS, text=(out / SUMS).read_text() + "\n"), ["changed: SHA256SUMS"]),
        (lambda out: write(out, SUMS, text=""), ["changed: SHA256SUMS"]),
    ],
)
def test_what_breaks_a_seal(folder, change, problems):
    seal(folder)
    change(folder)

    assert inspect(folder).problems == problems


def test_a_link_to_the_same_content_is_a_change(folder):
    seal(folder)
    (folder / RESULT).unlink()
    (folder / RESULT).symlink_to("evidence/a.log")

    assert inspect(folder).problems == ["changed: result.json"]


@pytest.mark.parametrize(
    ("make", "says", "digests"),
    [
        (lambda file: None, "there is no SHA256SUMS", None),
        (lambda file: file.write_text("nonsense"), "changed: SHA256SUMS", {}),
        (lambda file: file.symlink_to("nowhere"), "cannot be read", {}),
        (lambda file: file.write_text(f"{OF_X}  {RESULT}\n"), "added", {RESULT: OF_X}),
    ],
)
def test_a_missing_seal_is_told_from_a_damaged_one(folder, make, says, digests):
    make(folder / SUMS)

    assert inspect(folder).problems[0].startswith(says) and sealed_digests(folder) == digests


@pytest.mark.parametrize(("digest", "problems"), [(OF_X, []), ("0" * 64, ["changed: result.json"])])
def test_the_digests_of_an_outer_seal_are_taken_as_they_are(folder, digest, problems):
    seal(folder)

    assert inspect(folder, {RESULT: digest, "evidence/a.log": OF_X, SUMS: "", SIG: ""}).problems == problems


@pytest.mark.parametrize(
    ("aside", "name", "left", "problems"),
    [
        ("earlier-1", "notes.txt", "x", []),
        ("earlier-1", "notes.txt", "y", ["changed: notes.txt"]),
        ("earlier-1", "notes.txt", None, ["removed: notes.txt"]),
        ("earlier-1", "evidence/a.log", "x", ["removed: evidence/a.log"]),
        ("earlier-1", "../notes.txt", "x", ["removed: ../notes.txt"]),
        ("copy", "notes.txt", "x", ["removed: notes.txt"]),
    ],
)
def test_a_run_that_was_moved_aside_finds_the_users_files_where_they_were(folder, aside, name, left, problems):
    write(folder / aside, SUMS, text=f"{OF_X}  {name}\n")
    if left:
        write(folder, name, text=left)

    assert inspect(folder / aside).problems == problems


@pytest.mark.parametrize(
    ("name", "size", "own", "why"),
    [
        (RESULT, 64 * MIB, None, None),
        (RESULT, 64 * MIB + 1, None, "no plain file"),
        ("evidence/result.json", 64 * MIB + 1, None, "no plain file"),
        ("fleet.json", 1024 * MIB, None, None),
        ("fleet.json", 1024 * MIB + 1, None, "no plain file"),
        ("dump", 256 * MIB, [RESULT, "evid*"], None),
        ("dump", 256 * MIB + 1, [RESULT, "evid*"], "the other files are too many or too large"),
        ("dump", 256 * MIB + 1, ["du*"], None),
        ("dump", 256 * MIB + 1, None, None),
    ],
)
def test_what_is_too_large_is_left_out(folder, unread, name, size, own, why):
    sparse(folder / name, size)
    said = seal(folder, own=own)

    assert said.startswith(f"Not sealed: {name} ({why}).") if why else said is None
    assert sealed_digests(folder).keys() == {RESULT, "evidence/a.log", name} - ({name} if why else set())


@pytest.mark.parametrize(("count", "sealed"), [(2000, 2002), (2001, 2)])
def test_2000_other_files_are_sealed(folder, unread, count, sealed):
    for number in range(count):
        os.link(folder / RESULT, folder / str(number))
    seal(folder, own=[RESULT, "evidence"])

    assert len(sealed_digests(folder)) == sealed


def test_three_of_the_links_that_are_left_out_are_named(folder):
    for name in "abcd":
        (folder / name).symlink_to(RESULT)

    assert "c (no plain file) and 1 more. `gpuaccept verify` refuses" in seal(folder, own=[RESULT])


def test_only_another_file_may_be_left_out_as_unreadable(folder, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)

    assert seal(folder, own=[RESULT]).startswith("Not sealed: evidence/a.log (unreadable).")


@pytest.mark.parametrize(
    ("mode", "own", "is_left_out"),
    [("a", None, True), ("a", [RESULT], True), ("r", None, False), ("a", [RESULT, "evidence"], False)],
)
def test_a_log_that_another_process_writes_is_left_out(folder, monkeypatch, mode, own, is_left_out):
    monkeypatch.setattr(os, "getpid", lambda: 0)  # So that this process is another.
    with (folder / "evidence/a.log").open(mode):
        said = seal(folder, own=own)

    assert "evidence/a.log (still being written)" in said if is_left_out else said is None


def test_a_file_that_the_run_itself_still_has_open_is_sealed(folder):
    with (folder / "evidence/a.log").open("a"):
        assert seal(folder) is None


def sign_again(folder, key):
    (folder / SIG).write_bytes(signature.sign((folder / SUMS).read_bytes(), key))


@pytest.mark.parametrize(
    ("key", "change", "signer", "problems"),
    [
        ("ours", lambda out: None, "OURS", []),
        ("ours", lambda out: (out / SIG).unlink(), None, ["removed: SHA256SUMS.sig"]),
        ("ours", lambda out: (out / PUB).unlink(), "OURS", ["removed: SHA256SUMS.pub"]),
        ("ours", lambda out: write(out, SIG), None, ["SHA256SUMS.sig is no signature of this SHA256SUMS"]),
        (
            "ours",
            lambda out: write(out, SIG, text="ours 0"),
            None,
            ["SHA256SUMS.sig is no signature of this SHA256SUMS"],
        ),
        (
            "ours",
            lambda out: sign_again(out, "theirs"),
            None,
            ["SHA256SUMS.sig was made by another key than SHA256SUMS.pub"],
        ),
        ("ours", seal, None, []),
        (None, lambda out: sign_again(out, "theirs"), "THEIRS", []),
    ],
)
def test_a_signature_cannot_be_taken_away_or_replaced_unnoticed(folder, keys, key, change, signer, problems):
    seal(folder, key and Path(key), own=[RESULT])
    change(folder)
    found = inspect(folder)

    assert (found.signer, found.problems) == (signer, problems)


def test_a_seal_that_cannot_be_written_leaves_nothing_of_itself(folder, keys, monkeypatch):
    def failing(_):
        raise OSError("the disk has gone")

    seal(folder)
    monkeypatch.setattr(sealing, "sha256_of", failing)
    with pytest.raises(OSError, match="the disk has gone"):
        seal(folder, Path("ours"))

    assert not list(folder.glob("SHA256SUMS*"))


def test_a_seal_that_was_made_by_hand_still_lists_its_records(folder):
    write(folder, SUMS, text=f"{OF_X} *./result.json\n{OF_X}  n1/result.json\r\n{OF_X}  my-result.json\n{OF_X[:9]}")

    assert listed_digests(folder, RESULT) == {RESULT: OF_X, "n1/result.json": OF_X}


@pytest.mark.parametrize(
    ("name", "beside", "passes", "says"),
    [
        (RESULT, {}, True, None),
        (RESULT, {SUMS: f"{OF_X}  {RESULT}\n"}, True, None),
        (RESULT, {SUMS: f"{'0' * 64}  {RESULT}\n"}, False, "changed after its run was sealed"),
        (RESULT, {SUMS: "nonsense"}, True, "missing or damaged"),
        (RESULT, {SUMS: "nonsense"}, False, None),
        (RESULT, {SIG: ""}, True, "missing or damaged"),
        (RESULT, {"resolved-plan.yaml": ""}, True, "missing or damaged"),
        ("copy.json", {SUMS: "nonsense"}, True, None),
    ],
)
def test_a_record_that_passes_must_be_in_the_seal_that_its_run_made(folder, name, beside, passes, says):
    for other, text in beside.items():
        write(folder, other, text=text)
    why = why_untrusted(folder / name, OF_X, passes=passes)

    assert says in why if says else why is None

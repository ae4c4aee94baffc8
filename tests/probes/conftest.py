import tarfile

import pytest

from pytest_gpuaccept.probes.sysroot import Sysroot


@pytest.fixture
def saved(recorded, tmp_path):
    def unpack(name):
        with tarfile.open(recorded / f"sysfs/{name}.tar.gz") as archive:
            archive.extractall(tmp_path / name, **{"filter": "tar"} if hasattr(tarfile, "tar_filter") else {})
        return Sysroot(tmp_path / name)

    return unpack


@pytest.fixture
def tree(tmp_path):
    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
        return Sysroot(tmp_path)

    return write

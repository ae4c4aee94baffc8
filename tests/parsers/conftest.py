import pytest


@pytest.fixture(scope="session")
def manifest(recorded):
    """For a folder: each file's name, text and expected reading."""
    rows = [line.split("\t") for line in (recorded / "MANIFEST.tsv").read_text().splitlines()[1:]]

    def files(folder):
        found = [
            (row[0].partition("/")[2], (recorded / row[0]).read_text(), row[-1])
            for row in rows
            if row[0].startswith(f"{folder}/")
        ]
        assert found
        return found

    return files

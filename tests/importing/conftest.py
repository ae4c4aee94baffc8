import pytest

from tests.helpers.imported import recognised


@pytest.fixture
def sent(tmp_path):
    """Imports a text as one file."""

    def judge(text, sku=None):
        (tmp_path / "sent").write_text(text)
        return recognised(tmp_path / "sent", sku)

    return judge

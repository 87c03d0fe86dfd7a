import pytest

from tests.upgrade.releases import RELEASES, ReleasedCode


@pytest.fixture(scope="session", params=RELEASES, ids=lambda release: release[:7])
def release(request, tmp_path_factory):
    return ReleasedCode(request.param, tmp_path_factory.mktemp("release"))

from pkgutil import resolve_name

import pytest

from cdc.backends import BACKENDS


@pytest.mark.parametrize("backend", BACKENDS, ids=lambda backend: backend.package)
def test_all_that_a_backend_names_exists(backend):
    for name in filter(None, (backend.checks, backend.routes)):
        assert callable(resolve_name(f"{backend.package}.{name}"))
    for kind in backend.kinds:
        assert callable(resolve_name(f"{backend.package}.{kind.builds}"))

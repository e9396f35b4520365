import functools
import shutil

import pytest

from tests.install.environments import install


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """`installed(version, way)` gives an environment, made once. Tests must not change it."""
    home = tmp_path_factory.mktemp("environments")

    @functools.cache
    def installed(version="3.11", way="wheel"):
        return install(home / f"{version}-{way}", version, way)

    yield installed
    shutil.rmtree(home)

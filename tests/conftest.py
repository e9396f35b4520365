import pytest
from hypothesis import HealthCheck, settings

from daskdedup.execute.local import local_client
from daskdedup.execute.resources import Resources

settings.register_profile("default", deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("default")


@pytest.fixture(scope="session")
def client():
    """A real cluster of two threads in this process. It is not the default client."""
    with local_client(Resources(workers=1, threads=2, memory=4 * 10**9), processes=False) as local:
        yield local[0]

import pytest

from tests.support.kafka import Cluster


@pytest.fixture(scope="module")
def cluster(certificates):
    with Cluster("num.partitions=5", certificates=certificates) as cluster:
        yield cluster


@pytest.fixture
def kafka(cluster, project):
    """The project's [kafka] leads to it through `kafka.link`."""
    project.use(kafka=cluster.link)
    yield cluster
    cluster.link.thaw()

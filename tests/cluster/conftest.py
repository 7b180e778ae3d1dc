import pytest

from tests.support.clusters import Cluster
from tests.support.fleet_jobs import FleetJob
from tests.support.network import Network

# A node that was killed refuses connections, and so is found dead in seconds. One that is only
# slow has the usual ten seconds for each answer.
QUICK_HEALTH_CHECKS = {
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "400",
}


@pytest.fixture(scope="module")
def bare_cluster(pytestconfig):
    network = Network() if pytestconfig.getoption("--namespaces") else None
    cluster = Cluster(network=network, **QUICK_HEALTH_CHECKS)
    yield cluster
    cluster.close()


@pytest.fixture
def nodes(bare_cluster):
    """Makes the cluster have just these, by host: a SKU, or the arguments of `Cluster.add`."""
    cluster = bare_cluster
    made = vars(cluster).setdefault("made", {})

    def arrange(**wanted):
        for host in set(cluster.hosts) - {"head"}:
            if wanted.get(host) != made.get(host):
                cluster.kill(host)
        for host, given in wanted.items():
            if host not in cluster.hosts:
                made[host] = given
                cluster.add(host, **{"sku": given} if isinstance(given, str) else given)
        cluster.await_nodes()
        return cluster

    yield arrange
    for process in cluster.submitters:
        process.kill()


@pytest.fixture
def make_job(tmp_path, faulty_library):
    def make(*arguments, name="", library=faulty_library, **options):
        (tmp_path / name).mkdir(exist_ok=True)
        return FleetJob(tmp_path / name, library, *arguments, **options)

    return make

import threading
import traceback

import costly
import numpy as np
import pytest
from costly import Regression, Rounds, bits, fit

import posteriori as po

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, scheduler_kwargs={"dashboard": False}, **local
    )
    with cluster, distributed.Client(cluster) as client:
        yield client


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_cluster_gives_the_same_bits_and_fills_a_checkpoint(client, tmp_path, vectorized):
    options = {"vectorized": vectorized, "method": Rounds(2500)}
    expected, path, again = bits(fit(**options)), tmp_path / "run.db", Regression()
    assert bits(fit(executor=client.get_executor(), checkpoint=path, **options)) == expected
    assert bits(fit(again, checkpoint=path, **options)) == expected
    assert again.count <= 5


@pytest.mark.filterwarnings("error:Sending large graph")
def test_both_workers_work_and_large_data_travels_a_few_times(client, tmp_path):
    data = costly.Travelled(str(tmp_path / "log")), np.ones(2_000_000)
    density = Regression(pause=0.002)
    fit(lambda x: data and density(x), executor=client.get_executor(), method=Rounds(20))
    arrivals = (tmp_path / "log").read_text().split()
    workers = [str(pid) for pid in client.run(costly.os.getpid).values()]
    assert all(1 <= arrivals.count(pid) <= 4 for pid in workers)


def test_an_exception_comes_back_with_its_traceback_and_the_parameters(client):
    def my_solver(x):
        raise KeyError("code 7")

    with pytest.raises(KeyError, match=r"code 7'\nRaised by the log density at x=\[") as caught:
        fit(my_solver, executor=client.get_executor())
    assert "in my_solver" in "".join(traceback.format_exception(caught.value))


def test_a_function_that_cannot_be_pickled_says_so(client):
    lock = threading.Lock()
    with pytest.raises(po.TargetError, match="cannot be pickled"):
        fit(lambda x: lock and -x @ x, executor=client.get_executor())


def test_the_client_itself_gets_advice(client):
    with pytest.raises(po.TargetError, match=r"client.get_executor\(\)"):
        fit(executor=client)


def test_a_killed_worker_costs_nothing(client, tmp_path):
    function = costly.dying_once(tmp_path / "died")
    assert bits(fit(function, executor=client.get_executor())) == bits(fit())
    assert (tmp_path / "died").exists()

import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from costly import Regression, bits, fit, press_ctrl_c

import posteriori as po


def interrupted(density, *arguments, **options):
    with pytest.raises(KeyboardInterrupt) as caught:
        fit(density, *arguments, **options)
    assert isinstance(caught.value, po.Interrupted)
    return caught.value


def test_it_carries_the_latest_result_as_unconverged():
    stopped = interrupted(Regression(450, press_ctrl_c))
    posterior = stopped.posterior
    assert not posterior.converged
    assert "interrupted" in str(posterior)
    assert 400 <= posterior.evaluations == stopped.evaluations < 450
    estimate = posterior.mean("x")
    assert (abs(estimate.value - fit().mean("x").value) < 4 * estimate.error).all()
    assert interrupted(Regression(5, press_ctrl_c)).posterior is None
    assert type(pickle.loads(pickle.dumps(stopped))) is KeyboardInterrupt


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("recorded", [False, True])
def test_resume_repeats_no_finished_work_and_gives_the_same_bits(tmp_path, vectorized, recorded):
    density = Regression(450, press_ctrl_c)
    path = tmp_path / "run.db" if recorded else None
    stopped = interrupted(density, vectorized, rng=np.random.default_rng(1), checkpoint=path)
    before = density.count
    resumed = stopped.resume()
    assert bits(resumed) == bits(fit(None, vectorized))
    assert density.count - before <= resumed.evaluations - 400 + 5


def test_slow_evaluations_within_a_batch_are_kept():
    assert interrupted(Regression(6, press_ctrl_c, pause=0.03)).evaluations == 5


def test_a_resumed_run_can_be_interrupted_and_resumed_again():
    density = Regression(250, press_ctrl_c)
    stopped = interrupted(density)
    density.at = 520
    with pytest.raises(po.Interrupted) as caught:
        stopped.resume()
    before = density.count
    resumed = caught.value.resume()
    assert bits(resumed) == bits(fit())
    assert density.count - before <= resumed.evaluations - 400 + 5


def test_resume_notices_data_that_changed_meanwhile():
    density = Regression(450, press_ctrl_c)
    stopped = interrupted(density)
    density.shift = 0.1
    with pytest.raises(po.CheckpointError, match="other data"):
        stopped.resume()


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("recorded", [False, True])
def test_the_work_can_be_saved_as_a_checkpoint(tmp_path, vectorized, recorded):
    first, path = tmp_path / "first.db" if recorded else None, tmp_path / "saved.db"
    stopped = interrupted(Regression(450, press_ctrl_c), vectorized, checkpoint=first)
    stopped.save(path)
    with pytest.raises(po.CheckpointError, match="already holds"):
        stopped.save(path)
    again = Regression()
    resumed = fit(again, vectorized, rng=None, checkpoint=path)
    assert bits(resumed) == bits(fit(None, vectorized))
    assert again.count <= resumed.evaluations - 400 + 5


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except FileNotFoundError, ProcessLookupError:
        return False


STUCK = """
import os, signal, time
from costly import *
signal.signal(signal.SIGINT, signal.default_int_handler)
def stuck(x):
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(600)
try:
    fit(stuck, workers=2)
except po.Interrupted:
    print("interrupted", flush=True)
    input()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("by_ctrl_c", [True, False])
def test_no_worker_outlives_ctrl_c_or_a_kill(by_ctrl_c):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command, folder = [sys.executable, "-c", STUCK], Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=folder, text=True, start_new_session=True, **pipes) as run:
        workers = [int(run.stdout.readline()) for _ in range(2)]
        assert all(map(is_running, workers))
        if by_ctrl_c:
            os.killpg(run.pid, signal.SIGINT)
            assert run.stdout.readline() == "interrupted\n"
            assert not any(map(is_running, workers))
            assert run.communicate("\n", timeout=60) == ("", "")
        else:
            run.kill()
            deadline = time.monotonic() + 60
            while any(map(is_running, workers)) and time.monotonic() < deadline:
                time.sleep(0.05)
            assert not any(map(is_running, workers))

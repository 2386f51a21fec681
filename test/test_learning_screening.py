"""`keyhole evaluate`: its statistics, its report, and its results across processes."""

# ruff: noqa: F811

import json
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest
from scipy import stats

from keyhole.learning import cluster, statistics
from keyhole.learning.tasks import ANATOMIES_PER_SPLIT
from test_commands import keyhole  # noqa: F401

SHORT = ("catheter", "--max-steps", "10")
MORTAL = """
import os, signal, sys, time
from pathlib import Path

class Policy:
    def reset(self, seed):
        log = Path(__file__).with_name("log")
        if log.exists():
            node = sys.modules["ray"].get_runtime_context().get_node_id() if "ray" in sys.modules else "here"
            with log.open("a") as file:
                print(node, file=file)
            deadline = time.monotonic() + 120
            while node != "here" and len(set(log.read_text().split())) < 2 and time.monotonic() < deadline:
                time.sleep(0.05)  # until the other node has an episode too
            if len(log.read_text().split()) > 2 and not log.with_name("killed").exists():
                log.with_name("killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)

    def __call__(self, observation):
        print("a user's own output")
        return [0.06, observation["state"][4], 1.0, 0.0]
"""


def outcomes(out):
    return sorted(Path(out, "outcomes.jsonl").read_text().splitlines())


def command(*arguments, **options):
    return subprocess.run([sys.executable, "-m", "keyhole", *arguments], stdout=subprocess.PIPE, check=False, **options)


@pytest.mark.parametrize(("k", "n"), [(0, 20), (1, 1), (7, 30), (95, 100), (100, 100), (600, 1300)])
def test_the_statistics_are_scipys(k, n):
    test = stats.binomtest(k, n)
    assert statistics.wilson(k, n) == pytest.approx(test.proportion_ci(method="wilson"), abs=1e-12)
    assert statistics.mcnemar(k, n - k) == pytest.approx(test.pvalue)


def test_the_bootstrap_agrees_with_the_normal_interval():
    sample = np.random.default_rng(1).normal(size=400)
    assert statistics.mean_interval(sample) == pytest.approx(sample.mean() + np.array([-1, 1]) * 1.96 / 20, abs=0.015)


def test_policies_meet_the_same_held_out_patients_in_one_report(keyhole):
    Path("<b>$x.py").write_text("def still(observation):\n    return [0, 0, 0, 0]\n")
    policies = ("--policy", "expert", "--policy", "random", "--policy", "<b>$x.py:still")
    status, result = keyhole("evaluate", "catheter", *policies, "--episodes", 2, "--start", "near", "--max-steps", 200)
    assert (status, result["episodes"], result["successes"]) == (0, 2, 2)
    assert result["policies"][2]["against_first"] == {"won": 0, "lost": 2, "p_value": 0.5}
    assert result["policies"][2]["channels"]["remaining_route"]["median"] == pytest.approx(0.12, abs=0.01)
    rows = [json.loads(line) for line in outcomes(result["out"])]
    assert [row["anatomy"] for row in rows] == [rows[0]["anatomy"], rows[1]["anatomy"]] * 3
    assert all(int(row["anatomy"].split()[2]) >= ANATOMIES_PER_SPLIT for row in rows)
    page = Path(result["out"], "report.html").read_text()
    assert "&lt;b&gt;$x.py" in page and page.count('src="data:image/png') == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--policy", "exprt"), "no such policy"),
        (("--policy", "math:nothing"), "no callable named"),
        (("--policy", "expert", "--episodes", 0), "--episodes is from 1"),
        (("--policy", "expert", "--seed", -1), "--seed is from 0"),
        (("--policy", "expert", "--twin", "absent"), "absent"),
        (("--policy", "expert", "--resume"), "needs the --out"),
    ],
)
def test_bad_input_makes_no_folder(keyhole, arguments, cause):
    status, message = keyhole("evaluate", "catheter", *arguments)
    assert status == 2 and cause in message and not Path("runs").exists()


def test_a_killed_driver_loses_no_finished_episode(keyhole):
    Path("mortal.py").write_text(MORTAL)
    arguments = ("collect", *SHORT, "--policy", "mortal.py:Policy", "--episodes", "4", "--keep-failures")
    keyhole(*arguments, "--out", "whole")
    Path("log").touch()
    assert command(*arguments, "--out", "cut").returncode == -9 and len(outcomes("cut")) == 2
    with Path("cut/outcomes.jsonl").open("a") as log:
        log.write('{"policy": 0, "epis')
    assert "give the same to resume" in keyhole(*arguments, "--out", "cut", "--resume", "--seed", 1)[1]
    assert keyhole(*arguments, "--out", "cut", "--resume")[1]["recorded"] == 4
    assert outcomes("cut") == outcomes("whole") and len(Path("log").read_text().split()) == 3 + 2
    with h5py.File("cut/episodes.hdf5") as cut, h5py.File("whole/episodes.hdf5") as whole:
        assert all((cut[f"data/demo_{n}/actions"][()] == whole[f"data/demo_{n}/actions"][()]).all() for n in range(4))


def test_two_ray_nodes_on_loopback_give_the_results_of_one_process_though_a_worker_is_killed(keyhole):
    Path("mortal.py").write_text(MORTAL)
    arguments = ("collect", *SHORT, "--policy", "mortal.py:Policy", "--episodes", "8", "--keep-failures")
    keyhole(*arguments, "--out", "alone")
    Path("log").touch()
    with cluster.private():
        from ray.cluster_utils import Cluster

        nodes = Cluster()
        try:
            for _ in range(2):
                nodes.add_node(num_cpus=1, include_dashboard=False, object_store_memory=100_000_000)
            result = command(*arguments, "--address", nodes.address, "--out", "spread", "--json")
            own = psutil.Process().children(recursive=True)
            sockets = [socket for socket in psutil.net_connections() if socket.pid in {child.pid for child in own}]
            started = set(nodes.head_node.all_processes)
        finally:
            nodes.shutdown()
    assert (
        json.loads(result.stdout)["recorded"] == 8
        and outcomes("spread") == outcomes("alone")
        and Path("killed").exists()
    )
    assert len(set(Path("log").read_text().split())) == 2
    assert sockets and {end.ip for s in sockets for end in (s.laddr, s.raddr) if end} <= {
        "127.0.0.1",
        "::ffff:127.0.0.1",
        "::1",
    }
    assert "raylet" in started and "dashboard" not in started  # the process that would ask metadata addresses


def test_one_process_needs_no_optional_library():
    code = "import sys, keyhole.cli.learning, keyhole.learning.report, keyhole.learning.catheter_task"
    optional = "{'torch', 'ray', 'av', 'pyarrow', 'zmq', 'msgpack', 'stable_baselines3'}"
    assert (
        subprocess.run(
            [sys.executable, "-c", f"{code}; sys.exit({optional} & set(sys.modules) or 0)"], check=False
        ).returncode
        == 0
    )

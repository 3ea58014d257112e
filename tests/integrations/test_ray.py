"""Real Ray clusters, each in a network namespace of its own.

Even with usage statistics off, Ray asks cloud metadata addresses where it is running.
"""

import os
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, both_scalars, csv_rows, python, script

needs_namespace = pytest.mark.skipif(
    not shutil.which("unshare") or subprocess.run(["unshare", "-rn", "true"]).returncode != 0,
    reason="needs a network namespace",
)
pytestmark = [pytest.mark.extra, needs_namespace]


def run_cut_off(path):
    settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    command = ["-rn", sys.executable, ROOT / "tests/loopback_only.py", path]
    return python(*command, executable="unshare", env={**os.environ, **settings})


def test_two_nodes():
    source = """
        import os, numpy, ray, rllog
        from ray.cluster_utils import Cluster
        from rllog.integrations.ray import share

        def work(logger, name):
            for step in range(200):
                logger.log_scalar(name, step)
            logger.log_series("return", [1.0], [10])
            logger.log_video(name, numpy.zeros((2, 8, 8, 3), "uint8"))
            logger.with_prefix("h").log_histogram(name, [1, 2])
            return ray.get_runtime_context().get_node_id()

        @ray.remote(num_cpus=0, resources={"far": 0.1})
        class Actor:
            def work(self, logger, name):
                return work(logger, name)

            def work_until_killed(self, logger):
                work(logger, "victim")
                logger.flush()
                open("flushed", "w").close()
                while True:
                    logger.log_scalar("flood", 1.0)

        small = {"num_cpus": 1, "object_store_memory": 100 * 1024**2}
        cluster = Cluster(True, head_node_args={**small, "include_dashboard": False})
        try:
            cluster.add_node(resources={"far": 1}, **small)
            ray.init(cluster.address)
            with rllog.set_adapter("tensorboard", "run") as run:
                logger, task = share(run), ray.remote(work)
                victim, survivor = Actor.remote(), Actor.remote()
                victim.work_until_killed.remote(logger)
                near = work(logger, "driver")
                far = ray.get(task.options(resources={"far": 0.1}).remote(logger, "task"))
                while not os.path.exists("flushed"):
                    run.flush()
                ray.kill(victim)
                assert near != far == ray.get(survivor.work.remote(logger, "actor"))
            for _ in range(3):
                logger.log_scalar("too late", 1.0)
        finally:
            ray.shutdown()
            cluster.shutdown()
    """
    stderr = run_cut_off(script(source)).stderr
    assert stderr.count("is closed or out of reach") == 1
    assert "3 records of process" in stderr
    series = both_scalars("logs/run")
    series.pop("flood", None)
    assert series.pop("return") == [(9, 1), (19, 1), (29, 1), (39, 1)]
    assert series == {
        name: [(s, s) for s in range(200)] for name in ("driver", "task", "actor", "victim")
    }
    assert (
        len(csv_rows("logs/run", "media.csv")) == len(csv_rows("logs/run", "histograms.csv")) == 4
    )


def test_the_example():
    run_cut_off(ROOT / "examples/ray_rollouts.py")
    points = both_scalars("logs/ray")["episode/return"]
    assert (len(points), points[-1][0] + 1) == (60, sum(value for _, value in points))

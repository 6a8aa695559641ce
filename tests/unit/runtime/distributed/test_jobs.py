"""Real processes on loopback. A job runs all its scenarios, because starting one takes seconds.

With a GPU the ranks share it, over gloo, and launch real kernels.
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("scenarios.py")
LIMIT_SECONDS = 240


def run_job(folder, size, commands):
    """`commands` has an argument list and more environment variables for each process."""
    paths = [str(SCRIPT.parents[2]), os.environ.get("PYTHONPATH", "")]
    shared = {
        "PYTHONPATH": os.pathsep.join(paths),
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "FUSER_TIMEOUT": "90",
    }
    with open(folder / "log", "w") as log:
        processes = [
            subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                env=os.environ | shared | environment,
                stdout=log,
                stderr=log,
            )
            for arguments, environment in commands
        ]
        try:
            codes = [process.wait(LIMIT_SECONDS) for process in processes]
        except subprocess.TimeoutExpired:
            codes = ["timed out"]
        finally:
            for process in processes:
                process.terminate()
    assert not any(codes), f"{codes}\n{(folder / 'log').read_text()}"
    reports = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(size)]
    failures = [text for report in reports for text in report.values() if text != "passed"]
    assert not failures, "\n".join(failures)
    assert all("every_collective_across_meshes" in report for report in reports)


def test_two_ranks_under_torchrun(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", 2]
    address = ["--master-addr", "127.0.0.1", "--master-port", port]
    run_job(tmp_path, 2, [([*torchrun, *address, SCRIPT, tmp_path], {})])


def test_four_ranks_in_the_script_s_own_process_group(tmp_path):
    arguments = [SCRIPT, tmp_path, tmp_path / "store"]
    run_job(tmp_path, 4, [(arguments, {"RANK": str(r), "WORLD_SIZE": "4"}) for r in range(4)])


@pytest.mark.gpu
def test_one_rank_runs_each_collective_on_nccl(tmp_path):
    run_job(tmp_path, 1, [([SCRIPT, tmp_path], {})])

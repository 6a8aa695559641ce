"""DDP, FSDP2 and functional collectives, on two gloo ranks on loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from tests.support.paths import ROOT


def test_training_under_torchrun(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    address = ["--master-addr", "127.0.0.1", "--master-port", str(port)]
    script = [Path(__file__).with_name("training.py"), tmp_path]
    paths = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    settings = {"PYTHONPATH": paths, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    job = subprocess.run(
        [*torchrun, *address, *script],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert job.returncode == 0, job.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["rank0", "rank1"]

"""Running a test script under torchrun, on this machine alone."""

import os
import socket
import subprocess
import sys

import pytest


def torchrun(script, processes, output_dir, logs, fatal=-1):
    """Return the exit code, and the numbers that each process logged."""
    logs.mkdir()
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={port}", script.__file__]
    finished = subprocess.run(
        [*launcher, str(output_dir), str(logs), str(fatal)],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        timeout=300,
    )
    print(finished.stderr.decode())  # pytest shows it on a failure
    batches = [list(map(int, log.read_text().split())) for log in sorted(logs.glob("*.log"))]
    return finished.returncode, batches


needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses the loopback device lo")

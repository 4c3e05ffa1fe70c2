"""A local Ray that stays on loopback and asks nothing of any other address."""

import fcntl
import os
import socket
import struct
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
GET_FLAGS, SET_FLAGS, UP = 0x8913, 0x8914, 1
INTERFACE_REQUEST = struct.Struct("16sH22x")


def raise_loopback():
    """Loopback is down only in a new network namespace, which has no way out."""
    with socket.socket() as control:
        _, flags = INTERFACE_REQUEST.unpack(fcntl.ioctl(control, GET_FLAGS, INTERFACE_REQUEST.pack(b"lo", 0)))
        if flags & UP:
            pytest.exit("these tests need a network namespace of their own; use `make test-ray`", returncode=1)
        fcntl.ioctl(control, SET_FLAGS, INTERFACE_REQUEST.pack(b"lo", flags | UP))


@pytest.fixture(scope="session")
def cluster():
    raise_loopback()
    # The folder's name is short, as Ray keeps sockets in it.
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        # Without this file, Ray asks three clouds' metadata services where it is, even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        for name in list(os.environ):
            if name.lower().endswith("_proxy") or name.startswith("RAY_") or name == "CUDA_VISIBLE_DEVICES":
                patch.delenv(name)
        patch.setenv("HOME", home)
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # On any system: take loopback, and seek no route out.
        patch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), str(ROOT / "build" / "python")]))
        patch.chdir(ROOT)

        import ray  # It reads the environment as it is imported.

        context = ray.init(
            address="local",
            num_cpus=2,
            num_gpus=2,
            resources={"TPU": 0},  # A TPU's type would be asked of a metadata service.
            include_dashboard=False,
            object_store_memory=100 << 20,
            _node_ip_address="127.0.0.1",
            _temp_dir=home,
        )
        patch.setenv("RAY_ADDRESS", context.address_info["gcs_address"])
        yield
        ray.shutdown()

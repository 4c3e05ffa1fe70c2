"""Builds the wheel with scikit-build-core, on the toolchain that make installs. DEPS and CMAKE_FLAGS are make's."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scikit_build_core import build
from scikit_build_core.build import build_sdist

__all__ = ["build_sdist", "build_wheel", "prepare_metadata_for_build_wheel"]

ROOT = Path(__file__).resolve().parent.parent

Settings = dict[str, str | list[str]]


def use_toolchain() -> None:
    """Installs it if need be, and names it in the environment."""
    if not shutil.which("make"):
        sys.exit("building Tandem needs make\n  to mend: install it, or install a wheel that was built elsewhere")
    deps = (ROOT / os.environ.get("DEPS", ".deps")).resolve()
    command = ["make", "--no-print-directory", "wheel-toolchain", f"PYTHON={sys.executable}"]
    arguments = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    # A system's Python often comes without headers. A debug or free-threaded one has other headers, and brings them.
    if not sys.abiflags:
        version = f"{sys.version_info.major}.{sys.version_info.minor}"
        arguments.append(f"-DPython_INCLUDE_DIR={deps}/headers/include/python{version}")
    os.environ["CMAKE_ARGS"] = f"{shlex.join(arguments)} {os.environ.get('CMAKE_ARGS', '')}"
    os.environ["PATH"] = f"{deps}/build/bin{os.pathsep}{os.environ['PATH']}"
    os.environ["CCACHE_BASEDIR"] = str(ROOT)
    os.environ.setdefault("CCACHE_DIR", str(deps / "ccache"))


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: Settings | None = None) -> str:
    use_toolchain()
    return str(build.prepare_metadata_for_build_wheel(metadata_directory, config_settings))


def build_wheel(
    wheel_directory: str, config_settings: Settings | None = None, metadata_directory: str | None = None
) -> str:
    use_toolchain()
    # In a folder beside make's, the commands are the same, so ccache has make's objects.
    with tempfile.TemporaryDirectory(prefix=".wheel-", dir=ROOT) as folder:
        settings = {"build-dir": folder, **(config_settings or {})}
        return str(build.build_wheel(wheel_directory, settings, metadata_directory))

"""Threads, deadlines, cancellation and forks."""

import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tandem
from tests.python.support import DIGITS, ROOT, graph, refused, sum_and_difference

LARGE = np.eye(1024, dtype="float32")
SWAP = np.array([[0, 1], [1, 0]], "float32")


def powers(count, **options):
    """Gives x at once, and x to the power of `count` in the end."""
    nodes = {"x1": ("Abs", "x")} | {f"x{n + 1}": ("MatMul", f"x{n}", "x1") for n in range(1, count)}
    return tandem.load(graph({"x": ["n", "n"]}, nodes, ["x1", f"x{count}"]), **options)


@pytest.fixture(scope="module")
def slow():
    """Takes many seconds for LARGE. It must still work after each test."""
    model = powers(301, sessions=1)
    yield model
    np.testing.assert_array_equal(model.run(x=SWAP)[1], SWAP)


@pytest.mark.parametrize("options", [{}, {"threads": 1, "sessions": 4}, {"device": "sim"}])
def test_eight_threads_get_their_own_answers(options):
    model = sum_and_difference(**options)

    def work(seed):
        random = np.random.default_rng(seed)
        for _ in range(50):
            x, y = random.normal(size=(2, random.integers(1, 9), 3)).astype("float32")
            np.testing.assert_array_equal(tuple(model.run(x=x, y=y)), [x + y, x - y])
            if seed == 0:
                model.release_memory()

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))


def test_other_threads_go_on_during_a_run_and_can_cancel_it(slow):
    early, cancellation = np.zeros_like(LARGE), tandem.Cancellation()
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(slow.run, x=LARGE, out={"x1": early}, cancellation=cancellation)
        while early[-1, -1] == 0 and not run.done():
            time.sleep(0.001)
        with refused(code="deadline_exceeded"):  # While it waits for the one session.
            slow.run(x=SWAP, timeout=0.01)
        assert not cancellation.cancelled
        cancellation.cancel()
        with refused(code="cancelled"):
            run.result()
    assert cancellation.cancelled and early[-1, -1] == 1


@pytest.mark.parametrize("timeout", [0.05, 0, -1e30])
def test_a_timeout_ends_a_run(slow, timeout):
    with refused(code="deadline_exceeded"):
        slow.run(x=LARGE, timeout=timeout)


def test_odd_timeouts(slow):
    np.testing.assert_array_equal(slow.run(x=SWAP, timeout=float("inf"))[1], SWAP)
    for timeout in (float("nan"), "1s"):
        with refused("timeout", "seconds"):
            slow.run(x=SWAP, timeout=timeout)
    with refused("cancellation", "tandem.Cancellation"):
        slow.run(x=SWAP, cancellation=True)


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_python_exits_cleanly_while_daemon_threads_run(device):
    script = f"""
import sys, threading, numpy, tandem
model = tandem.load(sys.argv[1], place="*={device}")
started = threading.Event()
def serve():
    while True:
        model.run(images=numpy.zeros((16, 1, 8, 8), "float32"))
        started.set()
for _ in range(3):
    threading.Thread(target=serve, daemon=True).start()
assert started.wait(60)
"""
    command = [sys.executable, "-c", script, DIGITS / "model.json"]
    subprocess.run(command, cwd=ROOT / "build" / "python", check=True, timeout=120)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_must_load_its_own_model_and_can():
    x = LARGE[:256, :256]
    weight = {"name": "w", "dtype": "float32", "shape": x.shape, "values": x.ravel().tolist()}
    # Folding the square gives the loading thread OpenMP workers.
    source = graph({"x": x.shape}, {"square": ("MatMul", "w", "w"), "y": ("MatMul", "x", "square")}, constants=[weight])
    inherited = [tandem.load(source, threads=2, device=device) for device in ("sim", "cpu")]
    inherited[0].run(x=x)

    def child():
        with refused("forked", "load it in the process", code="unsupported"):
            inherited[0].run(x=x)
        inherited.clear()
        np.testing.assert_array_equal(tandem.load(source, threads=2).run(x=x)["y"], x)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(30)
    assert process.exitcode == 0
    np.testing.assert_array_equal(inherited[1].run(x=x)["y"], x)

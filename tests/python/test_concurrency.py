"""Threads, deadlines, cancellation, signals and forks."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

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


@contextmanager
def signalled_when(is_time, handler=signal.default_int_handler):
    """Another thread sends SIGINT to this process once `is_time` holds."""

    def send():
        while not is_time():
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)

    before = signal.signal(signal.SIGINT, handler)
    sender = threading.Thread(target=send, daemon=True)
    try:
        sender.start()
        yield
    finally:
        signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("place", [{}, {"op:MatMul": "sim"}])
def test_ctrl_c_ends_a_run_before_its_last_kernel(place):
    model = powers(301, place=place)
    early, last = np.zeros_like(LARGE), np.zeros_like(LARGE)
    with signalled_when(lambda: early[-1, -1] == 1), pytest.raises(KeyboardInterrupt):
        model.run(x=LARGE, out=[early, last])
    assert not last.any()
    np.testing.assert_array_equal(model.run(x=SWAP)[1], SWAP)


def test_ctrl_c_ends_a_wait_and_spares_the_run_of_another_thread(slow):
    early, cancellation = np.zeros_like(LARGE), tandem.Cancellation()
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(slow.run, x=LARGE, out={"x1": early}, cancellation=cancellation)
        while early[-1, -1] == 0 and not run.done():
            time.sleep(0.001)
        with pytest.raises(KeyboardInterrupt), signalled_when(lambda: time.sleep(0.1) or True):
            slow.run(x=SWAP)
        cancellation.cancel()
        with refused(code="cancelled"):
            run.result()


def test_a_signal_handler_may_use_the_model_that_it_interrupts(slow):
    early, cancellation, answers = np.zeros_like(LARGE), tandem.Cancellation(), []

    def handler(*_):
        answers.append(slow.run(x=SWAP)[1])
        cancellation.cancel()

    with signalled_when(lambda: early[-1, -1] == 1, handler), refused(code="cancelled"):
        slow.run(x=LARGE, out={"x1": early}, cancellation=cancellation)
    np.testing.assert_array_equal(answers, [SWAP])


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_forked_processes_use_their_parents_model_and_exit(device):
    script = f"""
import os, signal, sys, threading, numpy, tandem
model = tandem.load(sys.argv[1] + "/model.json", place="*={device}", threads=2)
images, expected = (numpy.load(f"{{sys.argv[1]}}/{{name}}.npy") for name in ("images", "probabilities"))
def check():
    numpy.testing.assert_allclose(model.run(images=images)[0], expected, atol=1e-4)
def serve():
    while True:
        model.run(images=images)
for child in range(8):
    if child == 1:
        check()
    if child in (2, 3):
        threading.Thread(target=serve, daemon=True).start()
    if (pid := os.fork()) == 0:
        signal.alarm(60)
        check()
        sys.exit()
    assert os.waitpid(pid, 0)[1] == 0
check()
"""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script, DIGITS]
    subprocess.run(command, cwd=ROOT / "build" / "python", check=True, timeout=120)

"""Checks the Python package with PyTorch's tensors on the GPU. In a rehearsal, they are on the CPU."""

import json
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

import tandem

DEVICE = "cpu" if "--rehearse" in sys.argv else "cuda"
GRAPH = {
    "format": "tandem-graph",
    "version": 1,
    "opset": 21,
    "inputs": [{"name": "x", "dtype": "float32", "shape": ["n", "n"]}],
    "nodes": [
        {"name": "square", "op": "MatMul", "inputs": ["x", "x"]},
        {"name": "y", "op": "Sin", "inputs": ["square"]},
    ],
    "outputs": ["y"],
}


def check(model: tandem.Model, x: torch.Tensor, before_run: Callable[[], torch.Tensor] | None = None) -> None:
    """`before_run` gives the input, by queued work that has not yet ended."""
    expected = torch.sin(x.cpu() @ x.cpu())
    y = torch.zeros(x.shape, device=DEVICE)
    model.run(x=before_run() if before_run else x, out=[y])
    torch.testing.assert_close(y.cpu(), expected, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(torch.from_dlpack(model.run(x=x)[0]), expected, rtol=1e-4, atol=1e-4)


def random_matrix(size: int) -> torch.Tensor:
    return torch.randn(size, size, device=DEVICE) / size**0.5


def late_copy(x: torch.Tensor) -> torch.Tensor:
    copy, ballast = torch.zeros_like(x), random_matrix(4096 if DEVICE == "cuda" else 8)
    for _ in range(20):
        ballast @ ballast
    return copy.copy_(x)


def synchronize_until(done: threading.Event) -> None:
    while not done.is_set():
        torch.get_device_module(DEVICE).synchronize()
        time.sleep(1e-4)


def main() -> None:
    model = tandem.load(json.dumps(GRAPH).encode(), device="cuda")
    x = random_matrix(64)
    print("dense, strided and misaligned inputs", flush=True)
    for given in (x, x.T, random_matrix(65).flatten()[1 : 64 * 64 + 1].view(64, 64)):
        check(model, given)

    print("work that is still queued, on the default stream and on another", flush=True)
    check(model, x, lambda: late_copy(x))
    streams = torch.get_device_module(DEVICE)
    with streams.stream(streams.Stream()):
        check(model, x, lambda: late_copy(x))

    print("new shapes beside a thread that synchronises the device", flush=True)
    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(synchronize_until, done)
        try:
            for size in range(8, 40):
                check(model, random_matrix(size))
        finally:
            done.set()
        other.result()


if __name__ == "__main__":
    main()

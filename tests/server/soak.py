"""Sends the server good and bad requests, and fails if an answer is wrong or its memory grows after the warm-up."""

import argparse
import gzip
import json
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
from harness import BUILD, JSON_LENGTH, power_nodes, serving, tensor, unit_column, wait_until, write_graph

CLIENTS = 6  # As many as the server admits, so a request that was abandoned can fill its queue.
ROUNDS, WARM_ROUNDS = 10, 2
ALLOWED_GROWTH = 1_000_000
SIZE_LIMIT = 65_536
STEPS, LONG = 10, 448  # A long request makes this many products of matrices of this size.
W1, W2 = (np.random.default_rng(0).normal(0, 0.3, shape).astype(np.float32) for shape in [(16, 32), (32, 10)])


def write_model(folder):
    network = [("hidden", "MatMul", "x", "w1"), ("active", "Relu", "hidden"), ("scores", "MatMul", "active", "w2")]
    nodes = [*network, ("y", "Softmax", "scores"), *power_nodes(STEPS)]
    inputs = [("x", "float32", ["batch", 16]), ("v", "float32", ["n", 1])]
    return write_graph(folder / "soak.json", inputs, nodes, ["y", "power"], [("w1", W1), ("w2", W2)])


def reference(x, v):
    scores = np.exp(np.maximum(x.astype(float) @ W1, 0) @ W2)
    v = v.astype(float)
    return {"y": scores / scores.sum(1, keepdims=True), "power": (v.T @ v) ** STEPS * v.sum() ** 2}


def encode(arrays, binary, **fields):
    """A body and its headers."""
    inputs = [tensor(name, "FP32", array.shape, None if binary else array.tolist()) for name, array in arrays.items()]
    if not binary:
        return json.dumps({"inputs": inputs, **fields}).encode(), {}
    for entry, array in zip(inputs, arrays.values(), strict=True):
        entry["parameters"] = {"binary_data_size": array.nbytes}
    text = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}, **fields}).encode()
    return text + b"".join(array.tobytes() for array in arrays.values()), {JSON_LENGTH: len(text)}


def decode(response, body):
    """The id and the outputs."""
    offset = int(response.getheader(JSON_LENGTH, len(body)))
    message, arrays = json.loads(body[:offset]), {}
    for output in message["outputs"]:
        size = output.get("parameters", {}).get("binary_data_size", 0)
        values = np.frombuffer(body[offset : offset + size], np.float32) if size else np.float32(output["data"])
        arrays[output["name"]] = values.reshape(output["shape"])
        offset += size
    return message["id"], arrays


class Client:
    """Each kind of request is a method, which asserts that the answer is right."""

    def __init__(self, server, connection, seed):
        self.server, self.connection, self.random = server, connection, np.random.default_rng(seed)

    def inputs(self):
        batch = self.random.integers(1, 65 if self.random.random() < 0.01 else 5)  # Rare shapes churn the plan cache.
        return {
            "x": self.random.standard_normal((batch, 16), np.float32),
            "v": self.random.uniform(0.3, 0.7, (4, 1)).astype(np.float32),
        }

    def expect(self, status, body, headers=None):
        for _ in range(10_000):
            self.connection.request("POST", self.server.infer_path, body, headers or {})
            response = self.connection.getresponse()
            answer = response.read()
            if response.status != 503:
                break
            time.sleep(0.002)
        assert response.status == status, f"{response.status} in place of {status}: {answer}"
        assert status == 200 or json.loads(answer)["error"]
        return response, answer

    def good(self):
        inputs, sent_id = self.inputs(), str(self.random.integers(2**62))
        answer_id, outputs = decode(*self.expect(200, *encode(inputs, self.random.random() < 0.6, id=sent_id)))
        assert answer_id == sent_id
        for name, expected in reference(**inputs).items():
            assert outputs[name].shape == expected.shape
            assert np.abs(outputs[name] - expected).max() <= 1e-5 * np.abs(expected).max(), f"{name} is wrong"

    def malformed(self):
        body, headers = encode(self.inputs(), self.random.random() < 0.5)
        faults = [body[: self.random.integers(len(body))], body + b"!", body.replace(b"FP32", b"INT8"), b"[" * 9999]
        self.expect(400, faults[self.random.integers(len(faults))], headers)

    def unsuitable(self):
        x, v = self.inputs().values()
        faults = [{"x": x}, {"x": x, "w": v}, {"x": x[:, 1:], "v": v}, {"x": x, "v": v[0]}]
        self.expect(400, *encode(faults[self.random.integers(len(faults))], binary=True))

    def oversized(self):
        body = bytes(SIZE_LIMIT + self.random.integers(1, SIZE_LIMIT))
        self.expect(413, body if self.random.random() < 0.5 else [body])  # A list is sent in chunks.

    def compressed(self):
        self.expect(415, gzip.compress(bytes(2 * SIZE_LIMIT)), {"Content-Encoding": "gzip"})

    def long_request(self):
        return {"inputs": [tensor("x", "FP32", [1, 16], [0] * 16), unit_column(LONG)]}

    def long(self):
        """Cancelled runs touch only part of their arena, and this one makes all of it resident."""
        _, outputs = decode(*self.expect(200, json.dumps(self.long_request() | {"id": "long"})))
        assert abs(outputs["power"].item() / LONG - 1) < 1e-3  # The rounding of v is raised to a high power.

    def late(self):
        self.expect(504, json.dumps(self.long_request() | {"parameters": {"timeout": 2000}}))

    def abandoned(self):
        with self.server.begin(self.long_request()):
            time.sleep(self.random.uniform(0, 0.005))

    def cut_short(self):
        self.server.begin(self.long_request(), withhold=self.random.integers(1, 5000)).close()


MIX = {
    "good": 0.848,
    "long": 0.002,
    "malformed": 0.05,
    "unsuitable": 0.03,
    "oversized": 0.03,
    "compressed": 0.01,
    "cut_short": 0.01,
    "late": 0.01,
    "abandoned": 0.01,
}


def run_client(server, seed, count):
    with closing(server.connect()) as connection:
        client = Client(server, connection, seed)
        kinds = client.random.choice(list(MIX), count, p=list(MIX.values())).tolist()
        for kind in kinds:
            getattr(client, kind)()
    return Counter(kinds)


def run_round(server, number, count):
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(run_client, server, [number, k], len(range(k, count, CLIENTS))) for k in range(CLIENTS)]
    return sum((client.result() for client in clients), Counter())


def soak(server, requests):
    def open_files():
        return len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))

    sent, resident, idle_files = Counter(), [], open_files()
    for number in range(ROUNDS):
        sent += run_round(server, number, requests // ROUNDS)
        wait_until(lambda: open_files() == idle_files)  # Every connection must end.
        resident.append(server.memory("RssAnon") + server.memory("VmSwap"))
        print(f"{sent.total():7} requests: {resident[-1] / 1e6:.2f} MB resident, without files", flush=True)

    metrics = server.metrics()
    statuses = {key[1]: int(count) for key, count in metrics.items() if key[0] == "tandem_requests_total"}
    growth = resident[-1] - resident[WARM_ROUNDS - 1]
    print(f"Sent {dict(sent.most_common())}\nThe server counted {statuses}")
    print(f"No answer was wrong. After the warm-up, memory changed by {growth / 1e6:+.2f} MB")
    assert metrics["tandem_requests_in_progress"] == 0
    assert statuses.get("499", 0) > sent["abandoned"] / 10, "too few requests were cancelled to show anything"
    return growth


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--leak", action="store_true", help="make the server leak, to see the check fail")
    args = parser.parse_args()
    env = {"LD_PRELOAD": "libsoak_leak.so", "LD_LIBRARY_PATH": str(BUILD / "lib")} if args.leak else {}
    options = ["--sessions", 2, "--queue", 4, "--max-request-size", SIZE_LIMIT]
    with tempfile.TemporaryDirectory() as folder, serving(write_model(Path(folder)), *options, env=env) as server:
        growth = soak(server, args.requests)
    if growth > ALLOWED_GROWTH:
        sys.exit(f"Failed: memory grew by more than {ALLOWED_GROWTH / 1e6:g} MB")


if __name__ == "__main__":
    main()

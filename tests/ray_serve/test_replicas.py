"""The example, started and called as its README says."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy as np
import pytest
from safetensors.numpy import load, save

from tests.python.support import DIGITS, ROOT, code_blocks, graph

README = ROOT / "examples" / "ray_serve" / "README.md"
ADDRESS = "http://127.0.0.1:8000"
IMAGES, EXPECTED = np.load(DIGITS / "images.npy"), np.load(DIGITS / "probabilities.npy")
RANDOM = np.random.default_rng(0)


def deploy(*more):
    program, *arguments = shlex.split(code_blocks(README, "sh")[0])
    subprocess.run(
        [Path(sys.executable).with_name(program), *arguments, *more, "--non-blocking"], check=True, timeout=300
    )


def classify():
    """Checks the answer to the images in a new order, and gives the pid of the replica that answered."""
    order = RANDOM.permutation(len(IMAGES))
    with urlopen(ADDRESS, save({"images": IMAGES[order]}), timeout=60) as answer:
        np.testing.assert_allclose(load(answer.read())["probabilities"], EXPECTED[order], atol=1e-5)
        return int(answer.headers["Replica-Pid"])


def gpus_of_a_replica():
    with urlopen(ADDRESS, timeout=60) as answer:
        return tuple(map(int, json.load(answer)["gpus"]))


def two_answers_to(ask):
    answers = set()
    for _ in range(2000):
        answers.add(ask())
        if len(answers) == 2:
            return answers
        time.sleep(0.05)
    pytest.fail(f"the only answers were {answers}")


def ancestors(pid):
    while pid > 1:
        pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
        yield pid


@pytest.fixture(scope="module")
def service(cluster):
    deploy()


def test_the_client_in_the_readme(service):
    names = {}
    exec(code_blocks(README)[0], names)
    np.testing.assert_allclose(names["probabilities"], EXPECTED, atol=1e-5)


@pytest.mark.parametrize(
    "body, reason",
    [
        (b"not tensors", "not safetensors"),
        (save({"image": IMAGES}), 'did you mean "images"?'),
        (save({"images": IMAGES[:3]}), "the model takes float32[16,1,8,8]"),
    ],
    ids=["format", "name", "shape"],
)
def test_a_bad_request_gets_its_reason(service, body, reason):
    with pytest.raises(HTTPError) as refusal:
        urlopen(ADDRESS, body, timeout=60)
    assert refusal.value.code == 400
    assert reason in json.load(refusal.value)["error"]


def test_answers_stay_right_after_a_replica_is_killed(service):
    victim, survivor = two_answers_to(classify)
    assert os.getpid() in ancestors(victim)
    os.kill(victim, signal.SIGKILL)

    answered, failed = [], 0
    for _ in range(100):
        try:
            answered.append(classify())
        except HTTPError as error:  # It was handed to the victim before Ray knew.
            assert error.code == 500
            failed += 1
    print(f"after the kill: {len(answered)} right answers, {failed} failed requests")
    assert failed <= 1 and survivor in answered

    replicas = two_answers_to(classify)
    assert survivor in replicas and victim not in replicas


def test_each_replica_gets_a_gpu_of_its_own(service):
    deploy("gpus=1", "remap=cuda=sim")
    assert two_answers_to(gpus_of_a_replica) == {(0,), (1,)}
    two_answers_to(classify)


def test_shapes_that_only_a_node_refuses_are_the_requests_fault(cluster, tmp_path):
    model = tmp_path / "sum.json"
    model.write_bytes(graph({"x": ["m"], "y": ["n"]}, {"sum": ("Add", "x", "y")}))
    deploy(f"model={model}", "replicas=1")
    with pytest.raises(HTTPError) as refusal:
        urlopen(ADDRESS, save({"x": np.ones(2, "float32"), "y": np.ones(3, "float32")}), timeout=60)
    assert refusal.value.code == 400
    assert "do not broadcast" in json.load(refusal.value)["error"]

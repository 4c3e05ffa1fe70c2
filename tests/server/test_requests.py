"""Requests as people and other clients write them, well and badly."""

import contextlib
import gzip
import json

import pytest
from harness import JSON_LENGTH, answer_on, serving, tensor, write_graph

DATATYPES = {
    "bool": "BOOL",
    "uint8": "UINT8",
    "int8": "INT8",
    "int64": "INT64",
    "uint64": "UINT64",
    "float16": "FP16",
    "float32": "FP32",
    "float64": "FP64",
}
X = tensor("x", "FP32", [1, 1], [1])
GOOD = json.dumps({"inputs": [X]}).encode()


def echoed(echo, dtype, data, shape=(1, 1)):
    """`data` is JSON text, and comes before its type."""
    fields = f'"data": {data}, "name": "x", "datatype": "{DATATYPES[dtype]}", "shape": {list(shape)}'
    return echo(dtype).infer('{"inputs": [{' + fields + "}]}")


def assert_refused(answer, status, words):
    assert answer[0] == status
    assert words in answer[1]["error"]


@pytest.mark.parametrize(
    ("dtype", "number"),
    [
        (dtype, number)
        for dtype, numbers in {
            "bool": "1 0",
            "uint8": '256 -1 1.5 true "NaN"',
            "int8": "128 -129 1e2",
            "int64": "9223372036854775808 -9223372036854775809 9007199254740993.0 1.0000000000000000001",
            "uint64": "18446744073709551616 -1",
            "float32": "3.5e38 -3.5e38 1e-46 false",
            "float64": "1e-400",
        }.items()
        for number in numbers.split()
    ],
)
def test_a_number_that_does_not_fit_is_refused(echo, dtype, number):
    answer = echoed(echo, dtype, f"[{number}]")
    assert_refused(answer, 400, f'input "x": element 0, {number.strip('"')}, does not fit {dtype}')


@pytest.mark.parametrize(
    ("number", "expected"),
    [
        ("1E2", 100.0),
        ("-0", -0.0),
        ("0e-999", 0.0),
        ('"-Infinity"', "-Infinity"),
        ('"NaN"', "NaN"),
        ("1.000000059604644775390626", 1.0000001),  # Just over a tie. By way of a double, it would become 1.
    ],
)
def test_reals_are_rounded_once(echo, number, expected):
    assert repr(echoed(echo, "float32", f"[{number}]")[1]["outputs"][0]["data"]) == repr([expected])


@pytest.mark.parametrize("data", ["[1,2,3,4,5,6]", "[[1,2,3],[4,5,6]]"])
def test_data_is_flat_or_nested(echo, data):
    assert echoed(echo, "int8", data, (2, 3))[1]["outputs"] == [tensor("y", "INT8", [2, 3], [1, 2, 3, 4, 5, 6])]


@pytest.mark.parametrize(
    "data",
    [
        "[]",
        "[1,2,3,4,5]",
        "[1,2,3,4,5,6,7]",
        "[[1,2],[3,4],[5,6]]",
        "[[1,2,3,4],[5,6]]",
        "[1,2,3,[4,5,6]]",
        "[[[1,2,3],[4,5,6]]]",
        "[[1,2,3],[4,5,6],[]]",
    ],
)
def test_data_of_another_shape_is_refused(echo, data):
    assert_refused(echoed(echo, "int8", data, (2, 3)), 400, "does not have the shape [2,3]")


def test_float16_needs_binary_data(echo):
    assert_refused(echoed(echo, "float16", "[1]"), 400, "binary")


MALFORMED = {
    "empty": (b"", "cannot be read"),
    "cut short": (GOOD[:-1], "cannot be read"),
    "more after the end": (GOOD + b"{}", "cannot be read"),
    "more after a NUL": (GOOD + b"\0{}", "cannot be read"),
    "not UTF-8": (b'{"id": "\xff"}', "cannot be read"),
    "bare NaN": (GOOD.replace(b"[1]", b"[NaN]"), "in quotes"),
    "beyond a double": (GOOD.replace(b"[1]", b"[1e999]"), "1e999"),
    "long string": (b'{"id": "' + b"a" * 500_000, "cannot be read"),
    "deep arrays": (b"[" * 450_000 + b"]" * 450_000, "nested too deeply"),
    "deep objects": (b'{"a":' * 150_000 + b"1" + b"}" * 150_000, "nested too deeply"),
    "deep data": (GOOD.replace(b"[1]", b"[" * 400_000 + b"]" * 400_000), "does not have the shape"),
    "many values": (b"[" + b"{}," * 300_000 + b"0]", "too many values"),
    "repeated key": (b'{"inputs": [], ' + GOOD[1:], '"inputs" appears twice'),
    "not an object": (b"[1]", '"inputs" is missing'),
    "inputs of numbers": ({"inputs": [1]}, '"name" is missing'),
    "numeric id": ({"inputs": [X], "id": 1}, '"id" must be a string'),
    "repeated input": ({"inputs": [X, X]}, "given twice"),
    "repeated output": ({"inputs": [X], "outputs": [{"name": "y"}] * 2}, "asked for twice"),
    "negative timeout": ({"inputs": [X], "parameters": {"timeout": -1}}, '"timeout" must be'),
} | {
    name: ({"inputs": [X | change]}, words)
    for name, change, words in [
        ("no data", {"data": None}, '"data" is missing'),
        ("text for data", {"data": "[1,]"}, '"data" must be an array'),
        ("null element", {"data": [None]}, "null"),
        ("text element", {"data": ["1"]}, "string"),
        ("object element", {"data": [{}]}, "object"),
        ("free size", {"shape": [-1, 1]}, '"shape" holds -1'),
        ("fractional size", {"shape": [1.5, 1]}, '"shape" holds 1.5'),
        ("size beyond int64", {"shape": [2**63, 1]}, '"shape" holds'),
        ("huge shape", {"shape": [2**19, 2**18]}, "does not have the shape"),
        ("shape past the limit", {"shape": [2**20, 2**20]}, "too large"),
        ("shape that overflows", {"shape": [2**32, 2**32], "data": []}, 'input "x"'),
        ("shared memory", {"parameters": {"shared_memory_region": "r"}}, "shared_memory_region"),
        ("two forms", {"parameters": {"binary_data_size": 4}}, "both"),
    ]
}


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_request_is_refused(echo, name):
    body, words = MALFORMED[name]
    answer = echo().infer(body)
    assert_refused(answer, 400, words)
    assert len(answer[1]["error"]) < 1100


def test_optional_fields_may_be_null_or_unknown(echo):
    body = {
        "id": None,
        "outputs": None,
        "parameters": {"priority": 2, "timeout": 2**64 - 1},
        "inputs": [X | {"parameters": None}],
    }
    assert echo().infer(body)[1]["outputs"] == [X | {"name": "y"}]


@pytest.mark.parametrize(
    ("size", "data", "length", "words"),
    [
        (2, b"\1", None, "only 1 bytes are left"),
        (2**64 - 1, b"\1\1", None, "only 2 bytes are left"),
        (1, b"\1", None, "bool[1,2] takes 2 bytes"),
        (2, b"\1\1\1", None, "the last 1 bytes belong to no input"),
        (2, b"\1\2", None, "neither 0 nor 1"),
        *((2, b"\1\1", length, JSON_LENGTH) for length in ("9999", "-1", "12abc", "5")),
    ],
)
def test_binary_data_must_add_up(echo, size, data, length, words):
    x = {"name": "x", "datatype": "BOOL", "shape": [1, 2], "parameters": {"binary_data_size": size}}
    text = json.dumps({"inputs": [x]}).encode()
    assert_refused(echo("bool").infer(text + data, {JSON_LENGTH: length or len(text)}), 400, words)


@pytest.mark.parametrize("chunked", [False, True])
def test_the_size_limit_is_exact(echo, chunked):
    def answer(size):
        body = GOOD.ljust(size)
        return echo().infer((body[at : at + 70_000] for at in range(0, size, 70_000)) if chunked else body)

    assert answer(1_000_000)[0] == 200
    assert_refused(answer(1_000_001), 413, "over 1000000 bytes")


def test_an_oversized_body_is_refused_before_it_is_sent(echo):
    with echo().send(f"POST {echo().infer_path} HTTP/1.1\r\nContent-Length: {2**50}\r\n\r\n".encode()) as connection:
        assert answer_on(connection)[0] == 413


def test_refused_bodies_are_neither_kept_nor_unpacked(echo):
    server, large = echo(), bytes(40_000_000)
    before = server.memory("VmHWM")
    assert server.infer(gzip.compress(large, 1), {"Content-Encoding": "gzip"})[0] == 415
    assert server.infer(large, {"Content-Type": "multipart/form-data; boundary=b"})[0] == 415
    assert server.infer(iter([large]))[0] == 413
    assert server.request("PUT", server.infer_path, large)[0] == 405
    assert server.request("POST", "/else%0Awhere", large)[0] == 404
    assert server.request("GET", "/v2", large)[0] == 200
    assert server.memory("VmHWM") - before < len(large) / 2


def test_what_follows_a_broken_chunk_is_not_taken_for_a_request(echo):
    head = f"POST {echo().infer_path} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
    with echo().send(head + b"oops\r\n0\r\n\r\n") as connection:
        assert_refused(answer_on(connection), 400, "malformed")
        with contextlib.suppress(ConnectionError):
            connection.sendall(b"GET /v2 HTTP/1.1\r\n\r\n")
            assert connection.recv(100) == b""


def test_chunked_may_have_capitals(echo):
    head = f"POST {echo().infer_path} HTTP/1.1\r\nTransfer-Encoding: Chunked\r\n\r\n{len(GOOD):x}\r\n".encode()
    with echo().send(head + GOOD + b"\r\n0\r\n\r\n") as connection:
        assert answer_on(connection)[1]["outputs"] == [X | {"name": "y"}]


def test_a_body_needs_a_length(echo):
    with echo().send(f"POST {echo().infer_path} HTTP/1.1\r\n\r\n".encode()) as connection:
        assert_refused(answer_on(connection), 411, "Content-Length")


def test_sizes_that_clash_are_refused_without_the_path_of_the_model(tmp_path):
    inputs = [("a", "float32", [None]), ("b", "float32", [None])]
    with serving(write_graph(tmp_path / "sum.json", inputs, [("y", "Add", "a", "b")], ["y"])) as server:
        body = {"inputs": [tensor("a", "FP32", [2], [1, 2]), tensor("b", "FP32", [3], [1, 2, 3])]}
        assert_refused(answer := server.infer(json.dumps(body)), 400, 'sum, node "y"')
        assert str(tmp_path) not in answer[1]["error"]

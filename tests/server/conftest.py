from contextlib import ExitStack

import pytest
from harness import serving, write_graph


@pytest.fixture(scope="session")
def echo(tmp_path_factory):
    """Gives the server of a model whose output y is its input x, a matrix of that dtype."""
    folder = tmp_path_factory.mktemp("echo")
    servers = {}
    with ExitStack() as stack:

        def server_for(dtype="float32"):
            if dtype not in servers:
                model = write_graph(
                    folder / f"{dtype}.json", [("x", dtype, ["rows", None])], [("y", "Identity", "x")], ["y"]
                )
                servers[dtype] = stack.enter_context(serving(model, "--name", "echo", "--max-request-size", "1MB"))
            return servers[dtype]

        yield server_for

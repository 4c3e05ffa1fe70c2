"""Compiles models with a real TVM, and runs them with its executor. Runs in the dependency group `tvm`."""

import argparse
import logging
import os
import platform
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's idle threads would spin beside TVM's.

import numpy as np

HOST = f"llvm -mtriple={platform.machine()}-linux-gnu" + (" -mcpu=haswell" if platform.machine() == "x86_64" else "")


def small_model(name: str, split: bool) -> Any:
    """With `split`, what lies between `up` and `down` is for the device ext_dev."""
    import tvm
    from tvm import relay

    def up(x: Any) -> Any:
        return relay.device_copy(x, tvm.cpu(), tvm.ext_dev()) if split else x

    def down(x: Any) -> Any:
        return relay.device_copy(x, tvm.ext_dev(), tvm.cpu()) if split else x

    def conv(x: Any, weight: Any) -> Any:
        return relay.nn.conv2d(x, weight, padding=(1, 1), channels=8, kernel_size=(3, 3))

    random = np.random.default_rng(1)
    x, y = (relay.var(name, shape=(2, 8, 6, 6)) for name in "xy")
    w1, w2, w3 = (relay.const(random.normal(0, 0.1, s).astype("float32")) for s in [(8, 8, 3, 3)] * 2 + [(16, 288)])
    total, log = x + y, relay.log(x)
    scores = down(relay.nn.dense(relay.reshape(x, (2, 288)), w3))
    top = relay.topk(relay.nn.softmax(scores), 3)
    result = {
        "diamond": relay.exp(up(down(relay.sqrt(up(total))) - relay.log(total))),
        "log_fan": relay.tan(down(relay.log2(up(log)) + relay.log10(up(log)))),
        "shared_weight": conv(up(conv(x, w1) + down(conv(y, w2))), w2),
        "reshape_topk": relay.Tuple([top[0], top[1], relay.reshape(scores, (4, 8))]),
        "sorts": relay.Tuple([relay.sort(x, 1), relay.argsort(relay.round(x), 2, False, "float32")]),
        "top_few_and_many": relay.Tuple(
            [relay.topk(relay.round(relay.reshape(x, (4, 144))), k, ret_type="indices") for k in (1, 16, 17)]
        ),
        "odd_types": relay.Tuple([x > y, relay.cast(x * y, "int8"), relay.cast(x, "float64"), relay.sum(x), x, w1]),
        "half": relay.cast(relay.cast(x, "float16") * relay.cast(y, "float16"), "float32"),
    }[name]
    return tvm.IRModule.from_expr(relay.Function(relay.analysis.free_vars(result), result))


def schedule_ext_dev_as_host() -> None:
    """This TVM gives a few operators a default schedule, which refuses every target but llvm and c."""
    import tvm
    from tvm import topi

    def on_host(outputs: Any, inline: bool) -> Any:
        with tvm.target.Target(HOST):
            return topi.generic.default.default_schedule(outputs, inline)

    for module in vars(topi.generic).values():
        if hasattr(module, "_default_schedule"):
            module._default_schedule = on_host


def compile_model(name: str, variant: str) -> Any:
    import tvm
    from tvm import relay
    from tvm.relay import testing

    networks = {"resnet18": testing.resnet.get_workload, "mobilenet": testing.mobilenet.get_workload}
    module, weights = networks[name](batch_size=1) if name in networks else (small_model(name, variant == "split"), {})
    if name in networks:  # With random weights the last softmax is nearly flat, and would hide an error.
        module = tvm.IRModule.from_expr(relay.Function(module["main"].params, module["main"].body.args[0]))
    if variant == "split":
        schedule_ext_dev_as_host()
    kinds = {"split": [HOST, "ext_dev -keys=cpu"], "c": ["c"], "cblas": [f"{HOST} -libs=cblas"]}.get(variant, [HOST])
    targets = [tvm.target.Target(kind, host=kinds[0]) for kind in kinds]
    runtime = relay.backend.Runtime("cpp", {"system-lib": variant == "system"})
    with tvm.transform.PassContext(opt_level=3, config={"tir.disable_vectorize": variant == "c"}):
        return relay.build(module, targets, params=weights, runtime=runtime)


def load(library: Path) -> tuple[Any, dict[str, Any]]:
    """TVM's executor with seeded inputs set, and those inputs."""
    import tvm
    from tvm.contrib import graph_executor

    executor = graph_executor.GraphModule(tvm.runtime.load_module(str(library))["default"](tvm.cpu()))
    random = np.random.default_rng(0)
    names = [name for name in ("data", "x", "y") if executor.get_input_index(name) >= 0]
    inputs = {name: random.uniform(1.5, 4, executor.get_input(name).shape).astype("float32") for name in names}
    executor.set_input(**inputs)
    return executor, inputs


def export(args: argparse.Namespace) -> None:
    """Writes the model in each form, with inputs and the outputs that TVM's executor gives for a plain CPU build."""
    from tvm import relay
    from tvm.driver import tvmc

    folder: Path = args.folder
    built = plain = compile_model(args.model, "llvm")
    plain.export_library(str(folder / "model.so"))
    plain.export_library(str(folder / "objects.tar"))
    tvmc.TVMCModel(plain.ir_mod, {}).export_package(plain, str(folder / "model.tar"))
    if args.variant != "llvm":
        built = compile_model(args.model, args.variant)
    built.get_lib().export_library(str(folder / "lib.so"))
    (folder / "graph.json").write_text(built.get_graph_json())
    (folder / "model.params").write_bytes(relay.save_param_dict(built.get_params()))

    executor, inputs = load(folder / "model.so")
    executor.run()
    np.savez(folder / "inputs.npz", **inputs)
    np.savez(folder / "outputs.npz", *(executor.get_output(i).numpy() for i in range(executor.get_num_outputs())))


def timer_for(args: argparse.Namespace) -> Callable[[int], list[float]]:
    """Times `run` with TVM's own timer: without Python, and without the copies of set_input and get_output."""
    os.environ["TVM_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = args.threads
    import tvm

    executor = load(args.library)[0]
    executor.set_input(**{name: np.load(file) for name, file in zip(args.inputs[::2], args.inputs[1::2], strict=True)})
    # Its timer makes one untimed run first.
    return lambda runs: [1e3 * s for s in executor.module.time_evaluator("run", tvm.cpu(), 1, runs)().results]


def take_turns(args: argparse.Namespace) -> None:
    """TVM's side of bench/turns.py."""
    time_runs = timer_for(args)
    for count in sys.stdin:
        print(*time_runs(int(count)), flush=True)


def count_busy_threads(args: argparse.Namespace) -> None:
    time_runs = timer_for(args)
    time_runs(1)
    process, own = time.process_time(), time.thread_time()
    while time.thread_time() - own < 0.2:
        time_runs(3)
    print((time.process_time() - process) / (time.thread_time() - own))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    exporter = commands.add_parser("export")
    exporter.set_defaults(command=export)
    exporter.add_argument("model")
    exporter.add_argument("variant", choices=["llvm", "c", "system", "split", "cblas"])
    exporter.add_argument("folder", type=Path)
    for name, command in (("turns", take_turns), ("threads", count_busy_threads)):
        timer = commands.add_parser(name)
        timer.set_defaults(command=command)
        timer.add_argument("library", type=Path)
        timer.add_argument("threads")
        timer.add_argument("inputs", nargs="*", metavar="INPUT FILE")
    args = parser.parse_args()
    logging.disable(logging.WARNING)  # That the operators are not tuned.
    args.command(args)


if __name__ == "__main__":
    main()

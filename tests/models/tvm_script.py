"""A script as TVM's users wrote them. Prints what each call gave, for the model in the current folder."""

import hashlib
from pathlib import Path

import numpy as np
import tvm
from tvm.contrib import graph_executor


def show(label, array):
    elements = array.numpy()
    print(label, tuple(array.shape), array.dtype, hashlib.sha256(elements.tobytes()).hexdigest())


def show_outputs(label, module):
    for index in range(module.get_num_outputs()):
        show(f"{label} {index}", module.get_output(index))


def show_inputs(module):
    shapes, dtypes = module.get_input_info()
    print(sorted((str(name), [int(size) for size in shapes[name]], str(dtypes[name])) for name in shapes))
    print(module.get_num_inputs(), [module.get_input_index(name) for name in ("x", "y", "p0", "other")])


device = tvm.cpu(0)
inputs = dict(np.load("inputs.npz"))
graph, params = Path("graph.json").read_text(), bytearray(Path("model.params").read_bytes())

whole = graph_executor.GraphModule(tvm.runtime.load_module("model.so")["default"](device))
show_inputs(whole)
whole.run(**inputs, unknown=np.zeros(1))
show_outputs("whole", whole)
view = whole.get_output(0)
whole.set_input("x", inputs["x"].astype("float64") / 3)
whole.run()
show("live view", view)
show("into", whole.get_output(0, tvm.nd.empty(view.shape, view.dtype)))

library = tvm.runtime.load_module("lib.so")
first, second, third = (graph_executor.create(graph, library, device) for _ in range(3))
first.load_params(params)
show_inputs(first)
second.share_params(first, params)
show_inputs(second)
third.set_input(**tvm.runtime.load_param_dict(params))
show_inputs(third)
for module in (first, second, third):
    module.set_input(**{name: tvm.nd.array(value, device) for name, value in inputs.items()})
    module["run"]()
    show_outputs("parts", module)

first.set_input("p0", -first.get_input("p0").numpy())
for module in (first, second, third):
    module.run()
    show_outputs("changed weight", module)

x = tvm.nd.array(inputs["x"])
third.set_input_zero_copy("x", x)
x.copyfrom(2 * inputs["x"])
print(len(third.benchmark(device, repeat=2, number=1).results))
show("zero copy", third.get_output(0))

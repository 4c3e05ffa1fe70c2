"""As by_name.cpp, through the Python package: python by_name.py run MODEL. The second run has buffers."""

import sys

import numpy as np

import tandem


def main(path: str) -> None:
    model = tandem.load(path)
    inputs = {spec.name: np.zeros((1, 16), "float32") for spec in model.inputs}
    first = dict(model.run(inputs))
    dict(model.run(inputs, out=first))


if __name__ == "__main__":
    main(sys.argv[2])

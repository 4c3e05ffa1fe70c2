"""The rows of the operator benchmark. Sizes are those of layers in vision and language models."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from bench.operators_model import OWN, Given, Nodes, Operand, Random, Row, constant_of, type_code, values_of

SINGLE = ("float32",)
FLOATS = ("float32", "float16", "float64")
REALS = (*FLOATS, "bfloat16")
INTEGERS = ("int32", "int64")
BYTES = ("int8", "uint8")
WIDE = (*FLOATS, *INTEGERS)
NUMBERS = (*REALS, *INTEGERS, *BYTES)
EVERY = (*NUMBERS, "bool")
SIZES = ("float32", "float16", "int64", "uint8")  # One type of each size, for what only moves elements.

TOKENS = (4, 128, 768)
IMAGE = (1, 64, 80, 80)
DEEP = (4, 512, 14, 14)
PHOTO = (1, 3, 384, 384)
SOUND = (1, 64, 6000)
VOLUME = (1, 16, 16, 40, 40)
HEADS = (1, 12, 256, 64)
SCORES = (1, 12, 192, 192)
CLASSES = (1, 21, 128, 128)
LOGITS = (8, 32000)
BOXES = (1, 80000, 4)


def rows(op: str, types: Sequence[str], variant: str, *operands: Operand, **attributes: Any) -> list[Row]:
    outputs = attributes.pop("outputs", 1)
    return [Row(op, variant, dtype, operands, attributes, outputs) for dtype in types]


def weights(*shape: int, constant: bool = True) -> Random:
    bound = 1 / math.sqrt(math.prod(shape) / shape[0])
    return Random(shape, -bound, bound, constant=constant)


def mask(*shape: int) -> Random:
    return Random(shape, dtype="bool")


def indices(shape: tuple[int, ...], size: int, dtype: str = "int64") -> Random:
    return Random(shape, 0, size, dtype)


def scalar(value: float) -> Given:
    return Given(value, OWN)


def unary() -> Iterator[Row]:
    x = Random(TOKENS)
    for op in ["Ceil", "Cos", "Elu", "Erf", "Exp", "Floor", "Gelu", "HardSigmoid", "HardSwish", "IsInf"]:
        yield from rows(op, REALS, "", x)
    for op in ["IsNaN", "LeakyRelu", "Mish", "Round", "Selu", "Sigmoid", "Sin", "Softplus", "Swish", "Tanh"]:
        yield from rows(op, REALS, "", x)
    for op in ("Log", "Reciprocal", "Sqrt"):
        yield from rows(op, REALS, "", Random(TOKENS, 0.01, 9))
    for op in ("Abs", "Sign"):
        yield from rows(op, NUMBERS, "", x)
    for op in ("Neg", "Relu"):
        yield from rows(op, (*REALS, *INTEGERS, "int8"), "", x)
    for op in ("Sin", "Cos"):
        yield from rows(op, SINGLE, "of positions", Random(TOKENS, 0, 30000))
    yield from rows("Tan", REALS, "", Random(TOKENS, -1.5, 1.5))
    yield from rows("Gelu", REALS, "by tanh", x, approximate="tanh")
    yield from rows("Not", ["bool"], "", x)
    yield from rows("Clip", NUMBERS, "", x, scalar(0), scalar(2))
    yield from rows("Clip", WIDE, "from below", x, Given(0, OWN, constant=False))
    for op, base in (("Log2", 2), ("Log10", 10)):
        for row in rows(op, REALS, "", Random(TOKENS, 0.01, 9)):
            yield replace(row, peer_nodes=logarithm_to(base))


def logarithm_to(base: float) -> Nodes:
    def nodes(inputs: list[str], outputs: list[str], dtype: str) -> list[Any]:
        factor = constant_of("", np.asarray(1 / math.log(base), dtype), dtype)
        return [
            onnx.helper.make_node("Constant", [], ["factor"], value=factor),
            onnx.helper.make_node("Log", inputs, ["natural"]),
            onnx.helper.make_node("Mul", ["natural", "factor"], outputs),
        ]

    return nodes


def binary() -> Iterator[Row]:
    x = Random(TOKENS)
    broadcasts = {
        "by a scalar": (TOKENS, ()),
        "by a row": (TOKENS, (768,)),
        "by a column": (TOKENS, (4, 128, 1)),
        "by channels": (DEEP, (512, 1, 1)),
        "by short rows": (BOXES, (4,)),
        "by short columns": (BOXES, (80000, 1)),
        "outer": ((640, 1), (1, 640)),
    }
    for op in ["Add", "Sub", "Mul", "Div", "Max", "Min", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"]:
        yield from rows(op, NUMBERS, "", x, Random(TOKENS, 1))
        for variant, (left, right) in broadcasts.items():
            types = (*WIDE, "uint8") if op in ("Add", "Div", "Less") else SINGLE
            yield from rows(op, types, variant, Random(left), Random(right, 1, constant=len(right) < 2))
    for op in ("And", "Or", "Xor", "Equal"):
        yield from rows(op, ["bool"], "", x, x)
        yield from rows(op, ["bool"], "by a row", Random(SCORES), Random((192,)))
        yield from rows(op, ["bool"], "outer", Random((640, 1)), Random((1, 640)))
    for op in ("Sum", "Mean", "Max", "Min"):
        yield from rows(op, REALS, "of three", x, x, x)
    yield from rows("Mod", (*INTEGERS, *BYTES), "", x, Random(TOKENS, 1))
    yield from rows("Mod", INTEGERS, "by a scalar", x, scalar(7))
    yield from rows("Mod", (*REALS, *INTEGERS), "fmod", x, Random(TOKENS, 1), fmod=1)
    yield from rows("Pow", REALS, "", Random(TOKENS, 0.1), x)
    yield from rows("Pow", REALS, "of a scalar", scalar(10), x)
    for exponent in (2, 3):
        yield from rows("Pow", (*REALS, *INTEGERS), f"to {exponent}", x, scalar(exponent))
    for power in (0.5, -1, 1.5):
        yield from rows("Pow", FLOATS, f"to {power}", Random(TOKENS, 0.1), scalar(power))
    yield from rows("Pow", FLOATS, "to an integer 2", x, Given(2))
    yield from rows("Pow", (*SINGLE, "int64"), "to a run-time 2", x, Given(2, OWN, constant=False))
    yield from rows("PRelu", REALS, "by channels", Random(IMAGE), weights(64, 1, 1))
    yield from rows("PRelu", SINGLE, "by a scalar", Random(IMAGE), scalar(0.25))
    yield from rows("Where", EVERY, "", mask(*TOKENS), x, x)
    yield from rows("Where", WIDE, "masking scores", mask(192, 192), Random(SCORES), scalar(-1000))
    yield from rows("Where", WIDE, "of scalars", mask(*TOKENS), scalar(0), scalar(-1000))


def casts() -> Iterator[Row]:
    for source in EVERY:
        for target in EVERY:
            if source != target and {source, target} != {"float16", "bfloat16"}:
                yield from rows("Cast", [source], f"to {target}", Random(TOKENS, 0, 100), to=target)
    for other in ("int16", "uint16", "uint32", "uint64"):
        yield from rows("Cast", [other], "to float32", Random(TOKENS), to="float32")
        yield from rows("Cast", SINGLE, f"to {other}", Random(TOKENS, 0, 100), to=other)
    yield from rows("CastLike", ("float16", "int64", "bool"), "to float32", Random(TOKENS), Given(0, "float32"))


def reductions() -> Iterator[Row]:
    places = {
        "last axis": (TOKENS, [2]),
        "middle axis": (TOKENS, [1]),
        "first axis": (TOKENS, [0]),
        "all axes": (TOKENS, [0, 1, 2]),
        "pixels": (DEEP, [2, 3]),
        "all but channels": (DEEP, [0, 2, 3]),
        "short rows": (BOXES, [2]),
        "few columns": (BOXES, [1]),
    }
    for variant, (shape, axes) in places.items():
        usual = variant in ("last axis", "middle axis")
        for op in ("ReduceSum", "ReduceMean"):
            yield from rows(op, (*REALS, *INTEGERS) if usual else WIDE, variant, Random(shape), Given(axes))
        for op in ("ReduceMax", "ReduceMin"):
            yield from rows(op, EVERY if usual else (*WIDE, "uint8"), variant, Random(shape), Given(axes))
        small = Random(shape, 0, 0.1)
        for op in ("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare"):
            if len(axes) < 3 or op == "ReduceL2":
                yield from rows(op, REALS if usual else SINGLE, variant, small, Given(axes))
        if usual:
            yield from rows("ReduceL1", INTEGERS, variant, Random(shape), Given(axes))
            yield from rows("ReduceSumSquare", INTEGERS, variant, Random(shape), Given(axes))
        if usual or variant in ("first axis", "short rows"):
            yield from rows("ReduceProd", WIDE, variant, Random(shape, 0.95, 1.05), Given(axes))

    lines = {
        "last axis": (TOKENS, 2),
        "middle axis": (TOKENS, 1),
        "first axis": (TOKENS, 0),
        "logits": (LOGITS, 1),
        "classes": (CLASSES, 1),
        "short rows": (BOXES, 2),
    }
    for variant, (shape, axis) in lines.items():
        usual = variant in ("last axis", "middle axis")
        x = Random(shape)
        yield from rows("ArgMax", NUMBERS if usual else FLOATS, variant, x, axis=axis)
        yield from rows("ArgMin", WIDE if usual else SINGLE, variant, x, axis=axis, select_last_index=1)
        yield from rows("CumSum", WIDE if usual else (*SINGLE, "int64"), variant, x, Given(axis))
        for op in ("Softmax", "LogSoftmax"):
            yield from rows(op, REALS if usual else FLOATS, variant, x, axis=axis)
    yield from rows("CumSum", SINGLE, "reverse, exclusive", Random(TOKENS), Given(2), reverse=1, exclusive=1)
    yield from rows("Softmax", FLOATS, "scores", Random(SCORES))


def normalizations() -> Iterator[Row]:
    def per(*shape: int) -> Random:
        return Random(shape, 0.5, 2, constant=True)

    for variant, shape in {"image": IMAGE, "small image": DEEP, "sound": SOUND, "volume": VOLUME}.items():
        types = REALS if variant == "image" else SINGLE
        x, channels = Random(shape), per(shape[1])
        yield from rows("BatchNormalization", types, variant, x, *[channels] * 4)
        yield from rows("InstanceNormalization", types, variant, x, channels, channels)
        yield from rows("GroupNormalization", types, variant, x, channels, channels, num_groups=8)
    yield from rows("BatchNormalization", SINGLE, "features", Random((512, 768)), *[per(768)] * 4)
    for variant, (shape, axis) in {"": (TOKENS, 2), "image": (DEEP, 1), "short rows": ((20000, 16), 1)}.items():
        scale = per(*shape[axis:])
        yield from rows("LayerNormalization", REALS, variant, Random(shape), scale, scale, axis=axis)
        yield from rows("RMSNormalization", REALS, variant, Random(shape), scale, axis=axis)
    yield from rows("LayerNormalization", SINGLE, "with statistics", Random(TOKENS), per(768), per(768), outputs=3)
    yield from rows("LRN", REALS, "", Random((1, 96, 55, 55)), size=5)


def pools() -> Iterator[Row]:
    windows = {
        "3x3 by 2": (IMAGE, 3, 2, 1),
        "2x2 by 2": (IMAGE, 2, 2, 0),
        "3x3": (DEEP, 3, 1, 1),
        "5x5": ((1, 256, 20, 20), 5, 1, 2),
        "13x13": ((1, 512, 13, 13), 13, 1, 6),
        "7x7 whole": ((4, 1024, 7, 7), 7, 1, 0),
        "20x20 by 20": (IMAGE, 20, 20, 0),
        "3x3 of a photo": (PHOTO, 3, 1, 1),
        "2x2 by 2 of a photo": (PHOTO, 2, 2, 0),
        "1-D 3 by 2": (SOUND, 3, 2, 1),
        "1-D 4 by 4": (SOUND, 4, 4, 0),
        "1-D 25": (SOUND, 25, 1, 12),
        "3-D 2 by 2": (VOLUME, 2, 2, 0),
        "3-D 3 by 2": (VOLUME, 3, 2, 1),
    }
    for variant, (shape, size, stride, pad) in windows.items():
        axes = len(shape) - 2
        window = {"kernel_shape": [size] * axes, "strides": [stride] * axes, "pads": [pad] * 2 * axes}
        usual = variant.endswith("3 by 2")
        yield from rows("MaxPool", (*REALS, *BYTES) if usual else SINGLE, variant, Random(shape), **window)
        yield from rows("AveragePool", REALS if usual else SINGLE, variant, Random(shape), **window)
        if variant.endswith("2 by 2"):
            yield from rows(
                "MaxPool", (*SINGLE, "float16"), f"{variant} with indices", Random(shape), outputs=2, **window
            )
    x = Random(IMAGE)
    yield from rows("MaxPool", SINGLE, "dilated", x, kernel_shape=[3, 3], dilations=[2, 2], ceil_mode=1)
    yield from rows("AveragePool", SINGLE, "with padding", x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1)
    for op in ("GlobalAveragePool", "GlobalMaxPool"):
        yield from rows(op, REALS, "", Random((4, 1024, 7, 7)))
        for variant, large in {"image": IMAGE, "sound": SOUND, "volume": VOLUME}.items():
            yield from rows(op, SINGLE, variant, Random(large))


def resizes() -> Iterator[Row]:
    def resize(types: Sequence[str], variant: str, shape: tuple[int, ...], *scales: float, **modes: Any) -> list[Row]:
        factors = Given([1] * (len(shape) - len(scales)) + list(scales), "float32")
        return rows("Resize", types, variant, Random(shape, 0), None, factors, **modes)

    small = (1, 64, 40, 40)
    for mode in ("nearest", "linear", "cubic"):
        types = (*REALS, "uint8", "int32") if mode != "cubic" else FLOATS
        found = resize(types, f"{mode} up", small, 2, 2, mode=mode)
        found += resize(types, f"{mode} down", PHOTO, 0.5, 0.5, mode=mode)
        found += resize(SINGLE, f"{mode} up by 1.5", small, 1.5, 1.5, mode=mode)
        found += resize(SINGLE, f"{mode} up by 8", (1, 21, 16, 16), 8, 8, mode=mode)
        if mode != "nearest":
            found += resize(("float32", "uint8"), f"{mode} antialias", PHOTO, 0.25, 0.25, mode=mode, antialias=1)
        if mode != "cubic":
            found += resize(("float32", "uint8"), f"{mode} channels last", (1, 200, 200, 3), 2, 2, 1, mode=mode)
            found += resize(SINGLE, f"{mode} 3-D", (1, 8, 12, 24, 24), 2, 2, 2, mode=mode)
            found += resize(SINGLE, f"{mode} 1-D", (1, 64, 3000), 2, mode=mode)
        yield from (replace(row, rounds_integers=True) for row in found)
    pytorch = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    yield from resize(("float32", "float16", "uint8"), "nearest as PyTorch's", small, 2, 2, **pytorch)
    yield from resize(SINGLE, "aligned", small, 2, 2, mode="linear", coordinate_transformation_mode="align_corners")


def movement() -> Iterator[Row]:
    x = Random(TOKENS)
    orders = {
        "matrix": ((768, 512), [1, 0]),
        "heads": ((4, 128, 12, 64), [0, 2, 1, 3]),
        "keys": ((4, 128, 12, 64), [0, 2, 3, 1]),
        "to channels last": (IMAGE, [0, 2, 3, 1]),
        "to channels first": ((1, 80, 80, 64), [0, 3, 1, 2]),
        "photo to channels last": (PHOTO, [0, 2, 3, 1]),
        "photo to channels first": ((1, 384, 384, 3), [0, 3, 1, 2]),
        "short rows": ((300, 300, 4), [1, 0, 2]),
    }
    for variant, (shape, order) in orders.items():
        yield from rows("Transpose", SIZES, variant, Random(shape), perm=order)
    for variant, axis in {"first axis": 0, "middle axis": 1, "last axis": 2}.items():
        yield from rows("Concat", SIZES, variant, x, x, axis=axis)
        yield from rows("Split", SIZES, variant, x, axis=axis, num_outputs=2, outputs=2)
        yield from rows("Slice", SIZES, variant, x, Given([1]), Given([-1]), Given([axis]))
        yield from rows("Slice", SIZES, f"{variant} by 2", x, Given([0]), Given([999]), Given([axis]), Given([2]))
        yield from rows("Slice", SIZES, f"{variant} back", x, Given([-1]), Given([-999]), Given([axis]), Given([-1]))
        yield from rows("Tile", SIZES, variant, x, Given([2 if each == axis else 1 for each in range(3)]))
    yield from rows("Concat", SIZES, "columns", *[Random((80000, 1))] * 4, axis=1)
    yield from rows("Concat", SIZES, "short rows", *[Random(BOXES)] * 2, axis=2)
    yield from rows("Split", SIZES, "columns", Random(BOXES), axis=2, num_outputs=4, outputs=4)
    yield from rows("Slice", SIZES, "short rows", Random(BOXES), Given([0]), Given([2]), Given([2]))
    yield from rows("Tile", SIZES, "every axis", Random((16, 32, 32)), Given([2, 4, 4]))
    yield from rows("Expand", SIZES, "rows", Random((1, 768)), Given(TOKENS))
    yield from rows("Expand", SIZES, "columns", Random((4, 128, 1)), Given(TOKENS))
    yield from rows("Expand", SIZES, "short columns", Random((80000, 1)), Given(BOXES))
    yield from rows("Expand", ("float32", "bool"), "mask", Random((4, 1, 1, 256)), Given([4, 1, 256, 256]))
    for mode in ("DCR", "CRD"):
        yield from rows("DepthToSpace", (*FLOATS, "uint8"), mode, Random(IMAGE), blocksize=2, mode=mode)
    yield from rows("DepthToSpace", SINGLE, "by 4", Random(IMAGE), blocksize=4, mode="CRD")
    yield from rows("SpaceToDepth", FLOATS, "", Random(IMAGE), blocksize=2)
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield from rows("Pad", SIZES, mode, Random(IMAGE), Given([0, 0, 3, 3] * 2), mode=mode)
        yield from rows("Pad", SINGLE, f"{mode} small image", Random(DEEP), Given([0, 0, 1, 1] * 2), mode=mode)
        yield from rows("Pad", SINGLE, f"{mode} sound", Random(SOUND), Given([0, 0, 2000] * 2), mode=mode)
    yield from rows("Pad", SIZES, "channels", Random(IMAGE), Given([0, 16, 0, 0] * 2), scalar(1))
    yield from rows("Pad", SIZES, "channels last", Random((1, 384, 384, 3)), Given([0, 3, 3, 0] * 2))
    yield from rows("Trilu", (*WIDE, "bool"), "upper", Random((640, 640)), Given(1))
    yield from rows("Trilu", SINGLE, "lower", Random(SCORES), upper=0)


def indexing() -> Iterator[Row]:
    x = Random(TOKENS)
    yield from rows("Gather", SIZES, "embeddings", Random((8000, 384), constant=True), indices((4, 256), 8000))
    yield from rows("Gather", SIZES, "middle axis", x, indices((100,), 128), axis=1)
    yield from rows("Gather", SIZES, "last axis", x, indices((512,), 768, "int32"), axis=2)
    yield from rows("Gather", SIZES, "one column", Random(BOXES), Given(2), axis=2)
    yield from rows("Gather", SIZES, "short rows", Random(BOXES), indices((40000,), 80000), axis=1)
    yield from rows("Gather", SIZES, "elements", Random((50000,)), indices((400, 500), 50000))
    yield from rows("GatherND", SIZES, "rows", Random((512, 768)), indices((512, 1), 512))
    yield from rows("GatherND", SIZES, "elements", Random((512, 768)), indices((100000, 2), 512))
    yield from rows("GatherND", SINGLE, "batched", x, indices((4, 100, 1), 128), batch_dims=1)
    for variant, axis in {"first axis": 0, "middle axis": 1, "last axis": 2}.items():
        places = indices(TOKENS, TOKENS[axis])
        yield from rows("GatherElements", SIZES, variant, x, places, axis=axis)
        yield from rows("ScatterElements", SIZES, variant, x, places, x, axis=axis)
        yield from rows(
            "ScatterElements", (*SINGLE, "int64"), f"{variant} add", x, places, x, axis=axis, reduction="add"
        )
    yield from rows("ScatterElements", SINGLE, "max", x, indices(TOKENS, 128), x, axis=1, reduction="max")
    for variant, data, count in (("rows", (1024, 768), 512), ("short rows", (80000, 4), 40000)):
        operands = Random(data), Random((count, 1), 0, data[0], "int64", distinct=True), Random((count, data[1]))
        yield from rows("ScatterND", SIZES, variant, *operands)
        yield from rows("ScatterND", (*SINGLE, "int64"), f"{variant} add", *operands, reduction="add")
    cells = np.argwhere(np.ones((256, 384))) * 2
    for variant, constant in {"elements": False, "constant elements": True}.items():
        tuples = Given(cells, constant=constant)
        yield from rows("ScatterND", SIZES, variant, Random((512, 768)), tuples, Random((len(cells),)))


def selection() -> Iterator[Row]:
    tops = {
        "50 of logits": (LOGITS, 50, 1),
        "1 of logits": (LOGITS, 1, 1),
        "5 of classes": ((256, 1000), 5, 1),
        "2 of experts": ((8192, 8), 2, 1),
        "1000 of anchors": ((1, 200000), 1000, 1),
        "sorting": ((32, 1000), 1000, 1),
        "middle axis": (CLASSES, 3, 1),
    }
    for variant, (shape, k, axis) in tops.items():
        yield from rows("TopK", WIDE, variant, Random(shape, -9999, 9999), Given([k]), axis=axis, outputs=2)
    yield from rows("TopK", SINGLE, "nearest", Random((256, 1024)), Given([16]), largest=0, outputs=2)
    yield from rows("NonZero", ("bool", "float32", "float16", "int64", "uint8"), "", Random((512, 512)))
    for variant, shape in {"sparse": (512, 512), "sparse vector": (250000,), "sparse image": IMAGE}.items():
        rare = np.random.default_rng(0).random(shape) < 0.01
        yield from rows("NonZero", ("bool", "float32"), variant, Given(rare, OWN, constant=False))
    for variant, classes, count, least in (("", 1, 5000, 0.05), ("of 80 classes", 80, 8400, 0.99)):
        boxes, scores = Random((1, count, 4), 0, 640), Random((1, classes, count), 0, 1)
        limits = Given([200]), Given([0.5], OWN), Given([least], OWN)
        yield from rows("NonMaxSuppression", SINGLE, variant, boxes, scores, *limits)


def products() -> Iterator[Row]:
    x = Random((1, 128, 768))
    yield from rows("MatMul", REALS, "by weights", x, weights(768, 768))
    yield from rows("MatMul", REALS, "one row by weights", Random((1, 1, 1024)), weights(1024, 2048))
    yield from rows("MatMul", (*REALS, *INTEGERS), "", Random((256, 256)), Random((256, 256)))
    yield from rows("MatMul", REALS, "heads", Random(HEADS), Random((1, 12, 64, 256)))
    yield from rows("MatMul", FLOATS, "by a vector", Random((1024, 1024)), Random((1024,)))
    yield from rows("MatMul", FLOATS, "small matrices", Random((4096, 4, 4)), Random((4096, 4, 4)))
    yield from rows("Gemm", REALS, "", Random((64, 1024)), weights(1000, 1024), weights(1000), transB=1)
    yield from rows("Gemm", REALS, "one row", Random((1, 2048)), weights(1000, 2048), weights(1000), transB=1)
    yield from rows("Gemm", FLOATS, "run-time", *[Random((256, 256))] * 3, transA=1, alpha=0.5, beta=2.0)
    equations = {
        "bhqd,bhkd->bhqk": (HEADS, HEADS),
        "bsd,df->bsf": ((1, 128, 768), (768, 256)),
        "bsd,bsd->bs": (TOKENS, TOKENS),
        "i,j->ij": ((2048,), (128,)),
        "bsd->bds": (TOKENS,),
    }
    for equation, shapes in equations.items():
        yield from rows("Einsum", FLOATS, equation, *map(Random, shapes), equation=equation)
    q = Random(HEADS, -1, 1)
    yield from rows("Attention", REALS, "", q, q, q)
    yield from rows("Attention", FLOATS, "causal", q, q, q, is_causal=1)
    yield from rows("Attention", FLOATS, "masked", q, q, q, Random((256, 256)))
    yield from rows("Attention", FLOATS, "grouped, one query", Random((1, 16, 1, 64)), *[Random((1, 4, 1024, 64))] * 2)
    angles, positions = Random((512, 32), -1, 1, constant=True), indices((1, 256), 512)
    yield from rows("RotaryEmbedding", (*SINGLE, "float16", "bfloat16"), "", q, angles, angles, positions)
    yield from rows("RotaryEmbedding", (*SINGLE, "float16"), "interleaved", q, angles, angles, positions, interleaved=1)
    yield from rows("RotaryEmbedding", SINGLE, "3-D", Random((1, 256, 768)), angles, angles, positions, num_heads=12)


def convolutions() -> Iterator[Row]:
    layers: dict[str, tuple[tuple[int, ...], Random, dict[str, Any]]] = {
        "3x3": ((1, 64, 40, 40), weights(64, 64, 3, 3), {"pads": [1] * 4}),
        "1x1": ((1, 256, 28, 28), weights(128, 256, 1, 1), {}),
        "7x7 by 2": ((1, 3, 224, 224), weights(32, 3, 7, 7), {"pads": [3] * 4, "strides": [2, 2]}),
        "patches": ((1, 3, 224, 224), weights(192, 3, 16, 16), {"strides": [16, 16]}),
        "depthwise": (IMAGE, weights(64, 1, 3, 3), {"pads": [1] * 4, "group": 64}),
        "grouped": ((1, 128, 28, 28), weights(128, 4, 3, 3), {"pads": [1] * 4, "group": 32}),
        "dilated": ((1, 64, 32, 32), weights(64, 64, 3, 3), {"pads": [2] * 4, "dilations": [2, 2]}),
        "run-time weights": ((1, 64, 32, 32), weights(64, 64, 3, 3, constant=False), {}),
        "1-D": ((1, 80, 1000), weights(128, 80, 3), {"pads": [1, 1]}),
        "1-D depthwise": ((1, 256, 500), weights(256, 1, 31), {"pads": [15, 15], "group": 256}),
        "3-D": ((1, 16, 8, 24, 24), weights(16, 16, 3, 3, 3), {"pads": [1] * 6}),
    }
    for variant, (shape, filters, attributes) in layers.items():
        yield from rows("Conv", REALS, variant, Random(shape), filters, weights(filters.shape[0]), **attributes)
    layers = {
        "2x2 by 2": ((1, 128, 28, 28), weights(128, 64, 2, 2), {"strides": [2, 2]}),
        "4x4 by 2": ((1, 64, 28, 28), weights(64, 32, 4, 4), {"strides": [2, 2], "pads": [1] * 4}),
        "1-D": ((1, 128, 200), weights(128, 64, 16), {"strides": [8], "pads": [4, 4]}),
        "inverse STFT": ((1, 514, 100), weights(514, 1, 1024), {"strides": [256]}),
        "1-D depthwise": ((1, 128, 2000), weights(128, 1, 12), {"strides": [2], "group": 128}),
        "1-D grouped": ((1, 64, 500), weights(64, 4, 8), {"strides": [4], "group": 16}),
        "1-D dilated depthwise": ((1, 128, 1000), weights(128, 1, 5), {"dilations": [2], "group": 128}),
        "to two channels": ((1, 32, 64, 64), weights(32, 2, 4, 4), {"strides": [2, 2], "pads": [1] * 4}),
        "1-D to one channel": ((1, 512, 500), weights(512, 1, 16), {"strides": [8]}),
        "3-D": ((1, 32, 8, 16, 16), weights(32, 16, 2, 2, 2), {"strides": [2, 2, 2]}),
    }
    for variant, (shape, filters, attributes) in layers.items():
        yield from rows("ConvTranspose", REALS, variant, Random(shape), filters, **attributes)


def quantized() -> Iterator[Row]:
    """The row's type is that of the activations. Weights have 7 bits, with which ONNX Runtime's sums never saturate."""
    scale, zero, signed_zero = Given(0.03, "float32"), Given(5, OWN), Given(0, "int8")
    reals = Random(TOKENS, dtype="float32")
    per_channel = Random((768,), 0.02, 0.04, "float32", constant=True), Random((768,), 0, 10, constant=True)
    variants: dict[str, tuple[Operand, Operand]] = {"": (scale, zero), "per channel": per_channel}
    for variant, parameters in variants.items():
        yield from rows("QuantizeLinear", BYTES, variant, reals, *parameters, axis=2)
        yield from rows("DequantizeLinear", BYTES, variant, Random(TOKENS), *parameters, axis=2)
    yield from rows("DynamicQuantizeLinear", SINGLE, "", reals, outputs=3)
    layers: list[tuple[str, str, tuple[int, ...], tuple[int, ...], dict[str, Any]]] = [
        ("MatMul", "", (1, 128, 768), (768, 768), {}),
        ("MatMul", "one row", (1, 2048), (2048, 1000), {}),
        ("Conv", "3x3", (1, 64, 40, 40), (64, 64, 3, 3), {"pads": [1] * 4}),
        ("Conv", "1x1", (1, 256, 28, 28), (128, 256, 1, 1), {}),
        ("Conv", "depthwise", IMAGE, (64, 1, 3, 3), {"pads": [1] * 4, "group": 64}),
    ]
    for op, variant, shape, weights_shape, attributes in layers:
        x, w = Random(shape), Random(weights_shape, -63, 64, "int8", constant=True)
        yield from rows(f"{op}Integer", BYTES, variant, x, w, zero, **attributes)
        operands = x, scale, zero, w, scale, signed_zero, Given(0.9, "float32"), zero
        for row in rows(f"QLinear{op}", BYTES, variant, *operands, **attributes):
            yield replace(row, rounds_integers=True)


def transformers() -> Iterator[Row]:
    """The operators that ONNX Runtime adds for them."""
    types = ("float32", "float16")
    x, scale = Random(TOKENS), Random((768,), 0.5, 2, constant=True)
    yield from rows("SimplifiedLayerNormalization", types, "", x, scale)
    yield from rows("com.microsoft.SkipLayerNormalization", types, "", x, x, scale, scale, scale)
    yield from rows("com.microsoft.SkipSimplifiedLayerNormalization", types, "", x, x, scale)
    angles = Random((512, 32), -1, 1, constant=True)
    yield from rows("com.microsoft.RotaryEmbedding", types, "", x, indices((4, 128), 512), angles, angles)
    for op in ("Gelu", "QuickGelu", "FastGelu"):
        yield from rows(f"com.microsoft.{op}", SINGLE, "", x)
    yield from rows("com.microsoft.BiasGelu", SINGLE, "", x, scale)
    op, q, past = "com.microsoft.MultiHeadAttention", Random((1, 256, 768), -1, 1), Random(HEADS, -1, 1)
    yield from rows(op, SINGLE, "", q, q, q, num_heads=12)
    yield from rows(op, SINGLE, "padded", q, q, q, weights(3 * 768), Given([200], "int32", False), num_heads=12)
    cached = (*[Random((1, 1, 768), -1, 1)] * 3, None, None, None, past, past)
    yield from rows(op, SINGLE, "one query", *cached, num_heads=12, unidirectional=1, outputs=3)
    op, cache, grouped = (
        "com.microsoft.GroupQueryAttention",
        Random((1, 4, 512, 64), -1, 1),
        {"num_heads": 12, "kv_num_heads": 4},
    )
    for tokens, held, total in ((256, None, 256), (1, cache, 512)):
        lengths = Given([total - 1], "int32", False), Given(total, "int32")
        packed = Random((1, tokens, 20 * 64), -1, 1)
        operands = (packed, None, None, held, held, *lengths, angles, angles)
        yield from rows(op, SINGLE, f"{tokens} tokens", *operands, do_rotary=1, outputs=3, **grouped)
    yield from rows("TensorScatter", types, "", cache, Random((1, 4, 16, 64)), Given([100], "int64", False))


def mixtures() -> Iterator[Row]:
    experts, width, inner = 16, 512, 256
    gated = {"k": 2, "activation_type": "swiglu", "swiglu_fusion": 1, "normalize_routing_weights": 1}

    def layer(columns: int, depth: int, bits: int) -> tuple[Operand, ...]:
        if bits == 32:
            return Random((experts, columns, depth), -0.05, 0.05, constant=True), None
        codes = Random((experts, columns, depth * bits // 8), 0, 256, "uint8", constant=True)
        return codes, Random((experts, columns, depth // 32), 0, 0.1 / 2**bits, constant=True), None

    for tokens in (1, 128):
        for bits in (32, 4):
            layers = (*layer(2 * inner, width, bits), *layer(width, inner, bits))
            operands = (Random((tokens, width)), Random((tokens, experts)), *layers)
            if bits == 32:
                yield from rows("com.microsoft.MoE", SINGLE, f"{tokens} tokens", *operands, **gated)
            else:
                yield from rows("com.microsoft.QMoE", SINGLE, f"{tokens} tokens", *operands, block_size=32, **gated)


def constant(_inputs: list[str], outputs: list[str], dtype: str) -> list[Any]:
    value = constant_of("", values_of(Random(TOKENS), dtype, 0), dtype)
    return [onnx.helper.make_node("Constant", [], outputs, value=value)]


def branch(inputs: list[str], outputs: list[str], dtype: str) -> list[Any]:
    """An If, which Tandem reads as When and Either."""

    def side(op: str) -> Any:
        result = onnx.helper.make_tensor_value_info(op, type_code(dtype), TOKENS)
        return onnx.helper.make_graph([onnx.helper.make_node(op, inputs[1:], [op])], op, [], [result])

    return [onnx.helper.make_node("If", inputs[:1], outputs, then_branch=side("Abs"), else_branch=side("Neg"))]


def identity(inputs: list[str], outputs: list[str], _dtype: str) -> list[Any]:
    return [onnx.helper.make_node("Identity", inputs, outputs)]


def values() -> Iterator[Row]:
    x = Random(TOKENS)
    yield from rows("Identity", EVERY, "", x)
    yield from rows("Dropout", REALS, "", x)
    yield from rows("Flatten", SIZES, "", x)
    yield from rows("Reshape", SIZES, "", x, Given([4, 128, 12, 64]))
    yield from rows("Squeeze", SIZES, "", Random(IMAGE), Given([0]))
    yield from rows("Unsqueeze", SIZES, "", x, Given([1]))
    yield from rows("Shape", SINGLE, "", x)
    yield from rows("Size", SINGLE, "", x)
    for variant, known in {"": True, "run-time": False}.items():
        bounds = [Given(bound, OWN, known) for bound in (0, 4096, 1)]
        yield from rows("Range", ("float32", *INTEGERS), variant, *bounds)
        for dtype in (*SIZES, "bool"):
            one = constant_of("", np.ones(1, dtype), dtype)
            yield from rows("ConstantOfShape", [dtype], variant, Given(TOKENS, constant=known), value=one)
    yield from (Row("Constant", "", dtype, [], nodes=constant) for dtype in SIZES)
    yield Row("Copy", "", "float32", [x], {"from": "cpu", "to": "cpu"}, peer_nodes=identity)
    for op, holds in {"When": True, "Either": False}.items():
        yield Row(op, "in an If", "float32", [Given(holds, "bool", constant=False), x], nodes=branch)


def all_rows() -> list[Row]:
    families = (unary, binary, casts, reductions, normalizations, pools, resizes, movement, indexing, selection)
    return [
        row
        for family in (*families, products, convolutions, quantized, transformers, mixtures, values)
        for row in family()
    ]

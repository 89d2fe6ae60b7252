"""Each repair on generated graphs: ORT must give the repaired model's callers what it gave the original's."""

import numpy as np
import pytest
from onnx import TensorProto
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from tests.repairs.generated import ODD_FLOATS, assert_equal, outputs_before_and_after, repaired_cases, run

MICROSOFT = {"domain": "com.microsoft"}
TINY = np.finfo(np.float32).tiny


@pytest.fixture(params=[range(200), pytest.param(range(200, 2000), marks=pytest.mark.slow)], ids=["few", "many"])
def seeds(request):
    return request.param


def batch(g):
    return g.pick(0, 1, 2, 3)


def power(g):
    dtype = g.pick(*[np.float32] * 6, np.float16, np.float64, *([np.int32, np.int64] if g.opset > 11 else []))
    shape = g.pick((), (40,), (3, 20), (0, 4))
    if np.issubdtype(dtype, np.integer):
        base = g.input(g.rng.integers(1, 9, shape).astype(dtype))
    else:
        base = g.input(g.floats(shape, dtype, [*ODD_FLOATS, 3e19, 6e-20, -3.4028235e38, 1e-40]))
    for _ in range(g.pick(0, 1, 2, 3)):
        step = g.pick("square", "Abs", "Neg", "Identity", "Add", "Mul", "Div", "Max", "Clip")
        if step == "square":
            base = g.op("Mul", base, base)
        elif step in ("Abs", "Neg", "Identity"):
            base = g.op(step, base)
        elif dtype is np.float32:
            base = g.op(step, base, g.weight(dtype(g.pick(0.25, -2, -0.0)), override=-np.inf))
    exponent_type = g.pick(np.float32, np.float32, np.float64, np.int64) if g.opset > 11 else dtype
    exponent = np.full(g.pick((), (), (1,), (1, 1, 1)), g.pick(0.5, 0.5, -0.5, -0.5, -1, -2, 4, 3))
    return g.op("Pow", base, g.weight(exponent.astype(exponent_type), override=exponent * 0 + 2))


def test_constant_power(seeds):
    for seed, before, after in outputs_before_and_after("constant_power", power, seeds):
        assert_equal(before, after, seed, rtol=1e-6, atol=1e-44)
        for old, new in zip(before, after, strict=True):
            assert (np.signbit(old) == np.signbit(new))[old == 0].all(), f"seed {seed}"


DENSE = ("abc,cd->abd", "...c,dc->...d", "abc,cde->abde", "abce,ecd->abd", "bc, dec -> bed", "c,cd->d", "ce,ced->d")
NOT_DENSE = ("abc,bd->acd", "abc,bc->ab", "ac,cd", "aac,cd->ad", "...c,cde->...de", "ac,cd->da")


def einsum(g):
    equation = g.pick(*DENSE, *DENSE, *DENSE, *NOT_DENSE)
    first, second = equation.replace(" ", "").replace("...", g.pick("", "ab")).partition("->")[0].split(",")
    sizes = {"a": batch(g), "b": g.pick(1, 3), "c": 4, "d": g.pick(1, 5), "e": 2}
    first_sizes, second_sizes = dict(sizes), dict(sizes)
    broadcasts = g.chance(0.3)
    if broadcasts:
        g.pick(first_sizes, second_sizes)["c"] = 1
    dtype = g.pick(np.float32, np.float32, np.float64, np.float16, np.int32, np.int64)
    # Small whole numbers, so that the order of a sum cannot matter.
    operand = g.rng.integers(-4, 5, [*map(first_sizes.get, first)]).astype(dtype)
    weight = g.rng.integers(-4, 5, [*map(second_sizes.get, second)]).astype(dtype)
    if np.issubdtype(dtype, np.floating) and operand.size and not broadcasts:
        operand.flat[0] = g.pick(*ODD_FLOATS)
    g.top.opset = g.opset = max(g.opset, 13)
    return g.op("Einsum", g.input(operand), g.weight(weight), equation=equation)


def test_einsum_weights(seeds):
    for seed, before, after in outputs_before_and_after("einsum_weights", einsum, seeds):
        assert_equal(before, after, seed)


def convolution_1d(g):
    channels, width, dtype = g.pick(2, 5, 16, 24), g.pick(1, 2, 3, 5), g.pick(np.float32, np.float32, np.float16)
    filters = channels * g.pick(1, 1, 1, 1, 2)
    attributes = g.pick(
        {},
        {"pads": [g.pick(0, 1, 6), g.pick(0, 2)], "dilations": [g.pick(1, 2)], "kernel_shape": [width]},
        {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER", "VALID")},
    )
    source = g.input(g.floats((batch(g), channels, g.pick(9, 20)), dtype), fixed_axes=[1])
    weight = g.weight(
        g.floats((filters, 1, width), dtype, odd=g.pick([], [], [], ODD_FLOATS)), override=np.ones((filters, 1, width))
    )
    bias = g.pick([], [""], [g.weight(g.floats(filters, dtype, odd=[]))])
    return g.op("Conv", source, weight, *bias, group=channels, strides=[g.pick(1, 2, 3)], **attributes)


def test_depthwise_conv1d(seeds):
    for seed, before, after in outputs_before_and_after("depthwise_conv1d", convolution_1d, seeds):
        assert_equal(before, after, seed, rtol=1e-3, atol=1e-5)


def dequantized(g):
    op_type, shape, source_shape, attributes = g.pick(
        ("MatMul", (32, 32), (batch(g), 32), {}),
        ("MatMul", (2, 32, 32), (2, batch(g), 32), {}),
        ("Gemm", (32, 32), (batch(g), 32), {"transB": g.pick(0, 1, 1)}),
        ("Conv", (4, 4, 2, 2), (batch(g), 4, 3, 3), {}),
        ("ConvTranspose", (4, 4, 2, 2), (1, 4, 3, 3), {}),
    )
    dtype, axis = g.pick(np.int8, np.uint8), g.pick(0, 1, -1)
    layouts = [((), {}), ((1,), {})]
    if g.opset >= 13:
        layouts += [((shape[axis],), {"axis": axis}), ((shape[1],), {})]
    if g.opset >= 21:
        layouts.append(((*shape[:-1], shape[-1] // 2), {"axis": -1, "block_size": 2}))
    scale_shape, layout = g.pick(*layouts)
    scale = g.weight(g.rng.uniform(0.001, 0.01, scale_shape).astype(np.float32), override=np.full(scale_shape, 0.002))
    zero_point = g.pick([], [""], [g.weight(g.integers(scale_shape, dtype))])
    weight = g.op("DequantizeLinear", g.weight(g.integers(shape, dtype)), scale, *zero_point, **layout)
    g.sometimes_shared(weight)
    source = g.input(g.floats(source_shape))
    if g.chance(0.2):
        step = [g.constant(np.float32(0.05)), g.constant(np.uint8(128))]
        source = g.op("DequantizeLinear", g.op("QuantizeLinear", source, *step), *step)
    return g.op(op_type, source, weight, **attributes)


def test_dequantized_weights(seeds):
    for seed, before, after in outputs_before_and_after("dequantized_weights", dequantized, seeds):
        assert_equal(before, after, seed, rtol=1e-5, atol=1e-5)


def scale_and_zero_point(g, may_omit=False):
    scale = g.constant(np.float32(g.rng.uniform(0.02, 0.05)))
    if may_omit and g.chance(0.3):
        return [scale, ""]
    return [scale, g.weight(np.int8(g.rng.integers(-40, 40)))]


def signed_product(g, value):
    """It keeps the shape [batch, 4, 6, 6]."""
    kind, limit = g.pick("QLinearConv", "QLinearMatMul", "QGemm"), g.pick(64, 127)
    shape = (4, 4, 3, 3) if kind == "QLinearConv" else (6, 6)
    weight = g.weight(g.rng.integers(-limit, limit + 1, shape).astype(np.int8))
    factors = [*scale_and_zero_point(g), weight, g.constant(np.float32(0.002)), g.constant(np.int8(0))]
    if kind == "QLinearConv":
        return g.op(kind, value, *factors, *scale_and_zero_point(g), pads=[1] * 4)
    if kind == "QLinearMatMul":
        return g.op(kind, value, *factors, *scale_and_zero_point(g))
    rows = g.op("Flatten", value, axis=3)
    if g.chance(0.5):
        rows = g.op(kind, rows, *factors, "", *scale_and_zero_point(g), **MICROSOFT)
    else:
        rows = g.op("QuantizeLinear", g.op(kind, rows, *factors, **MICROSOFT), *scale_and_zero_point(g))
    return g.op("Reshape", rows, g.constant(np.array([-1, 4, 6, 6])))


def between_products(g, value):
    """An operator on int8 values that keeps their shape."""
    kinds = ["Gather", "Transpose", "Concat", "QLinearConcat", "QLinearAdd", "QLinearMul", "QLinearSigmoid", "float"]
    kinds += ["QLinearLeakyRelu", "QLinearGlobalAveragePool", "QLinearSoftmax"]
    if g.opset >= 17:
        kinds += ["Relu", "Clip", "Pad", "Pad", "MaxPool", "Resize", "Neg", "Split"]
    kind = g.pick(*kinds)
    if kind == "Gather":
        return g.op(kind, value, g.constant(g.rng.permutation(6)), axis=2)
    if kind == "Transpose":
        return g.op(kind, value, perm=[0, 1, 3, 2])
    if kind == "Concat":
        return first_rows(g, g.op(kind, value, value, axis=2))
    if kind == "QLinearConcat":
        parts = [value, *scale_and_zero_point(g), value, *scale_and_zero_point(g)]
        return first_rows(g, g.op(kind, *scale_and_zero_point(g), *parts, axis=2, **MICROSOFT))
    if kind == "Split":
        halves = g.ops(2, kind, value, g.constant(np.array([2, 4])), axis=2)
        return g.op("Concat", *reversed(halves), axis=2)
    if kind in ("QLinearAdd", "QLinearMul"):
        other = [g.weight(g.integers(6, np.int8)), *scale_and_zero_point(g)]
        return g.op(kind, value, *scale_and_zero_point(g), *other, *scale_and_zero_point(g), **MICROSOFT)
    if kind in ("QLinearSigmoid", "QLinearLeakyRelu"):
        return g.op(kind, value, *scale_and_zero_point(g, True), *scale_and_zero_point(g, True), **MICROSOFT)
    if kind == "QLinearSoftmax":
        return g.op(kind, value, *scale_and_zero_point(g), *scale_and_zero_point(g), opset=13, **MICROSOFT)
    if kind == "QLinearGlobalAveragePool":
        means = g.op(kind, value, *scale_and_zero_point(g), *scale_and_zero_point(g), **MICROSOFT)
        return g.op("Tile", means, g.constant(np.array([1, 1, 6, 6])))
    if kind == "Clip":
        return g.op(kind, value, g.pick("", g.weight(np.int8(-20))), g.pick("", g.weight(np.int8(30))))
    if kind == "Pad":
        filling = g.pick([], [g.weight(np.int8(g.pick(0, -128, 9)))])
        padded = g.op(kind, value, g.constant(np.array([0, 0, 1, 0, 0, 0, 0, 0])), *filling)
        return g.op("MaxPool", padded, kernel_shape=[2, 1]) if g.chance(0.5) else first_rows(g, padded)
    if kind == "MaxPool":
        return g.op(kind, value, kernel_shape=[3, 3], pads=[1] * 4)
    if kind == "Resize":
        return first_rows(
            g, g.op(kind, value, "", g.constant(np.float32([1, 1, 2, 1])), mode=g.pick("nearest", "linear"))
        )
    if kind == "float":
        floats = g.op("DequantizeLinear", value, *scale_and_zero_point(g, True))
        return g.op("QuantizeLinear", g.op(g.pick("Relu", "Tanh", "Sigmoid"), floats), *scale_and_zero_point(g))
    return g.op(kind, value)


def first_rows(g, value):
    return g.op("Slice", value, *(g.constant(np.array([each])) for each in (0, 6, 2)))


def signed(g):
    shape = (g.pick(1, 2), 4, 6, 6)
    if g.chance(0.3):
        value = g.input(g.integers(shape, np.int8))
    else:
        value = g.op("QuantizeLinear", g.input(g.floats(shape)), *scale_and_zero_point(g))
    steps = [signed_product, *(g.pick(signed_product, between_products, between_products) for _ in range(3))]
    for index in g.rng.permutation(len(steps)):
        value = steps[index](g, value)
        g.sometimes_shared(value)
    return value if g.chance(0.3) else g.op("DequantizeLinear", value, *scale_and_zero_point(g, True))


def test_signed_activations(seeds):
    for seed, before, after in outputs_before_and_after("signed_activations", signed, seeds):
        assert_equal(before, after, seed)


def integer_convolution(g):
    dtype, step = g.pick(np.uint8, np.int8), np.full(g.pick((), (), (1,), (1,) * 5), 0.002, np.float32)
    # These 256 levels are quantized without loss, so the float convolution has to agree closely.
    levels = g.rng.integers(0, 256, (g.pick(1, 2), 3, 5, 5))
    levels.flat[:2] = 0, 255
    quantized, scale, zero_point = g.ops(3, "DynamicQuantizeLinear", g.input((levels.astype(np.float32) - 100) / 64))
    zero_points = [g.pick(*[zero_point] * 5, ""), *g.pick([], [""], [g.weight(dtype(7))])]
    weight = g.weight(g.rng.integers(0, 60, (4, 3, 3, 3)).astype(dtype))
    sums = g.op("ConvInteger", quantized, weight, *zero_points, pads=[g.pick(0, 1)] * 4)
    floats = g.op("Cast", sums, to=TensorProto.FLOAT)
    g.sometimes_shared(g.pick(quantized, scale, sums, floats))
    scales = [g.pick(*[scale] * 5, g.constant(np.float32(0.5))), g.weight(step, override=step * 2)]
    return g.op("Mul", *g.rng.permutation([floats, g.op("Mul", *g.rng.permutation(scales))]))


def test_conv_integer(seeds):
    for seed, before, after in outputs_before_and_after("conv_integer", integer_convolution, seeds):
        assert_equal(before, after, seed, rtol=1e-4, atol=1e-5)


def nbits(g):
    attributes = {"K": 32, "N": 8, "bits": 4, "block_size": 32} | g.pick({}, {"accuracy_level": g.pick(0, 1, 4)})
    weight, scales = g.weight(g.integers((8, 1, 16), np.uint8)), g.constant(np.full(8, 0.01, np.float32))
    return g.op("MatMulNBits", g.input(g.floats((batch(g), 32), odd=[])), weight, scales, **attributes, **MICROSOFT)


def test_nbits_level(seeds):
    for seed, before, after in outputs_before_and_after("nbits_level", nbits, seeds):
        assert_equal(before, after, seed, atol=0.02)


def denormal(g):
    dtype = g.pick(np.float32, np.float32, np.float64)
    weight = g.floats((4, 4), dtype, odd=[1e-40, -1e-42, TINY])
    weight[0, 0] = g.pick(1e-39, np.inf, 1)
    return g.op(
        g.pick("Mul", "Add"),
        g.input(g.floats((batch(g), 1, 4), dtype, odd=[])),
        g.weight(weight, override=np.full((4, 4), 3)),
    )


def test_denormal_weights(seeds):
    for seed, before, after in outputs_before_and_after("denormal_weights", denormal, seeds):
        assert_equal(before, after, seed, atol=10 * TINY)


def listed_weights(g):
    value = g.input(g.floats((batch(g), 4)))
    for _ in range(5):
        value = g.op(g.pick("Add", "Mul"), value, g.weight(g.floats(4, odd=[])))
    return value


def test_weights_as_inputs_keeps_the_defaults_and_refuses_a_call_that_feeds_one(seeds):
    for case, repaired in repaired_cases("weights_as_inputs", listed_weights, seeds):
        assert_equal(run(case.model, case.feeds), run(repaired, case.feeds), case.seed, rtol=1e-5, atol=1e-6)
        with pytest.raises(InvalidArgument, match="default_"):
            run(repaired, [case.feeds[0] | case.overrides])


def maps(g):
    numbers = g.rng.choice(12, 4, replace=g.chance(0.3)).tolist()
    labels = g.pick({"classlabels_int64s": numbers}, {"classlabels_strings": [f"{'aZé'[n % 3]}{n}" for n in numbers]})
    scores = g.input(g.floats(g.pick((4,), (1, 4), (3, 4))))
    g.sometimes_shared(scores)
    return g.op("ZipMap", g.op("Mul", scores, g.weight(g.floats(4, odd=[]))), domain="ai.onnx.ml", **labels)


def test_zipmap_gives_the_same_scores_in_the_order_of_their_labels(seeds):
    for case, repaired in repaired_cases("zipmap", maps, seeds, placements=["plain"]):
        feeds = [case.feeds[0] | case.overrides]
        *others, rows = run(case.model, feeds)
        table = np.float32([[row[label] for label in sorted(row)] for row in rows])
        assert_equal([*others, table], run(repaired, feeds), case.seed)

"""The patterns as exporters and ORT's own quantizer write them are repaired, with no step that they do not need."""

from collections import Counter

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import TensorProto, numpy_helper
from onnxruntime import quantization

from bench.model.repair_registry import apply_repair
from tests.repairs.generated import assert_equal, run

HEADER = '<ir_version: 8, opset_import: ["": 17]>'
NETWORK = """
    main (float[n, 8, 12, 12] x, int64[n] word) => (float[n, 8] y)
    <float low = {0}, float high = {6}, int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}> {
        a = Conv <pads = [1, 1, 1, 1]> (x, w1)
        b = Relu (a)
        c = Pad (b, pads)
        d = Conv (c, w2)
        e = Clip (d, low, high)
        f = Add (e, b)
        g = MaxPool <kernel_shape = [2, 2]> (f)
        h = Conv (g, w3)
        i = GlobalAveragePool (h)
        j = Flatten (i)
        k = Gather (table, word)
        l = MatMul (k, m1)
        m = Mul (j, l)
        y = Gemm (m, m2)
    }"""


class Samples(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self._feeds = iter(feeds)

    def get_next(self):
        return next(self._feeds, None)


@pytest.mark.parametrize("symmetric", [False, True])
def test_a_model_from_orts_quantizer_gives_the_same_bits_with_unsigned_products(tmp_path, symmetric):
    rng, model = np.random.default_rng(0), onnx.parser.parse_model(HEADER + NETWORK)
    shapes = dict.fromkeys(("w1", "w2", "w3"), (8, 8, 3, 3)) | dict.fromkeys(("table", "m1", "m2"), (8, 8))
    for name, shape in shapes.items():
        model.graph.initializer.append(numpy_helper.from_array(rng.normal(0, 0.2, shape).astype(np.float32), name))
    feeds = [{"x": rng.normal(size=(4, 8, 12, 12)).astype(np.float32), "word": rng.integers(0, 8, 4)} for _ in range(8)]
    quantization.quantize_static(
        model,
        tmp_path / "signed.onnx",
        Samples(feeds),
        quant_format=quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType.QInt8,
        per_channel=True,
        calibration_providers=["CPUExecutionProvider"],
        extra_options={"ActivationSymmetric": symmetric},
    )
    model = onnx.load(tmp_path / "signed.onnx")
    before = run(model, feeds)
    assert apply_repair(model, "signed_activations")
    assert_equal(before, run(model, feeds), seed=0)
    types = {node.output[0]: node.attribute[0].t.data_type for node in model.graph.node if node.op_type == "Constant"}
    products = [node for node in model.graph.node if node.op_type in ("QLinearConv", "QLinearMatMul", "QGemm")]
    assert [types[node.input[2]] for node in products] == [TensorProto.UINT8] * 5


@pytest.mark.parametrize(
    ("positive", "guards"),
    [
        ("s = Mul (x, x) m = AveragePool <kernel_shape = [3]> (s) p = Add (m, epsilon)", 0),
        ("p = Clip (x, epsilon)", 0),
        ("p = Add (x, epsilon)", 1),
    ],
)
def test_a_root_is_guarded_only_where_its_base_may_be_negative(positive, guards):
    model = onnx.parser.parse_model(f"""{HEADER}
        main (float[1, 4, 9] x) => (float[1, 4, n] y) <float epsilon = {{1e-5}}, float e = {{-0.5}}> {{
            {positive}
            y = Pow (p, e)
        }}""")
    apply_repair(model, "constant_power")
    operators = Counter(node.op_type for node in model.graph.node)
    assert (operators["Pow"], operators["Sqrt"], operators["Where"]) == (0, 1, guards)

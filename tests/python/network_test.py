"""Networks, and the operators on arrays of any rank, from Python."""

import os
import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnx
from onnx import parser

import ferry

GRAPH = Path(os.environ["FERRY_CHECKPOINTS"]) / "networks/graph"


class Networks(unittest.TestCase):
    def test_a_network_describes_itself_and_runs_on_new_or_given_outputs(self):
        x, edges, y = (np.load(GRAPH / f"{name}.npy") for name in ("x", "edges", "y"))
        with ferry.Network(GRAPH / "dynamo.onnx") as network:
            self.assertEqual(network.inputs[1], ferry.Port("edges", "i64", (2, None)))
            np.testing.assert_allclose(network(x, edges), y, atol=1e-5)
            network.run([x.astype("d"), edges.astype("i4")], [out := np.zeros_like(y, order="F")])
            np.testing.assert_allclose(out, y, atol=1e-5)
            self.assertGreater(network.last_plan().scratch_bytes, 0)
        with self.assertRaisesRegex(ferry.Error, "network is null"):
            network(x, edges)

    def test_a_layer_norm_that_is_spelt_out_is_one_step(self):
        text = """<ir_version: 8, opset_import: ["" : 14]> g (float[n, 2] x) => (float[n, 2] y)
            <float two = {2}, float eps = {3}, float[2] gain = {2, 4}, float[2] bias = {1, 5}> {
            m = ReduceMean<axes=[-1]>(x)  d = Sub(x, m)  s = Pow(d, two)  v = ReduceMean<axes=[-1]>(s)  e = Add(v, eps)
            r = Sqrt(e)  q = Div(d, r)  p = Mul(q, gain)  y = Add(p, bias) }"""
        with tempfile.NamedTemporaryFile() as file:
            onnx.save(parser.parse_model(text), file.name)
            network = ferry.Network(file.name)
        self.assertEqual(network(np.array([[1, 3], [9, 7]], "f")).tolist(), [[0, 7], [2, 3]])
        self.assertEqual(network.last_plan().steps, 1)

    def test_the_operators_take_their_records_and_names(self):
        x = np.random.default_rng(1).normal(size=(2, 1, 4, 4, 4))
        ferry.pool("max", x, ferry.Window(size=2), pooled := np.empty((2, 1, 2, 2, 2)))
        np.testing.assert_array_equal(pooled, x.reshape(2, 1, 2, 2, 2, 2, 2, 2).max((3, 5, 7)))
        window = ferry.Window(padding=(0, 0, 1), mode="circular")
        ferry.convolve(x, np.ones((1, 1, 1, 1, 3)), None, window, "identity", out := np.empty_like(x))
        np.testing.assert_allclose(out, x + np.roll(x, 1, 4) + np.roll(x, -1, 4))
        ferry.binary("greater", x, np.zeros(()), positive := np.empty(x.shape, bool))
        ferry.where(positive, x, np.zeros(()), out)
        ferry.unary("log1p", out, out)
        np.testing.assert_allclose(out, np.log1p(np.maximum(x, 0)))
        ferry.scatter_add(np.arange(4.0), 0, np.array([1, 0, 1, -1]), sums := np.zeros(3))
        self.assertEqual(sums.tolist(), [1, 2, 3])

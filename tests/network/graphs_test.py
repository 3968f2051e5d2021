"""Seeded random graphs, which put each rewrite of the planner beside every other, against ONNX's reference."""

import os
import unittest

import numpy as np
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from runner import run


class Graph:
    """Grows a node at a time, each on an earlier array whose values are known."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants, self.inputs, self.values = [], [], {}, {}
        self.recent = [self.input(self.random.choice([1, 2, 2, 3, 4, 6], self.random.integers(2, 5)))]
        for _ in range(self.random.integers(2, 14)):
            x = self.recent[-1] if self.random.random() < 0.75 else self.pick(self.recent)
            y = self.pick([step for name, step in vars(Graph).items() if name.startswith("add_")])(
                self, x, self.values[x].shape
            )
            if (
                y
                and 0 < self.values[y].size < 3000
                and 1 <= self.values[y].ndim <= 5
                and np.abs(self.values[y]).max() < 1e3
            ):
                self.recent.append(y)
        self.outputs = list(
            dict.fromkeys([self.recent[-1], *(name for name in self.recent if self.random.random() < 0.12)])
        )

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def name(self, value):
        self.values[name := f"v{len(self.values)}"] = value
        return name

    def input(self, shape):
        value = self.random.normal(size=shape)
        self.inputs[name := self.name(value)] = (
            np.asfortranarray(value) if self.random.random() < 0.3 and value.ndim else value
        )
        return name

    def constant(self, value):
        self.constants.append(numpy_helper.from_array(np.asarray(value), name := self.name(np.asarray(value))))
        return name

    def operand(self, shape):
        """An earlier array, a new input or a constant, which broadcasts to the shape."""
        if (
            alike := [name for name in self.recent if self.values[name].shape == tuple(shape)]
        ) and self.random.random() < 0.5:
            return self.pick(alike)
        shape = [n if self.random.random() < 0.6 else 1 for n in shape][self.random.integers(len(shape) + 1) :]
        return self.input(shape) if self.random.random() < 0.3 else self.weights(*shape)

    def weights(self, *shape):
        return self.constant(self.random.normal(size=shape) / 2)

    def node(self, op, *inputs, **attributes):
        inputs = [name if isinstance(name, str) else self.constant(name) for name in inputs]
        self.nodes.append(node := helper.make_node(op, inputs, [f"v{len(self.values)}"], **attributes))
        known = {name: self.values[name] for name in inputs if name}
        return self.name(ReferenceEvaluator(self.model([node], known, node.output, [])).run(None, known)[0])

    @staticmethod
    def model(nodes, inputs, outputs, constants):
        ports = [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
            for n, v in inputs.items()
        ]
        results = [helper.make_tensor_value_info(name, helper.TensorProto.DOUBLE, None) for name in outputs]
        return helper.make_model(
            helper.make_graph(nodes, "g", ports, results, constants), opset_imports=[helper.make_opsetid("", 20)]
        )

    def axis(self, shape):
        return int(self.random.integers(len(shape)))

    def add_activation(self, x, shape):
        return self.node(self.pick(["Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Sin", "Softsign", "Identity"]), x)

    def add_gate(self, x, shape):
        return self.node("Mul", x, self.node("Sigmoid", x))

    def add_arithmetic(self, x, shape):
        return self.node(
            self.pick(["Add", "Add", "Sub", "Mul", "Max"]), *self.random.permutation([x, self.operand(shape)]).tolist()
        )

    def add_scaling(self, x, shape):
        return self.node(self.pick(["Mul", "Div", "Pow"]), x, 2.0)

    def add_choice(self, x, shape):
        return self.node("Where", self.node("Greater", self.input(shape), self.weights()), x, self.operand(shape))

    def add_dense(self, x, shape):
        for _ in range(self.random.integers(1, 4)):
            width = self.pick([1, 3, 4, 6])
            x = self.node("MatMul", x, self.weights(self.values[x].shape[-1], width))
            for step in (
                Graph.add_scaling,
                lambda g, x, s: g.node("Add", x, g.weights(s[-1])),
                Graph.add_activation,
                Graph.add_arithmetic,
            ):
                x = step(self, x, self.values[x].shape) if self.random.random() < 0.5 else x
        return x

    def add_attention(self, x, shape):
        if len(shape) < 2:
            return None
        keys = self.node("Transpose", x, perm=[*range(len(shape) - 2), len(shape) - 1, len(shape) - 2])
        scores = self.node("MatMul", self.add_scaling(x, shape), keys)
        scores = self.pick([Graph.add_scaling, Graph.add_arithmetic, Graph.add_scaling])(
            self, scores, self.values[scores].shape
        )
        self.recent.append(weights := self.node("Softmax", scores, axis=self.pick([-1, -1, -1, -2])))
        return self.node("MatMul", weights, x)

    def add_transpose(self, x, shape):
        return self.node("Transpose", x, perm=self.random.permutation(len(shape)).tolist())

    def add_reshape(self, x, shape):
        rest, extents = int(np.prod(shape)), []
        for _ in range(self.random.integers(4)):
            extents.append(self.pick([n for n in range(1, rest + 1) if rest % n == 0]))
            rest //= extents[-1]
        return self.node("Reshape", x, [*extents, -1])

    def add_slice(self, x, shape):
        step = self.pick([1, 1, 2, -1])
        return self.node("Slice", x, [self.pick([0, 1, -1, -2])], [99 * step], [self.axis(shape)], [step])

    def add_expand(self, x, shape):
        return self.node("Expand", x, [*[2] * self.random.integers(2), *(max(n, 2) for n in shape)])

    def add_concat(self, x, shape):
        axis = self.axis(shape)
        fitting = [
            name
            for name in self.recent
            if self.values[name].ndim == len(shape)
            and np.array_equal(np.delete(self.values[name].shape, axis), np.delete(shape, axis))
        ]
        return self.node("Concat", self.pick(fitting), x, self.add_activation(x, shape), axis=axis)

    def add_norm(self, x, shape):
        if len(shape) > 2 and self.random.random() < 0.5:
            return self.node("InstanceNormalization", x, self.weights(shape[1]), self.weights(shape[1]), epsilon=0.125)
        axis = self.axis(shape)
        return self.node(
            "LayerNormalization",
            x,
            self.weights(*shape[axis:]),
            self.weights(*shape[axis:]),
            axis=axis,
            epsilon=0.125,
            stash_type=1,
        )

    def add_spelt_norm(self, x, shape):
        def mean(values):
            return self.node("ReduceMean", values, [self.pick([-1, -1, -1, 0])])

        x = self.node("Sub", x, mean(x)) if self.random.random() < 0.6 else x
        root = self.node("Sqrt", self.node("Add", mean(self.node("Pow", x, 2.0)), 0.125))
        x = (
            self.node("Div", x, root)
            if self.random.random() < 0.5
            else self.node("Mul", x, self.node("Reciprocal", root))
        )
        for op in self.random.choice(["Mul", "Add"], self.random.integers(4)):
            x = self.node(str(op), x, self.weights(shape[-1]))
        return x

    def add_reduction(self, x, shape):
        return self.node(
            self.pick(["ReduceMean", "ReduceMax", "ReduceSum"]), x, [self.axis(shape)], keepdims=self.pick([0, 1])
        )

    def add_indexing(self, x, shape):
        axis = self.axis(shape)
        if self.random.random() < 0.5 or len(shape) > 3:
            return self.node(
                "Gather", x, self.random.integers(-shape[axis], shape[axis], self.pick([(), (3,), (2, 2)])), axis=axis
            )
        terms = self.add_activation(x, shape)
        return self.node(
            "ScatterElements", x, self.random.integers(shape[axis], size=shape), terms, axis=axis, reduction="add"
        )

    def add_convolution(self, x, shape):
        if len(shape) < 3 or np.prod(shape) > 400:
            return None
        for _ in range(self.random.integers(3)):
            margins = [0, 0, *self.random.integers(2, size=len(shape) - 2)]
            x = self.node("Pad", x, margins * 2, mode=self.pick(["constant", "wrap", "wrap", "edge"]))
        taps = [min(n, 2) for n in shape[2:]]
        return self.node(
            "Conv", x, self.weights(2, shape[1], *taps), self.weights(2), pads=[self.pick([0, 0, 1])] * 2 * len(taps)
        )


class Graphs(unittest.TestCase):
    def test_each_gives_the_reference_values(self):
        for seed in range(int(os.environ.get("FERRY_TEST_GRAPHS", 200))):
            graph = Graph(seed)
            with self.subTest(seed=seed, operators=" ".join(node.op_type for node in graph.nodes)):
                results = run(graph.model(graph.nodes, graph.inputs, graph.outputs, graph.constants), graph.inputs)
                for name, result in zip(graph.outputs, results, strict=True):
                    # The reference's layer norm is in f32.
                    np.testing.assert_allclose(result, graph.values[name], rtol=1e-4, atol=1e-4, strict=True)

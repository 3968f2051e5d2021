"""Arrays that are empty, strided or overlapping, for every operator with plain arguments."""

import sys
import types
import unittest
from contextlib import contextmanager
from unittest import mock

import numpy as np

import ferry
from ferry import Batch, Mlp, Rope, Routing, Sampling

# Each array is its extents' letters, after "i" for i32. Outputs follow the arrow.
OPERATORS = {
    "tn nm > tm": [ferry.gemm],
    "tn > tn": [ferry.convert, ferry.softmax],
    "tn > t": [lambda x, out: ferry.reduce("max", x, out)],
    "tn mn > tm": [ferry.linear],
    "btn bmn > btm": [ferry.batched_linear],
    "tn it bmn > tm": [ferry.grouped_linear],
    "tn n > tn": [
        lambda x, g, out: ferry.rms_norm(x, g, 1, out),
        lambda x, b, out: ferry.bias_activate(x, b, "relu", out),
    ],
    "tn n > tn tn": [lambda x, g, residual, out: ferry.add_rms_norm(x, residual, g, 1, out)],
    "tn n n > tn": [lambda x, g, b, out: ferry.layer_norm(x, g, b, 1, out)],
    "tn tn > tn": [ferry.swiglu],
    "mn it > tn": [ferry.embed],
    "tbn it k > tbn": [lambda x, at, f, out: ferry.rope(x, at, Rope(f), out)],
    "tm > itk tk": [lambda x, ids, weights: ferry.route(x, Routing(), ids, weights)],
    "tn itk bmn bmn bnm > tkn": [lambda x, ids, g, u, d, out: ferry.experts(x, ids, Mlp(g, u, d), out)],
    "tn mn mn nm > tn": [lambda x, g, u, d, out: ferry.mlp(x, Mlp(g, u, d), out)],
    "tkn tk > tn": [lambda y, w, out: ferry.weighted_sum(y, w, None, out)],
    "tn it > bmn": [ferry.write_cache],
    "tbn kmn itk > tbn": [lambda q, cache, slots, out: ferry.mla_sparse(q, cache, slots, 1, out)],
    "tbn kmn itk it > tbn": [lambda q, cache, table, n, out: ferry.mla_dense(q, cache, Batch(table, n), 1, out)],
    "ktbn ktb > tbn": [ferry.merge_attention],
    "tbn tb kmn itk it > tm": [lambda q, w, c, table, n, out: ferry.index_scores(q, w, c, Batch(table, n), 1, out)],
    "tn > itk": [lambda scores, out: ferry.top_k(scores, None, out)],
    "tn > it": [lambda logits, ids: ferry.sample(logits, Sampling(), None, ids)],
    "tkn tk n > tn tn": [lambda y, w, g, residual, out: ferry.sum_rms_norm(y, w, None, residual, g, 1, out)],
}
EXTENTS = {"t": 3, "n": 4, "m": 5, "b": 2, "k": 2}


def arrays(words, extents):
    return [
        np.ones([extents[c] for c in word.lstrip("i")], np.int32 if word[0] == "i" else "f") for word in words.split()
    ]


def cases():
    return ((signature, call) for signature, calls in OPERATORS.items() for call in calls)


class Empty(unittest.TestCase):
    def test_no_extent_of_zero_crashes_and_no_tokens_are_never_refused(self):
        for signature, call in cases():
            for letter in (None, *EXTENTS):
                with self.subTest(signature, letter=letter):
                    try:
                        call(*arrays(signature.replace(">", ""), EXTENTS | {letter: 0}))
                    except ferry.Error as error:
                        self.assertNotIn(letter, (None, "t"), error)
                        self.assertNotIn("strides", str(error))

    def test_rows_of_no_width_and_slices_of_no_columns(self):
        none, out = np.ones((3, 8), "f")[:, 8:], np.full((3, 2), 7, "f")
        ferry.swiglu(none, none, np.ones((3, 0), "f"))
        ferry.linear(out, np.ones((0, 2), "f"), none)
        ferry.linear(none, np.ones((2, 0), "f"), out)
        self.assertEqual(out.tolist(), [[0, 0]] * 3)


class Overlap(unittest.TestCase):
    def test_no_output_may_share_an_element_with_another_argument(self):
        for signature, call in cases():
            inputs, count = len(signature.partition(">")[0].split()), len(signature.split()) - 1
            for output, other in ((a, b) for a in range(inputs, count) for b in range(a)):
                given, memory = arrays(signature.replace(">", ""), EXTENTS), np.zeros(400, "f")
                for index, first in ((other, 0), (output, given[other].size - 1)):
                    like = given[index]
                    given[index] = memory[first : first + like.size].view(like.dtype).reshape(like.shape)
                with self.subTest(signature, output=output, other=other):
                    self.assertRaisesRegex(ferry.Error, "overlaps", call, *given)

    def test_views_with_gaps_are_judged_by_their_elements(self):
        a, weights = np.ones((40, 128), "f"), np.ones((64, 64), "f")
        self.assertRaisesRegex(ferry.Error, "out overlaps x", ferry.linear, a[:, :64], weights, a[:, 32:96])
        self.assertRaisesRegex(ferry.Error, "c overlaps b", ferry.gemm, weights, a.T[:64], a.T[63:127])
        ferry.linear(a[:, :64], weights, a[:, 64:])
        self.assertEqual((set(a[:, :64].flat), set(a[:, 64:].flat)), ({1}, {64}))

    def test_a_stepped_output_does_not_overlap_itself(self):
        a, b, c = np.arange(8.0).reshape(2, 4), np.arange(12.0).reshape(4, 3), np.zeros((2, 5))
        ferry.gemm(a, b, c[:, ::2])
        self.assertEqual((c[:, ::2].tolist(), c[:, 1::2].any()), ((a @ b).tolist(), False))


class SecondGpu(unittest.TestCase):
    def test_a_tensors_gpu_is_current_while_it_is_exported(self):
        """With a mock of PyTorch, which exports from no other."""
        current = [0]

        @contextmanager
        def device(number):
            current.append(number)
            yield
            current.pop()

        class Tensor:
            def is_neg(self):
                return False

            def detach(self):
                return self

            def __dlpack_device__(self):
                return (2, 1)

            def __dlpack__(self, **_):
                if current[-1] != 1:
                    raise BufferError("another device is current")
                return np.ones(3, "f").__dlpack__()

        torch = types.SimpleNamespace(Tensor=Tensor, cuda=types.SimpleNamespace(device=device))
        with mock.patch.dict(sys.modules, torch=torch), self.assertRaisesRegex(ferry.Error, "x is on CUDA device 1"):
            ferry.softmax(Tensor(), np.ones(3, "f"), ctx=ferry.Context("host"))
        self.assertEqual(current, [0])


if __name__ == "__main__":
    unittest.main()

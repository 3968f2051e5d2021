"""Every operator through Python, and so through the C interface, against NumPy. The C++ tests hold the bounds."""

import math
import sys
import threading
import unittest
from unittest import mock

import numpy as np

import ferry

RANDOM = np.random.default_rng(1)


def normal(*shape, dtype=np.float32):
    return RANDOM.normal(size=shape).astype(dtype)


def blank(*shape, dtype=np.float32):
    return np.full(shape, -1 if np.issubdtype(dtype, np.integer) else np.nan, dtype)


def ints(values):
    return np.array(values, np.int32)


def rms(x, gain, eps=0.5):
    return gain * x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)


def layer(x, gain, bias, eps=0.5):
    return rms(x - x.mean(-1, keepdims=True), gain, eps) + bias


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def mlp(x, gate, up, down):
    return (x @ gate.T / (1 + np.exp(-x @ gate.T)) * (x @ up.T)) @ down.T


def turned(x, angles):
    """Its first entries, in half-split pairs, at the magnitude 1.5."""
    n = angles.shape[-1]
    a, b, cos, sin = x[..., :n], x[..., n : 2 * n], 1.5 * np.cos(angles), 1.5 * np.sin(angles)
    return np.concatenate([a * cos - b * sin, a * sin + b * cos, x[..., 2 * n :]], -1)


def close(actual, expected, tolerance=1e-4):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


class Results(unittest.TestCase):
    def test_products_on_strided_arrays_in_place(self):
        a, b, c = (
            normal(2, 7, 10, dtype=float)[:, :, ::2],
            normal(2, 3, 5, dtype=float).mT,
            normal(2, 9, 3, dtype=float),
        )
        expected = c.copy()
        expected[:, 1:8] = 2 * a @ b - c[:, 1:8]
        ferry.gemm(a, b, c[:, 1:8], 2, -1)
        close(c, expected, 1e-13)
        x, w, out = normal(3, 4, 8), normal(3, 5, 8), blank(3, 4, 5)
        ferry.batched_linear(x, w, out)
        close(out, x @ w.mT)
        ferry.linear(x[0], w[1], out[0])
        ferry.grouped_linear(x[0], ints([2, 2, 2, 2]), w, out[1])
        close(out[:2], x[0] @ w[1:].mT)

    def test_formats(self):
        x, back, narrow = normal(4, 64), blank(4, 64), ferry.Typed(np.zeros((4, 64), np.uint16), "bf16")
        ferry.convert(x, narrow)
        close((narrow.array.astype(np.uint32) << 16).view(np.float32), x, 2**-8)
        codes, scales = ferry.Typed(np.zeros((4, 64), np.uint8), "e4m3"), blank(2, 4)
        ferry.quantize(x, ferry.Weights(codes, scales, (2, 16)), "round_up")
        ferry.dequantize(ferry.Weights(codes, scales, (2, 16)), back)
        close(back, x, 2**-4)
        self.assertTrue((np.log2(scales) % 1 == 0).all())

    def test_rows(self):
        x, (gain, bias), out, second = normal(3, 8), normal(2, 8), blank(3, 8), blank(3, 8)
        erf = np.vectorize(math.erf)
        for call, expected in (
            (lambda: ferry.rms_norm(x, gain, 0.5, out), rms(x, gain)),
            (lambda: ferry.layer_norm(x, gain, bias, 0.5, out), layer(x, gain, bias)),
            (lambda: ferry.softmax(x, out), softmax(x)),
            (lambda: ferry.bias_activate(x, bias, "gelu", out), (x + bias) * (1 + erf((x + bias) / 2**0.5)) / 2),
            (lambda: ferry.bias_activate(x, None, "relu", out), np.maximum(x, 0)),
            (lambda: ferry.swiglu(x, 2 * x, out), 2 * x * x / (1 + np.exp(-x))),
            (lambda: ferry.embed(x, ints([2, 0, 1]), out), x[[2, 0, 1]]),
            (lambda: ferry.add_rms_norm(x, 2 * x, gain, 0.5, out), rms(3 * x, gain)),
            (lambda: ferry.add_rms_norm_twice(x, x + 1, gain, bias, 0.5, second, out), rms(rms(2 * x + 1, gain), bias)),
        ):
            call()
            close(out, expected)
        ferry.reduce("max_abs", x, out[0, :3])
        close(out[0, :3], abs(x).max(1))

    def test_experts(self):
        x, router, gate, up, down = normal(3, 8), normal(4, 8), normal(5, 6, 8), normal(5, 6, 8), normal(5, 8, 6)
        routing, stack = ferry.Routing("softmax", normalize=False, scale=2, shared=1), ferry.Mlp(gate, up, down)
        ids, mix, y, out, gain = blank(3, 3, dtype=np.int32), blank(3, 3), blank(3, 3, 8), blank(3, 8), normal(8)
        p = softmax(x @ router.T)
        best = np.c_[np.argsort(-p)[:, :2], [4] * 3]
        outputs = np.array([[mlp(x[t], gate[e], up[e], down[e]) for e in best[t]] for t in range(3)])
        for call in (
            lambda: ferry.moe(x, router, routing, stack, ids, mix, y),
            lambda: (ferry.route(x @ router.T, routing, ids, mix), ferry.experts(x, ids, stack, y)),
        ):
            ids[:], mix[:], y[:] = -1, np.nan, np.nan
            call()
            close(ids, best), close(mix, np.c_[2 * np.sort(p)[:, :-3:-1], [1] * 3]), close(y, outputs)
        ferry.weighted_sum(y, mix, x, out)
        close(out, total := x + np.einsum("tk,tkh->th", mix, y))
        ferry.sum_rms_norm(y, mix, x, 2 * x, gain, 0.5, out)
        close(out, rms(total + 2 * x, gain))
        ferry.mlp(x, ferry.Mlp(gate[0], up[0], down[0]), out)
        close(out, mlp(x, gate[0], up[0], down[0]))

    def test_heads_and_draws(self):
        x, head, gain = normal(2, 8), normal(30, 8), normal(8)
        logits, ids, out, normed = blank(2, 30), blank(2, dtype=np.int32), blank(2, 8), blank(2, 8)
        ferry.head_sample(x, head, ferry.Sampling(), None, logits, ids, ferry.Embedding(head, out, gain, 0.5, normed))
        close(ids, (x @ head.T).argmax(1)), close(out, head[ids]), close(normed, rms(head[ids], gain))
        many, draws = np.broadcast_to(logits[:1], (300, 30)), blank(300, dtype=np.int32)
        ferry.sample(many, ferry.Sampling(temperature=99, top_k=3), np.arange(300), draws)
        self.assertEqual(set(draws), set(np.argsort(-logits[0])[:3]))
        ferry.eh_proj(logits, head.T.copy(), gain, 0.5, out, normed)
        close(normed, rms(logits @ head, gain))

    def test_ordinary_attention(self):
        q, k, v, out = normal(1, 3, 4, 6), normal(1, 3, 2, 6), normal(1, 3, 2, 5), blank(1, 3, 4, 5)
        ferry.multi_head_attention(q, k, v, 0.5, "causal", out)
        scores = 0.5 * np.einsum("thd,shd->hts", q[0], k[0].repeat(2, 1)) + np.triu(np.full((3, 3), -np.inf), 1)
        close(out[0], np.einsum("hts,shd->thd", softmax(scores), v[0].repeat(2, 1)))

    def test_latent_attention_whole_and_by_its_steps(self):
        frequencies = np.array(ferry.rope_frequencies(4, 100, ferry.Yarn(2, 8)), np.float32)
        close(frequencies, [1, 0.05])
        rotation, angles = ferry.Rope(frequencies, "half_split", 1.5), np.arange(5)[:, None] * frequencies
        q, q_rotary, keys, gain = normal(5, 2, 10), normal(5, 2, 4), normal(5, 10), normal(6)
        index_q, mix, index_keys, (index_gain, bias) = normal(5, 7, 8), normal(5, 7), normal(5, 8), normal(2, 8)
        cache, key_cache, batch = blank(2, 4, 10), blank(2, 4, 8), ferry.Batch(ints([[1, 0]]), ints([5]), ints([0, 5]))
        selection, out, lse = blank(5, 2, dtype=np.int32), blank(5, 2, 6), blank(5, 2)
        attention = ferry.Attention(q, q_rotary, keys, gain, rotation, 0.3, cache, 0.5)
        indexer = ferry.Indexer(index_q, mix, index_keys, index_gain, bias, key_cache, 2, 0.5, "half_split")
        ferry.attend(attention, indexer, batch, selection, out, lse)

        slots, stored = ints([4, 5, 6, 7, 0]), np.c_[rms(keys[:, :6], gain), turned(keys[:, 6:], angles)]
        close(cache.reshape(8, 10)[slots], stored)
        rotated, scores, positions = blank(5, 2, 4), blank(5, 5), blank(5, 2, dtype=np.int32)
        ferry.rope(q_rotary, ints(range(5)), rotation, rotated)
        close(rotated, turned(q_rotary, angles[:, None])), close(rotated, q[..., 6:])
        index_q, index_keys = turned(index_q, angles[:, None]), turned(layer(index_keys, index_gain, bias), angles)
        ferry.write_cache(index_keys.astype(np.float32), slots, again := blank(2, 4, 8))
        close(again, key_cache)
        ferry.index_scores(index_q.astype(np.float32), mix, key_cache, batch, 2, scores)
        close(scores[4], 2 * mix[4] @ np.maximum(index_q[4] @ index_keys.T, 0))
        ferry.top_k(scores, ints(range(1, 6)), positions)
        chosen = stored[positions[4]]
        ferry.find_slots(positions, batch, cache, positions)
        close(positions, selection), close(out[4], softmax(0.3 * q[4] @ chosen.T) @ chosen[:, :6])

        parts, part_lse = blank(2, 5, 2, 6), blank(2, 5, 2)
        ferry.mla_sparse(q, cache, selection, 0.3, parts[0], part_lse[0])
        ferry.mla_dense(q, cache, batch, 0.3, parts[1], part_lse[1])
        (
            close(parts[0], out),
            close(part_lse[0], lse),
            close(parts[1, 4], softmax(0.3 * q[4] @ stored.T) @ stored[:, :6]),
        )
        ferry.merge_attention(parts, part_lse, out, lse)
        close(lse, np.logaddexp(*part_lse)), close(out, (np.exp(part_lse - lse)[..., None] * parts).sum(0))


class Use(unittest.TestCase):
    def test_failures_have_a_status_and_a_text_and_keep_no_array(self):
        x, out, closed = normal(2, 3), blank(2, 3), ferry.Context("host")
        closed.close()
        frozen = np.broadcast_to(x, x.shape)
        before = sys.getrefcount(x), sys.getrefcount(out)
        for call, status, words in (
            (lambda: ferry.softmax(x, out.T), 1, "out has shape [3, 2]; expected [2, 3]"),
            (lambda: ferry.softmax(None, out), 1, "x is missing"),
            (lambda: ferry.softmax([1.0], out), 1, "x is a list"),
            (lambda: ferry.softmax(x, frozen), 1, "out is read-only"),
            (lambda: ferry.softmax(x[::-1], out), 1, "must not be negative"),
            (lambda: ferry.softmax(x.astype(np.uint16), out), 1, "use Typed"),
            (lambda: ferry.softmax(x.astype(">f4"), out), 1, "cannot be shared"),
            (lambda: ferry.softmax(ferry.Typed(x, "bf16"), out), 1, "32 bits, but bf16 has 16"),
            (lambda: ferry.softmax(x, out, ctx=closed), 1, "ctx is null"),
            (lambda: ferry.reduce("median", x, out), 1, "expected one of sum"),
            (lambda: ferry.sample(x, ferry.Sampling(top_p=0), None, out), 1, "top_p must not be 0"),
            (lambda: ferry.Context("host").reserve_workspace(1 << 50), 2, "out of memory"),
            (lambda: ferry.Context("gpu:63"), 3, "GPU 63"),
        ):
            with self.subTest(words), self.assertRaises(ferry.Error) as caught:
                call()
            self.assertEqual(caught.exception.status, status)
            self.assertIn(words, str(caught.exception))
        self.assertEqual((sys.getrefcount(x), sys.getrefcount(out)), before)

    def test_an_array_that_has_become_read_only_is_not_written(self):
        x, out = normal(2, 5), blank(2, 5)
        ferry.softmax(x, out)
        out.flags.writeable = False
        with self.assertRaisesRegex(ferry.Error, "out is read-only"):
            ferry.softmax(x, out)

    def test_an_unknown_instruction_set_is_refused_by_name(self):
        with (
            mock.patch.dict("os.environ", FERRY_HOST_ISA="sse9"),
            self.assertRaisesRegex(ferry.Error, 'FERRY_HOST_ISA is "sse9"; expected one of none'),
        ):
            ferry.Context("host")

    def test_the_workspace_grows_and_the_kernels_are_listed(self):
        x, out = np.ones((3000, 1), np.float32), blank(3000, 1)
        wide = np.ones((2048, 1), np.float32)
        with ferry.Context("host", threads=1) as ctx:
            ferry.mlp(x, ferry.Mlp(wide, wide, wide.T), out, ctx=ctx)
            self.assertEqual([(use.op, use.calls) for use in ctx.kernels_run()], [("mlp", 1), ("linear", 1)])
            self.assertEqual((ctx.last_kernel().op, ctx.info.compute_units), ("linear", 1))
        close(out, np.full_like(out, 2048 / (1 + math.exp(-1))))

    def test_each_thread_has_a_context_of_its_own(self):
        x, found = normal(1), []
        thread = threading.Thread(target=lambda: found.append(ferry.context_of(x)))
        thread.start(), thread.join()
        self.assertIs(ferry.context_of(x), ferry.context_of(x))
        self.assertIsNot(found[0], ferry.context_of(x))


if __name__ == "__main__":
    unittest.main()

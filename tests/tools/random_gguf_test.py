"""The files on which Ferry is timed beside llama.cpp."""

import math
import sys
import unittest
from pathlib import Path

import gguf
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "benchmarks"))

from peers import random_gguf  # noqa: E402


class RandomGguf(unittest.TestCase):
    def test_a_matrix_of_each_type_keeps_the_size_of_its_input(self):
        for kind in random_gguf.UNITS:
            blocks = random_gguf.random_data(kind, (64, 1024), np.random.default_rng(1))
            values = gguf.quants.dequantize(blocks, gguf.GGMLQuantizationType[kind]).reshape(64, 1024)
            self.assertAlmostEqual(np.linalg.norm(values.astype(float), axis=1).mean(), 1, delta=0.1, msg=kind)
            self.assertLess(abs(values.mean()), values.std() / 20, kind)

    def test_deepseek_v4_has_the_size_of_its_published_file(self):
        def gibibytes(model):
            tensors = random_gguf.tensors_of(model, model.layers)
            blocks = ((gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]], shape) for _, kind, shape in tensors)
            return sum(math.prod(shape) // values * size for (values, size), shape in blocks) / 2**30

        # 80.8, of which 0.5 is for embeddings in F16.
        self.assertAlmostEqual(gibibytes(random_gguf.MODELS["deepseek-v4-flash-q2"]), 80.3, delta=0.1)


if __name__ == "__main__":
    unittest.main()

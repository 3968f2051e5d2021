"""ONNX's own node tests, as its package generates them. Each passes, or is refused by name when it is loaded."""

import re
import unittest
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case import node
from runner import DEVICE, Refused, run

MANUAL = (Path(__file__).parents[2] / "docs/networks.md").read_text()


def plain(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def passes(case):
    for inputs, expected in case.data_sets:
        arrays = {port.name: plain(value) for port, value in zip(case.model.graph.input, inputs, strict=True)}
        try:
            results = run(case.model, {name: a for name, a in arrays.items() if isinstance(a, np.ndarray | np.generic)})
        except Refused as refusal:
            if "Ferry cannot run: " in str(refusal):
                return False
            raise
        for result, wanted in zip(results, map(plain, expected), strict=True):
            rtol = case.rtol
            if wanted.dtype.name == "bfloat16":  # which ONNX's own runner allows this much
                wanted, rtol = wanted.astype(np.float32), 2**-6
            if case.name == "test_attention_4d_causal_fp16_expanded":  # It rounds each of its nodes to f16.
                rtol = 2e-3
            np.testing.assert_allclose(result, wanted, rtol=rtol, atol=case.atol, strict=True)
    return True


class Nodes(unittest.TestCase):
    def test_each_passes_or_is_refused_by_name(self):
        with warnings.catch_warnings(action="ignore"):
            cases = node.collect_testcases(None)
        chosen = cases if DEVICE == "host" else cases[::5]  # for time, under the sanitizers
        passed = []
        with ThreadPoolExecutor(2) as pool:
            for case, outcome in [(case, pool.submit(passes, case)) for case in chosen]:
                with self.subTest(case.name):
                    passed += [case] * outcome.result()
        self.assertGreater(len(passed), len(chosen) / 3)
        if chosen is cases:
            self.assertIn(f"{len(passed):,} of the {len(cases):,}", " ".join(MANUAL.split()))
            listed = MANUAL.partition("## Operators")[2].partition("\n\n| Limit")[0]
            ran = {n.op_type for case in passed for n in case.model.graph.node}
            self.assertEqual(set(re.findall(r"`([A-Z]\w+)`", listed)), ran)

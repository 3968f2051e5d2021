"""The parts of the sweep and of the results' tables that need no GPU."""

import random
import sys
import unittest
from itertools import islice
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "benchmarks"))

import present  # noqa: E402
from sweeping import shapes, summary  # noqa: E402


class Sweep(unittest.TestCase):
    def test_a_seed_gives_its_own_shapes_in_every_regime_and_transposition(self):
        first, again, other = (list(islice(shapes.products(random.Random(seed)), 80)) for seed in (1, 1, 2))
        self.assertEqual(first, again)
        self.assertFalse(set(first) & set(other))
        self.assertEqual(len({(p.regime, p.transpose_a, p.transpose_b) for p in first}), 16)
        self.assertTrue(any(p.m % 2 and p.n % 2 and p.k % 2 for p in first))

    def test_short_cases_count_by_their_difference_and_the_rest_by_their_ratio(self):
        cases = [{"us": 800, "peer_us": 100}, {"us": 50, "peer_us": 100}, {"us": 29, "peer_us": 2}]
        self.assertEqual(summary.table({"work": cases}).splitlines()[-1], "| work | 3 | 2.00 | 8.00 | 27 |")

    def test_a_case_that_failed_has_no_time_in_the_table(self):
        cases = {
            "a/16": {"us": 3, "floor_us": 1, "peer_us": 6, "verified": True},
            "a/2": {"us": None, "verified": False},
        }
        lines = present.table({"gpu": "G", "ceiling_GB/s": 1, "ceiling_TFLOP/s": 1, "cases": cases}).splitlines()
        self.assertEqual(lines[-2:], ["| `a/2` | failed | | |  |", "| `a/16` | 3.0 | 1.0 | 6.0 | 0.50 |"])

    def test_only_a_library_that_was_timed_is_in_the_table(self):
        case = {"us": 3, "floor_us": 1, "verified": True, "library": "L"}
        cases = {"a": case | {"library_us": 4}, "b": case | {"library_error": "wrong"}}
        lines = present.table({"gpu": "G", "ceiling_GB/s": 1, "ceiling_TFLOP/s": 1, "cases": cases}).splitlines()
        self.assertEqual(lines[-2:], ["|---|---|--:|--:|", "| `a` | L | 4.0 | 0.75 |"])


if __name__ == "__main__":
    unittest.main()

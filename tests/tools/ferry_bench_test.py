import json
import subprocess
import sys
import unittest
from pathlib import Path

from programs import BIN, DEVICE, ProgramTest, run

HERE = Path(__file__).resolve().parent
COMPARE = next(path for path in (HERE.parent / "benchmarks", HERE.parents[1] / "benchmarks") if path.is_dir())


class Bench(ProgramTest):
    def test_every_operator_has_a_case_that_verifies(self):
        result = run("ferry-bench", "--small", "--device", DEVICE, "--benchmark_format=json")
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        report = json.loads(result.stdout)
        self.assertEqual(report["context"]["device"] == "host", DEVICE == "host")
        names = set()
        for case in report["benchmarks"]:
            if "it needs tuned kernels" in case.get("error_message", ""):
                continue
            self.assertEqual(case.get("verified"), 1, case)
            self.assertTrue(case["name"].startswith("small/") and {"GB/s", "TFLOP/s", "floor_share"} <= case.keys())
            names.add(case["name"].split("/")[1])
        operators = """add_rms_norm attend batched_linear convert dequantize embed find_slots grouped_linear indexer
            layer_norm linear merge_attention mla_dense mla_sparse moe quantize rms_norm rope route sample swiglu top_k
            weighted_sum write_cache add_rms_norm_twice eh_proj head_sample mlp model routed_moe sum_rms_norm
            bias_activate gemm multi_head_attention reduce softmax join_streams add_to_streams attend_pooled"""
        self.assertEqual(set(operators.split()) - names, set())

    def test_misuse(self):
        self.assert_fails(run("ferry-bench", "--nonsense"), "--nonsense", status=2)
        self.assert_fails(run("ferry-bench", "--device", "gpu:63"), "GPU 63 is not available")
        self.assert_fails(run("ferry-bench", "--small", "--device", DEVICE, "--benchmark_filter=nothing"), "nothing")


class Compare(ProgramTest):
    def compare(self, *arguments):
        command = [sys.executable, COMPARE / "compare.py", "--bench", BIN / "ferry-bench", *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    def test_a_host_run_cannot_pass_for_a_gpu_figure(self):
        out = self.folder / "out.json"
        self.assert_fails(self.compare("--gpu", "63", "--json", out), "GPU 63 is not available")
        self.assertFalse(out.exists())

    def test_a_filter_that_selects_nothing(self):
        self.assert_fails(self.compare("--filter", "nothing"), "no case matches")


if __name__ == "__main__":
    unittest.main()

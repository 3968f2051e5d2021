"""PyTorch's tensors, and on a GPU its streams and graphs."""

import subprocess
import sys
import unittest
from pathlib import Path

from programs import DEVICE

import ferry

try:
    import torch
except ImportError:
    torch = None

HERE = Path(__file__).resolve().parent
PLACE = "cpu" if DEVICE == "host" else "cuda"


@unittest.skipUnless(torch, "PyTorch is not installed")
class Tensors(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        self.x, self.w = (torch.randn(rows, 256, device=PLACE).bfloat16() for rows in (4, 64))
        self.out = torch.zeros(4, 64, device=PLACE)

    def assert_is_the_product(self):
        torch.testing.assert_close(self.out, self.x.float() @ self.w.float().T, atol=1e-3, rtol=1e-3)

    def test_the_example(self):
        example = next(path for path in (HERE, HERE.parents[1] / "examples") if (path / "torch_experts.py").exists())
        result = subprocess.run([sys.executable, example / "torch_experts.py", PLACE], capture_output=True, text=True)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)

    def test_parameters_and_bf16_are_taken_as_they_are(self):
        ferry.linear(self.x, torch.nn.Parameter(self.w), self.out)
        self.assert_is_the_product()

    def test_a_tensor_is_read_as_it_is_now_whatever_came_before(self):
        x, out = torch.randn(8, 8, device=PLACE), torch.empty(8, 8, device=PLACE)
        for change in (lambda: None, x.t_, lambda: x.set_(torch.randn_like(x)), lambda: x.set_(x[1].expand(8, 8))):
            change()
            ferry.gemm(x, x, out)
            torch.testing.assert_close(out, x @ x, atol=1e-4, rtol=1e-4)
        with self.assertRaisesRegex(ferry.Error, "a is a negated view"):
            ferry.gemm(torch._neg_view(x), x, out)

    @unittest.skipUnless(hasattr(torch, "float4_e2m1fn_x2"), "this PyTorch has no FP4")
    def test_fp8_and_fp4_tensors(self):
        for codes, scales, tolerance in (
            ((256, torch.float8_e4m3fn), (1, 2, torch.float32), 0.3),
            ((128, torch.float4_e2m1fn_x2), (64, 8, torch.float8_e8m0fnu), 1.1),
        ):
            values = torch.empty(64, codes[0], dtype=codes[1], device=PLACE)
            weights = ferry.Weights(values, torch.empty(scales[:2], dtype=scales[2], device=PLACE))
            ferry.quantize(self.w, weights)
            ferry.dequantize(weights, back := torch.empty_like(self.w))
            torch.testing.assert_close(back, self.w, atol=tolerance, rtol=0)

    @unittest.skipIf(PLACE == "cpu", "it needs a GPU")
    def test_calls_follow_the_current_stream(self):
        for kernels in ("portable", "auto"):
            ferry.context_of(self.x).set_kernels(kernels)
            torch.cuda.synchronize()
            with torch.cuda.stream(stream := torch.cuda.Stream()):
                torch.cuda._sleep(200_000_000)
                self.x.add_(1)
                ferry.linear(self.x, self.w, self.out)
                if ferry.context_of(self.x).last_kernel().tuned:
                    self.assertFalse(stream.query())
                self.assert_is_the_product()

    @unittest.skipIf(PLACE == "cpu", "it needs a GPU")
    def test_a_graph_captures_tuned_kernels(self):
        ferry.linear(self.x, self.w, self.out)
        if not ferry.context_of(self.x).last_kernel().tuned:
            self.skipTest("there are no tuned kernels")
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            ferry.linear(self.x, self.w, self.out)
        self.x.mul_(2)
        graph.replay()
        self.assert_is_the_product()

    @unittest.skipIf(PLACE == "cpu", "it needs a GPU")
    def test_arrays_on_two_devices_are_refused(self):
        self.assertRaisesRegex(ferry.Error, "weights is on the host", ferry.linear, self.x, self.w.cpu(), self.out)


if __name__ == "__main__":
    unittest.main()

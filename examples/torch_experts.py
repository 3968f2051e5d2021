"""Swaps Ferry's experts into a PyTorch module, on the module's own weights and PyTorch's current stream.

Usage: torch_experts.py [cpu|cuda]. It fails unless both modules agree.
"""

import sys

import torch

import ferry

EXPERTS, HIDDEN, INNER, CHOSEN, TOKENS = 8, 256, 128, 2, 100


class Experts(torch.nn.Module):  # type: ignore[misc]
    """With gate and up in one tensor, as transformers holds them."""

    def __init__(self) -> None:
        super().__init__()
        self.gate_up_proj = torch.nn.Parameter(torch.randn(EXPERTS, 2 * INNER, HIDDEN) / HIDDEN**0.5)
        self.down_proj = torch.nn.Parameter(torch.randn(EXPERTS, HIDDEN, INNER) / INNER**0.5)

    def forward(self, x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        out = torch.zeros_like(x)
        for expert in range(EXPERTS):
            tokens, places = torch.where(ids == expert)
            gate, up = (x[tokens] @ self.gate_up_proj[expert].T).chunk(2, dim=-1)
            y = (torch.nn.functional.silu(gate) * up) @ self.down_proj[expert].T
            out.index_add_(0, tokens, y * weights[tokens, places, None].to(x.dtype))
        return out


class FerryExperts(torch.nn.Module):  # type: ignore[misc]
    """For inference only."""

    def __init__(self, module: Experts) -> None:
        super().__init__()
        gate, up = module.gate_up_proj.chunk(2, dim=1)
        self.stack = ferry.Mlp(gate, up, module.down_proj)

    def forward(self, x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        each, out = x.new_empty(*ids.shape, x.shape[1]), torch.empty_like(x)
        ferry.experts(x, ids.int(), self.stack, each)
        ferry.weighted_sum(each, weights.float(), None, out)
        return out


def main() -> int:
    device = sys.argv[1] if len(sys.argv) > 1 else "cuda" if torch.cuda.is_available() else "cpu"
    dtype, tolerance = (torch.float32, 1e-5) if device == "cpu" else (torch.bfloat16, 2e-2)
    torch.manual_seed(0)
    module = Experts().to(device, dtype)
    x = torch.randn(TOKENS, HIDDEN).to(device, dtype)
    weights, ids = torch.randn(TOKENS, EXPERTS).to(device).softmax(-1).topk(CHOSEN)
    with torch.no_grad():
        expected, actual = module(x, ids, weights).float(), FerryExperts(module)(x, ids, weights).float()
    error = float((actual - expected).norm() / expected.norm())
    ctx = ferry.context_of(x)
    kind = "tuned" if all(use.tuned for use in ctx.kernels_run()) else "portable"
    print(f"on the {ctx.info.name}, with {kind} kernels, the relative difference is {error:.1e}")
    return 0 if error < tolerance else 1


if __name__ == "__main__":
    sys.exit(main())

"""Trained weights on the tuned kernels, with default settings. Both commands need torch and transformers.

  trained_cut.py cut DIR     saves some layers of SmolLM2-135M, with the ids of a real text and only their rows
  trained_cut.py check DIR   from an unpacked bundle, on a GPU

The cut is small enough to carry to a node that has no network. The check fails unless, in bf16, Ferry's logits are
within 1.5 times transformers' own distance from its f32, and every FP8 and MXFP4 product is within 2^-7 of fp64.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

BUNDLE = Path(__file__).resolve().parents[1]
os.environ.setdefault("FERRY_LIBRARY", str(BUNDLE / "lib/libferry_hip.so"))
sys.path.append(str(BUNDLE / "python"))

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS = (0, 1, 2, 11, 29)  # with those that write the model's few huge activations, and take them back
TOKENS = (1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129, 256, 512, 1000, 2048, 4096)
PROMPT, STEPS = 2048, 256
DEVICE = os.environ.get("FERRY_TEST_DEVICE", "gpu:0")
ON = "cpu" if DEVICE == "host" else "cuda"


def cut(folder):
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
    ids = AutoTokenizer.from_pretrained(MODEL)(topics["types"])["input_ids"][: max(TOKENS)]
    rows, renumbered = torch.tensor(ids).unique(return_inverse=True)
    model.model.layers = torch.nn.ModuleList(model.model.layers[i] for i in LAYERS)
    model.model.embed_tokens.weight.data = model.model.embed_tokens.weight.data[rows]
    model.config.update({"num_hidden_layers": len(LAYERS), "vocab_size": len(rows)})
    model.save_pretrained(folder)
    (folder / "ids.json").write_text(json.dumps(renumbered.tolist()))


def distances(logits, exact):
    """The RMS error, and the median over positions of the largest."""
    error = (logits.to(exact) - exact).abs()
    return np.array([error.square().mean().sqrt().item(), error.max(dim=1).values.median().item()])


def check_logits(ferry, folder, ids, exact):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).to(ON)
    theirs = model(torch.tensor([ids[:PROMPT]], device=ON)).logits[0]
    with tempfile.TemporaryDirectory() as scratch:
        flags = [
            "--model",
            folder,
            "--device",
            DEVICE,
            "--dtype",
            "bf16",
            "--max-new",
            "0",
            "--logits",
            f"{scratch}/x.npy",
        ]
        subprocess.run([BUNDLE / "bin/ferry-run", *flags, "--tokens", json.dumps(ids[:PROMPT])], check=True)
        at_once = torch.from_numpy(np.load(f"{scratch}/x.npy"))
    decoder, stepped = ferry.Decoder(folder, DEVICE, dtype="bf16"), torch.empty_like(exact[:STEPS])
    for t in range(STEPS):
        decoder.forward({0: ids[t : t + 1]}, stepped[t : t + 1])
    portable = {use.op for use in decoder.contexts[0].kernels_run() if not use.tuned}
    print("portable in a step:", *sorted(portable))
    good = portable.isdisjoint({"linear", "mlp", "add_rms_norm"})
    for name, ours in (("prompt", at_once), ("steps", stepped)):
        mine, usual = (distances(logits[: len(ours)], exact[: len(ours)]) for logits in (ours, theirs))
        print(f"{name}: RMS and largest error of Ferry {mine.round(4)}, and of transformers {usual.round(4)}")
        good &= bool((mine <= 1.5 * usual).all())
    return good


def quantized(ferry, matrix, form):
    """Ferry's weights, and their values as PyTorch decodes them."""
    rows, columns = matrix.shape
    if form == "fp8":
        codes = torch.empty(rows, columns, dtype=torch.uint8, device=ON)
        scales = torch.empty(-(-rows // 128), -(-columns // 128), device=ON)
        ferry.quantize(matrix, weights := ferry.Weights(ferry.Typed(codes, "e4m3"), scales))
        spread = scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[:rows, :columns]
        return weights, codes.view(torch.float8_e4m3fn).double() * spread.double()
    codes, scales = (torch.empty(rows, columns // n, dtype=torch.uint8, device=ON) for n in (2, 32))
    ferry.quantize(matrix, weights := ferry.Weights(ferry.Typed(codes, "e2m1x2"), ferry.Typed(scales, "e8m0")))
    table = torch.tensor([s * v for s in (1, -1) for v in (0, 0.5, 1, 1.5, 2, 3, 4, 6)], dtype=torch.float64, device=ON)
    values = table[torch.stack([codes & 15, codes >> 4], -1).flatten(1).long()]
    return weights, values * torch.exp2(scales.double() - 127).repeat_interleave(32, 1)


def check_products(ferry, inputs):
    """Each matrix takes the activations that it has in the model. Those for FP8 on request are only shown."""
    contexts = {"default": ferry.Context(DEVICE), "auto": ferry.Context(DEVICE, activations="auto")}
    worst, tuned = {}, True
    for module, x in inputs.items():
        for form in ("fp8", "mxfp4"):
            weights, values = quantized(ferry, module.weight.data, form)
            exact = x.double() @ values.T
            for (name, ctx), tokens in ((pair, tokens) for pair in contexts.items() for tokens in TOKENS):
                out = x.new_full((tokens, len(values)), torch.nan)
                ferry.linear(x[:tokens], weights, out, ctx=ctx)
                errors = (out - exact[:tokens]).norm(dim=1) / exact[:tokens].norm(dim=1)
                row = worst.setdefault((name, form), dict.fromkeys(TOKENS, 0))
                row[tokens] = max(row[tokens], errors.nan_to_num(torch.inf).max().item())
                tuned &= ctx.last_kernel().tuned
    print(
        f"worst row's error in % over {len(inputs)} matrices, {'all' if tuned else 'NOT ALL'} tuned, at",
        *TOKENS,
        "tokens",
    )
    for key, row in worst.items():
        print(*key, *(f"{100 * error:.2f}" for error in row.values()))
    return tuned and all(max(row.values()) < 2**-7 for (name, _), row in worst.items() if name == "default")


@torch.no_grad()
def check(folder):
    import ferry

    ids, inputs = json.loads((folder / "ids.json").read_text()), {}
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).to(ON)
    for module in model.model.layers.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(lambda m, given: inputs.update({m: given[0][0].bfloat16()}))
    exact = model(torch.tensor([ids], device=ON)).logits[0]
    good = check_logits(ferry, folder, ids, exact) & check_products(ferry, inputs)
    print("passed" if good else "FAILED")
    return 0 if good else 1


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in ("cut", "check"):
        sys.exit(__doc__)
    sys.exit({"cut": cut, "check": check}[sys.argv[1]](Path(sys.argv[2])))

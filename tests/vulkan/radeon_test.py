"""RADV compiles every shader for Radeons, at real models' widths. Nothing runs: see idle_loader.cpp."""

import os
import re
import subprocess
import unittest
from collections import namedtuple
from pathlib import Path

from programs import BIN, ProgramTest

BUILD, RADV = BIN.parent, Path(os.environ["FERRY_RADV"])
GPUS = {"gfx1151": "gfx1151", "gfx1100": "navi31"}
NARROW = "q4_0 q4_k q6_k"
OTHER = "q4_1 q5_0 q5_1 q2_k q3_k q5_k iq2_xs iq2_s iq3_xxs iq3_s iq4_nl iq4_xs mxfp4_gguf"
Pipeline = namedtuple("Pipeline", "shader constants statistics code")


def shader_names():
    """By the sum of their words."""
    words = {path.stem: re.findall(r"0x\w+", path.read_text()) for path in (BUILD / "generated/shaders").glob("*.inc")}
    return {sum(int(word, 16) for word in own) % 2**32: name for name, own in words.items()}


def commands(dense):
    def model(name, weights, *more, layers=1, tokens=2100, batch=1):
        prompts = ["--tokens", ",".join(["1"] * tokens)] * batch
        options = ["--layers", layers, "--weights", weights, "--max-new", 2, "--ignore-eos", *prompts, *more]
        return [BIN / "ferry-run", "--synthetic", name, "--device", "vulkan:0", *map(str, options)]

    types = f"{NARROW} {OTHER}" if "FERRY_TEST_ALL_TYPES" in os.environ else NARROW
    yield from (model(dense, weights) for weights in types.split())
    yield model(dense, "bf16", "--top-p", 0.9, tokens=12, batch=4)
    yield model(dense, "q4_k", "--kernels", "portable", tokens=40, batch=2)
    yield model("glm-4.7-flash", "q8_0")
    yield model("glm-5", "bf16", tokens=2)  # whose experts pass the largest allocation
    yield model("glm-5", "mxfp4", "--cache", "fp8", "--indexer-keys", "fp8")
    yield model("deepseek-v4-flash", "iq2_xxs", "--cache", "fp8", layers=4)
    # The cases fail, as nothing runs. They only call the operators that those models do not.
    cases = (
        "[rope],[gather],reductions keep*,softmax*,swiglu*,bias_activate*,find_slots*,convert follows*,a repetition*"
    )
    yield [BUILD / "tests/ferry-tests-vulkan", f"{cases},index_scores keeps*"]


def compile_for(family, dense):
    (libraries,) = (RADV / "lib").iterdir()
    env = {
        **os.environ,
        "LD_LIBRARY_PATH": f"{BUILD}/idle-vulkan:{libraries}",
        "VK_DRIVER_FILES": str(RADV / "share/vulkan/icd.d/radeon_icd.json"),
        "RADV_FORCE_FAMILY": family,
        "RADV_DEBUG": "asm,cs,shaderstats,nocache",
        "MESA_SHADER_CACHE_DISABLE": "1",
        "XDG_CACHE_HOME": "none",
        "FERRY_TEST_DEVICE": "vulkan:0",
    }
    names, pipelines = shader_names(), {}
    for command in commands(dense):
        result = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace", timeout=100)
        assert result.returncode == 0 or command[0].name != "ferry-run", result.stderr[-500:]
        for heading, code in re.findall(r"(?ms)^pipeline ([-\d ]+)$(.*?)(?=^pipeline |\Z)", result.stderr):
            total, *constants = map(int, heading.split())
            statistics = {key: int(value) for key, value in re.findall(r"(?m)^([\w -]+): (\d+)$", code)}
            pipelines[heading] = Pipeline(names[total], constants, statistics, code)
    return pipelines.values()


class Radeons(ProgramTest):
    def test_every_shader_compiles_with_its_instructions_and_no_spill(self):
        widths = dict(hidden_size=4096, intermediate_size=14336, num_attention_heads=32, num_key_value_heads=8)
        dense = self.copy("odd-llama", **widths, head_dim=128, max_position_embeddings=8192)
        for gpu, family in GPUS.items():
            pipelines = compile_for(family, dense)
            self.assertEqual({one.shader for one in pipelines}, set(shader_names().values()))
            for shader, constants, statistics, code in sorted(pipelines, key=lambda one: one[:2]):
                shown = ("VGPRs", "Spilled VGPRs", "Spilled SGPRs", "Scratch size", "LDS size", "Instructions")
                print(gpu, shader, *constants, {key: statistics[key] for key in shown})
                with self.subTest(gpu=gpu, shader=shader, constants=constants):
                    self.assertEqual((statistics["Spilled VGPRs"], statistics["Scratch size"]), (0, 0))
                    self.assertEqual("v_wmma_f32_16x16x16_f16" in code, shader.startswith("matrix_"))
                    self.assertEqual("v_dot4_i32_i" in code, shader == "few_tokens" and constants[-1] == 1)


if __name__ == "__main__":
    unittest.main()

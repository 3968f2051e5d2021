"""Each family in the spellings that are published, and through ferry-quantize. The outputs are transformers'."""

import json
import os
import re
import unittest
from pathlib import Path

from programs import CHECKPOINTS, DEVICE, ProgramTest, run

WITH_EXACT_EXPERTS = ("qwen3-moe", "mixtral", "gpt-oss", "gpt-oss-mxfp4", "glm4-moe", "granitemoe")
GROUPED = ("odd-qwen2", "odd-qwen3", "odd-mistral", *WITH_EXACT_EXPERTS)


def generate(model, like):
    prompt = ["--tokens-file", like / "tokens.txt", "--max-new", 16, "--ignore-eos"]
    flags = ["--dtype", "f32", "--device", DEVICE, "--compare-logits", like / "logits.npy"]
    return run("ferry-run", "--model", model, *prompt, *flags)


def in_old_spelling(config):
    """As transformers 4 saved it."""
    rope = config.pop("rope_parameters")
    config |= {key: rope.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    config["rope_scaling"] = None if (kind := rope.pop("rope_type")) == "default" else {"type": kind, **rope}
    config["torch_dtype"] = config.pop("dtype")
    config.pop("layer_types", None)
    if config["model_type"] == "qwen3_moe":
        config["num_experts"] = config.pop("num_local_experts")
    return config


class Families(ProgramTest):
    def edited(self, name, edit):
        model = self.copy(name)
        (model / "config.json").write_text(json.dumps(edit(json.loads((model / "config.json").read_text()))))
        return model

    def assert_matches(self, model, name, tolerance=1e-4):
        result = generate(model, CHECKPOINTS / name)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertLess(float(re.search(r"logit error: (\S+)", result.stderr)[1]), tolerance)
        if tolerance <= 1e-4:
            self.assertEqual(result.stdout, (CHECKPOINTS / name / "greedy.txt").read_text())

    def test_the_old_spelling_gives_the_same_logits(self):
        for name in GROUPED:
            with self.subTest(name):
                self.assert_matches(self.edited(name, in_old_spelling), name)

    def test_keys_that_are_left_out_have_the_familys_values(self):
        for name, keys in {
            "gpt-oss-mxfp4": ("rope_parameters", "attention_bias", "swiglu_alpha", "rms_norm_eps", "layer_types"),
            "mixtral": ("rope_parameters", "rms_norm_eps"),
            "glm4-moe": ("rope_parameters", "partial_rotary_factor", "first_k_dense_replace", "n_shared_experts"),
            "qwen3-moe": ("norm_topk_prob", "rms_norm_eps", "use_sliding_window", "sliding_window"),
        }.items():
            with self.subTest(name):
                self.assert_matches(self.edited(name, lambda c, keys=keys: {k: c[k] for k in c.keys() - keys}), name)

    def test_kimi_k2_is_the_same_model_without_the_nesting(self):
        self.assert_matches(self.edited("kimi-k25", lambda config: config["text_config"]), "kimi-k25")

    def test_what_cannot_be_run_exactly_is_refused_by_its_key(self):
        for name, key, value in (
            ("odd-qwen3", "layer_types", ["sliding_attention"] * 3),
            ("odd-qwen2", "layer_types", ["linear_attention"] * 3),
            ("odd-mistral", "sliding_window", 0),
            ("odd-mistral", "hidden_act", "gelu"),
            ("mixtral", "rope_scaling", {"type": "dynamic", "factor": 2}),
            ("glm4-moe", "rope_parameters", {"partial_rotary_factor": 0.25}),
            ("glm4-moe", "sliding_window", 8),
            ("granitemoe", "attention_bias", True),
            ("granitemoe", "embedding_multiplier", 0),
            ("kimi-k25", "text_config", {"model_type": "llama"}),
        ):
            with self.subTest(name, key=key):
                model = self.edited(name, lambda config, change={key: value}: config | change)  # noqa: B006
                self.assert_fails(generate(model, model), "config.json", key)

    def test_experts_that_mxfp4_holds_exactly_are_quantised_without_loss(self):
        for name in WITH_EXACT_EXPERTS:
            with self.subTest(name):
                out = self.quantized(name)
                self.assertRegex((out / "model.safetensors.index.json").read_text(), r"experts\.4\.\w+\.weight_scale")
                self.assert_matches(out, name)

    def test_kimis_int4_becomes_mxfp4_under_its_own_names(self):
        out = self.quantized("kimi-k25")
        names = json.loads((out / "model.safetensors.index.json").read_text())["weight_map"]
        self.assertEqual(
            [name for name in names if not name.startswith("language_model.")], ["vision_tower.proj.weight"]
        )
        self.assertNotIn("quantization_config", json.loads((out / "config.json").read_text())["text_config"])
        self.assert_matches(out, "kimi-k25", 0.25)  # 4 bits were rounded to another 4

    def quantized(self, name):
        source, out = CHECKPOINTS / name, self.folder / f"{name}-quantized"
        flags = ["--experts", "mxfp4", "--calibration", source / "tokens.txt", "--device", DEVICE]
        result = run("ferry-quantize", "--model", source, "--out", out, *flags)
        self.assertEqual(result.returncode, 0, result.stderr)
        return out

    @unittest.skipUnless("FERRY_TEST_DATA" in os.environ, "FERRY_TEST_DATA is not set")
    def test_every_published_config_is_accepted(self):
        configs = sorted(Path(os.environ["FERRY_TEST_DATA"], "published-configs").glob("*/config.json"))
        self.assertGreater(len(configs), 16)
        for config in configs:
            with self.subTest(config.parent.name):
                flags = ["--memory", "1MiB", "--tokens", 1, "--device", DEVICE]
                self.assert_fails(run("ferry-run", "--synthetic", config.parent, *flags), "does not fit")


if __name__ == "__main__":
    unittest.main()

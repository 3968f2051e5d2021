"""What changes the result is obeyed, or refused by name. The ids are those of transformers 5.27 in f32."""

import json
import math
import struct
import unittest

import numpy as np
from programs import CHECKPOINTS, DEVICE, ProgramTest, run
from small_models import LAYER, PROMPT, random_model
from tensors import f32, load, numbers, save

PLAIN = "40,7,2,37,4,9,51,4,29,26,31,4,9,0,0,0"


def generate(model, *flags, tokens=PROMPT, dtype="f32"):
    arguments = ["--model", model, "--device", DEVICE, "--dtype", dtype, "--tokens", json.dumps(tokens), "--ignore-eos"]
    return run("ferry-run", *arguments, *(flags or ["--max-new", 16]))


def without(name):
    return lambda tensors: {key: value for key, value in tensors.items() if key != name}


class CheckpointTest(ProgramTest):
    def model(self, edit=dict, generation=None, **config):
        folder = random_model(self.folder, edit, **config)
        if generation is not None:
            (folder / "generation_config.json").write_text(json.dumps(generation))
        return folder

    def assert_gives(self, model, ids):
        result = generate(model)
        self.assertEqual(result.stdout, ids + "\n", result.stderr)


class Settings(CheckpointTest):
    def test_a_repetition_penalty_and_suppressed_ids_are_obeyed(self):
        for settings, ids in (
            ({"repetition_penalty": 1.5}, "40,63,53,46,4,9,6,62,53,9,27,29,55,39,59,9"),
            ({"suppress_tokens": [40, 4, 999]}, "44,2,0,28,44,62,9,51,9,51,16,51,47,53,39,9"),
        ):
            self.assert_gives(self.model(generation=settings), ids)
            self.assert_gives(self.model(**settings), ids)  # where old checkpoints have them

    def test_what_cannot_be_obeyed_is_refused_by_name(self):
        for key, value in {"sliding_window": 8, "is_causal": False, "attention_chunk_size": 8}.items():
            self.assert_fails(generate(self.model(**{key: value})), "config.json", key)
        for key, value in {
            "no_repeat_ngram_size": 2,
            "bad_words_ids": [[40]],
            "begin_suppress_tokens": [40],
            "forced_eos_token_id": 0,
            "min_new_tokens": 5,
            "min_length": 50,
            "num_beams": 4,
            "sequence_bias": [[[40], -9.0]],
        }.items():
            self.assert_fails(generate(self.model(generation={key: value})), "generation_config.json", key)

    def test_what_changes_nothing_is_ignored(self):
        neutral = {"repetition_penalty": 1.0, "suppress_tokens": [], "num_beams": 1, "bad_words_ids": None}
        neutral |= {"no_repeat_ngram_size": 0, "min_length": 0, "do_sample": True, "temperature": 0.6, "strange": 1}
        for window in (None, 128):
            self.assert_gives(self.model(generation=neutral, sliding_window=window, is_causal=True), PLAIN)

    def test_scaled_rope_lengthens_the_context(self):
        ids, original = "46,24,4,49,51,25,53,62,4,16,7,4,9,4,51,10", "original_max_position_embeddings"
        yarn = {"type": "yarn", "factor": 4.0}
        for limit in (32, 128):
            model = self.model(max_position_embeddings=limit, rope_scaling=yarn | {original: 32})
            self.assert_gives(model, ids)
            self.assert_fails(generate(model, tokens=[1] * 129), "context limit of 128")
        self.assert_gives(self.model(rope_scaling=yarn | {original: 128}, **{original: 32}), ids)

    def test_glms_latent_norms_have_the_configs_epsilon_and_deepseeks_do_not(self):
        def logits(model, *flags):
            self.assertEqual(generate(model, "--max-new", 0, "--logits", self.folder / "x.npy", *flags).returncode, 0)
            return np.load(self.folder / "x.npy").tolist()

        for name, own, other in (
            ("odd-glm-dsa", 0.01, 1e-6),
            ("odd-glm4-moe-lite", 0.01, 1e-6),
            ("odd-deepseek-v32", 1e-6, 0.01),
        ):
            model = self.copy(name, rms_norm_eps=0.01)
            self.assertTrue(logits(model) == logits(model, "--latent-norm-eps", own), name)
            self.assertTrue(logits(model) != logits(model, "--latent-norm-eps", other), name)


class Tensors(CheckpointTest):
    def test_a_tensor_that_would_change_the_result_is_refused_by_name(self):
        for name in (
            LAYER + "self_attn.q_proj.bias",
            LAYER + "self_attn.k_norm.weight",
            "lm_head.bias",
            "model.norm.bias",
        ):
            self.assert_fails(generate(self.model(lambda t, name=name: t | {name: np.full(32, 0.5)})), name)

    def test_leftovers_that_change_nothing_still_load(self):
        names = ("model.layers.1.eh_proj.weight", "mtp.fc.weight", LAYER + "mlp.up_proj.input_scale")
        leftovers = dict.fromkeys((*names, LAYER + "self_attn.rotary_emb.inv_freq"), np.ones(4))
        self.assert_gives(self.model(lambda t: t | leftovers | {LAYER + "self_attn.q_proj.bias": np.zeros(32)}), PLAIN)

    def test_every_needed_value_is_found_under_the_names_that_transformers_takes(self):
        head_only = self.model(without("model.embed_tokens.weight"), tie_word_embeddings=True)
        self.assert_gives(head_only, "7,6,7,4,14,9,25,25,25,25,4,46,46,5,57,48")
        self.assert_fails(generate(self.model(without("model.embed_tokens.weight"))), "embed_tokens.weight is missing")

        def as_the_base_class(tensors):
            return {name.removeprefix("model."): x for name, x in without("lm_head.weight")(tensors).items()}

        no_prefix = self.model(as_the_base_class, tie_word_embeddings=True)
        self.assert_gives(no_prefix, "48,44,24,7,24,39,19,38,31,55,38,38,38,38,38,38")

    def test_the_index_says_only_which_files_to_open(self):
        model, shard = self.model(), "model-00001-of-00001.safetensors"
        names = list(load(model))
        (model / "model.safetensors").rename(model / shard)
        for listed in ([*names, "mtp.fc.weight"], names[1:]):
            (model / "model.safetensors.index.json").write_text(
                json.dumps({"weight_map": dict.fromkeys(listed, shard)})
            )
            self.assert_gives(model, PLAIN)

    def test_a_nan_in_any_kind_of_tensor_is_an_error(self):
        for source in ("odd-glm-dsa", "odd-deepseek-v3-fp8", "odd-llama", "quantized-format-1"):
            model, tensors = self.copy(source), load(CHECKPOINTS / source)
            nans = {"F32": struct.pack("<f", math.nan), "BF16": b"\xc0\x7f", "F16": b"\0\x7e", "F8_E4M3": b"\x7f"}
            for name, tensor in tensors.items():
                if ("layers." in name and "layers.1." not in name) or (tensor.dtype == "U8" and "scale" not in name):
                    continue
                nan = nans.get(tensor.dtype, b"\xff")
                # Only some experts and some rows of the embedding are read, so all of those get one.
                everywhere = "embed_tokens" in name or ".experts." in name
                data = nan * (len(tensor.data) // len(nan)) if everywhere else nan + tensor.data[len(nan) :]
                save(model, tensors | {name: tensor._replace(data=data)})
                with self.subTest(source, name=name):
                    result = generate(model, "--max-new", 2, tokens=list(range(100)))
                    self.assertEqual((result.returncode, result.stdout), (1, ""))
                    self.assertRegex(result.stderr, "not finite")

    def test_a_router_saved_as_f32_changes_nothing_in_bf16(self):
        tensors = load(CHECKPOINTS / "glm-dsa")
        routers = {name: f32(x.shape, numbers(x)) for name, x in tensors.items() if name.endswith("mlp.gate.weight")}
        results = [
            generate(m, dtype="bf16") for m in (CHECKPOINTS / "glm-dsa", save(self.copy("glm-dsa"), tensors | routers))
        ]
        said = [[line for line in r.stderr.splitlines() if "kernels:" in line or "bytes" in line] for r in results]
        self.assertEqual((results[1].stdout, said[1]), (results[0].stdout, said[0]))


if __name__ == "__main__":
    unittest.main()

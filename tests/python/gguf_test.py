"""GGUF files: their types, families, shards and tokenizers, and what is wrong with them."""

import re
import shutil
import struct
import unittest
from pathlib import Path

import gguf
import gguf_files
import numpy as np
from programs import CHECKPOINTS, DEVICE, ProgramTest, run
from small_models import USER, WORDS, text_model

import ferry
from ferry._arrays import TYPES
from ferry.chat import Chat

Kind = gguf.GGMLQuantizationType
SAMPLE = CHECKPOINTS / "gguf-q4-k-m/model.gguf"


class Types(unittest.TestCase):
    def test_any_finite_block_has_the_values_that_the_gguf_package_gives(self):
        random = np.random.default_rng(2)
        for name in TYPES[TYPES.index("q4_0") :]:
            with self.subTest(name), np.errstate(all="ignore"):
                kind = Kind[name.upper().removesuffix("_GGUF")]
                blocks = random.integers(0, 256, (2000, gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
                expected = gguf.dequantize(blocks, kind)
                found, finite = np.empty_like(expected), np.isfinite(expected).all(axis=1)
                ferry.dequantize(ferry.Weights(ferry.Typed(blocks, name)), found)
                self.assertGreater(finite.sum(), 1500)
                np.testing.assert_array_equal(found[finite], expected[finite])


class GgufTest(ProgramTest):
    def logits(self, model, *flags):
        path = self.folder / "logits.npy"
        prompt = ",".join(str((7 * i + 3) % 97) for i in range(150))
        flags += ("--max-new", 4, "--ignore-eos", "--dtype", "f32", "--device", DEVICE, "--logits", path)
        result = run("ferry-run", "--model", model, "--tokens", prompt, *flags)
        self.assertEqual(result.returncode, 0, result.stderr)
        return np.load(path), result.stdout

    def assert_alike(self, model, other, *flags):
        (found, ids), (expected, expected_ids) = self.logits(model, *flags), self.logits(other)
        self.assertLess(np.abs(found - expected).max(), 1e-4 * np.abs(expected).max())
        self.assertEqual(ids, expected_ids)

    def llama(self, change=(), arrays=(), name="model.gguf", **options):
        metadata, own = gguf_files.convert(CHECKPOINTS / "odd-llama")
        metadata = {key: value for key, value in (metadata | dict(change)).items() if value is not None}
        return gguf_files.write(self.folder / name, metadata, own | dict(arrays), **options)

    def assert_refused(self, model, *words):
        self.assert_fails(run("ferry-run", "--model", model, "--tokens", "1"), *words)


class Families(GgufTest):
    def test_each_gives_the_logits_of_its_safetensors(self):
        plain = "odd-llama odd-mistral mixtral granitemoe glm4-moe odd-deepseek-v2 deepseek-v32"
        changes = {name: {} for name in (*plain.split(), "glm-dsa-shared", "deepseek-v4-fp4")}
        yarn = {"rope_type": "yarn", "rope_theta": 500, "factor": 4, "original_max_position_embeddings": 80}
        changes |= {  # mostly to what GGUF takes for granted
            "odd-qwen2": {"use_sliding_window": False, "layer_types": None},
            "odd-qwen3": {"rope_parameters": yarn | {"truncate": False}},
            "qwen3-moe": {"norm_topk_prob": True},
            "gpt-oss": {"swiglu_limit": 7},
            "deepseek-v3-fp8": {"rope_interleave": True},
        }
        for name, change in changes.items():
            with self.subTest(name):
                folder = self.copy(name, **change)
                self.assert_alike(gguf_files.write(self.folder / "model.gguf", *gguf_files.convert(folder)), folder)

    def test_blocks_give_the_logits_of_their_values(self):
        kinds = [Kind.Q8_0, Kind.Q5_1, Kind.MXFP4, Kind.Q4_0, Kind.F16, Kind.BF16, Kind.Q5_0]
        for name in ("granitemoe", "gpt-oss", "deepseek-v32", "deepseek-v4-fp4"):
            with self.subTest(name):
                metadata, arrays = gguf_files.convert(CHECKPOINTS / name)
                fitting = [key for key, x in arrays.items() if x.ndim > 1 and x.shape[-1] % 32 == 0]
                chosen = {key: kinds[i % 7] for i, key in enumerate(fitting)} | {"token_embd.weight": Kind.Q4_1}
                blocks = {key: (gguf.quantize(arrays[key], kind), kind) for key, kind in chosen.items()}
                values = {key: gguf.dequantize(*stored) for key, stored in blocks.items()}
                self.assert_alike(
                    gguf_files.write(self.folder / "blocks.gguf", metadata, arrays | blocks),
                    gguf_files.write(self.folder / "values.gguf", metadata, arrays | values),
                )

    def test_weights_stay_in_their_blocks(self):
        limit = SAMPLE.stat().st_size * 3 // 2
        result = run(
            "ferry-run", "--model", SAMPLE, "--tokens", "1", "--max-new", 1, "--device", DEVICE, "--memory", limit
        )
        self.assertEqual(result.returncode, 0, result.stderr)


class Mapping(GgufTest):
    def setUp(self):
        super().setUp()
        self.path = Path(shutil.copyfile(SAMPLE, self.folder / "model.gguf"))
        self.decoder = self.enterContext(ferry.Decoder(self.path, "host"))

    def generate(self):
        return self.decoder.generate([[1, 2, 3]], max_new=4)

    def test_the_host_reads_the_blocks_in_the_file(self):
        mapping = Path("/proc/self/smaps").read_text().split(str(self.path))[1]
        self.assertGreater(1024 * int(re.search(r"Rss: *(\d+)", mapping)[1]), 0.8 * SAMPLE.stat().st_size)

    def test_a_file_may_be_removed(self):
        expected = self.generate()
        self.path.unlink()
        self.assertEqual(self.generate(), expected)

    def test_a_file_that_shrinks_is_an_error(self):
        self.generate()
        self.path.write_bytes(b"GGUF")
        self.assertRaisesRegex(ferry.Error, "model.gguf: the file has changed", self.generate)


class Files(GgufTest):
    def test_any_shard_or_their_folder_opens_all_of_them(self):
        self.llama(shard_tensors=12)
        last = self.folder / "model-00003-of-00003.gguf"
        self.assert_alike(last, CHECKPOINTS / "odd-llama")
        self.assert_alike(self.folder, CHECKPOINTS / "odd-llama")
        self.llama(name="other.gguf")
        self.assert_refused(self.folder, "2 models in GGUF")
        (self.folder / "model-00002-of-00003.gguf").write_bytes(last.read_bytes())
        self.assert_refused(last, "00002-of-00003.gguf: split.no is 2")
        (self.folder / "model-00002-of-00003.gguf").unlink()
        self.assert_refused(last, "shard 2 of 3 is missing")
        self.assert_refused((self.folder / "model-00001-of-00003.gguf").rename(self.folder / "x"), "one of 3 shards")

    def test_a_file_needs_no_extension_and_has_its_end_ids(self):
        path = self.llama({"tokenizer.ggml.eos_token_id": 5, "tokenizer.ggml.eot_token_id": 3}, name="sha256-0a1b")
        self.assertEqual(list(ferry.read_model_info(path).end_ids), [3, 5])
        self.assertEqual(ferry.read_gguf_metadata(path)["llama.block_count"], 3)

    def test_what_is_not_supported_is_named(self):
        vector, ternary = np.ones(54, np.float32), (np.zeros((1, 54), np.uint8), Kind.TQ1_0)
        for change, arrays, words in (
            ({"general.architecture": "gemma3"}, {}, 'general.architecture is "gemma3"; expected one of llama'),
            ({"llama.attention.head_count": None}, {}, "llama.attention.head_count is missing"),
            ({"llama.attention.head_count_kv": [3, 3, 1]}, {}, "llama.attention.head_count_kv is [3,3,1]"),
            ({"llama.rope.freq_base": float("nan")}, {}, 'llama.rope.freq_base is "nan"'),
            ({"llama.rope.scaling.type": "longrope"}, {}, 'llama.rope.scaling.type is "longrope"'),
            ({"llama.attention.max_alibi_bias": 8.0}, {}, "llama.attention.max_alibi_bias is 8"),
            ({"llama.feed_forward_length": 64}, {}, "but metadata makes it"),
            ({}, {"blk.1.ffn_up.weight": ternary}, "blk.1.ffn_up.weight is TQ1_0"),
            ({}, {"blk.1.attn_gate.weight": vector}, "attn_gate.weight would change the result"),
            ({}, {"position_embd.weight": vector}, "no place for tensor position_embd.weight"),
        ):
            with self.subTest(words):
                self.assert_refused(self.llama(change, arrays), "model.gguf: ", words)
        result = run("ferry-quantize", "--model", SAMPLE, "--experts", "mxfp4", "--out", self.folder / "out")
        self.assert_fails(result, "expected a checkpoint's folder")

    def test_damage_is_named(self):
        whole = SAMPLE.read_bytes()
        entry = whole.index(b"output_norm.weight") + len("output_norm.weight")

        def patched(at, form, value):
            return whole[:at] + struct.pack(form, value) + whole[at + struct.calcsize(form) :]

        for content, words in (
            (b"", "not GGUF"),
            (whole[:10], "truncated"),
            (whole[:1500], "truncated"),
            (whole[:-100], "truncated, or its header points outside"),
            (patched(4, ">I", 3), "little-endian"),
            (patched(8, "<Q", 2**62), f"{2**62} tensors"),
            (patched(24, "<Q", 2**64 - 1), "truncated"),
            (patched(entry, "<I", 9), "9 dimensions"),
            (patched(entry + 4, "<Q", 2**63), "impossible shape"),
            (patched(entry + 12, "<I", 777), "unknown type 777"),
            (patched(entry + 16, "<Q", 2**64 - 32), "points outside"),
            (patched(entry + 16, "<Q", 4), "a multiple of 32"),
        ):
            with self.subTest(words):
                (self.folder / "bad.gguf").write_bytes(content)
                self.assert_refused(self.folder / "bad.gguf", "bad.gguf: ", words)


class Tokenizers(GgufTest):
    def chat(self, template, **own):
        metadata, arrays = gguf_files.convert(text_model(self.folder))
        metadata |= {"llama.attention.layer_norm_rms_epsilon": 1e-6, "tokenizer.chat_template": template}
        metadata |= {f"tokenizer.ggml.{key}": value for key, value in own.items()}
        return Chat(gguf_files.write(self.folder / "chat.gguf", metadata, arrays))

    def test_sentencepiece_joins_by_score_and_chats(self):
        words = [*WORDS, "ab", "bc"]
        types = [2, 3, 3, 3, *(6 if word.startswith("<0x") else 1 for word in words[4:])]
        scores = [{"bc": 0.0, "ab": -1.0}.get(word, -2.0) for word in words]
        own = dict(model="llama", tokens=words, scores=scores, token_type=types, bos_token_id=1, eos_token_id=2)
        chat = self.chat("{{ bos_token }}" + USER, **own)
        self.assertEqual([words[i] for i in chat.encode("abc d\n")], ["<s>", "▁a", "bc", "▁d", "<0x0A>"])
        self.assertEqual("".join(chat.stream("a")), " red fox")

    def test_byte_level_text_is_split_by_its_name(self):
        merges = ["1 2", "12 3", "123 4", "3 4", "a B", "Ġ a"]
        words = ["<|end|>", *"1234aBĠ", *(merge.replace(" ", "") for merge in merges)]
        own = dict(model="gpt2", tokens=words, merges=merges, token_type=[3] + [1] * (len(words) - 1))
        for name, expected in {
            "gpt-2": "aB 1234",
            "smollm": "aB 1 2 3 4",
            "qwen2": "aB 1 2 3 4",
            "llama-bpe": "aB 123 4",
            "deepseek-v3": "aB 123 4",
            "tekken": "a B 1 2 3 4",
            "gpt-4o": "a B 123 4",
            "kimi-k2": "a B 123 4",
        }.items():
            with self.subTest(name):
                ids = self.chat(USER + "<|end|>", pre=name, **own).encode("aB1234")
                self.assertEqual([words[i] for i in ids], [*expected.split(), "<|end|>"])
        with self.assertRaisesRegex(ferry.Error, "tokenizer.ggml.pre is 'viking'"):
            self.chat(USER, pre="viking", **own)
        with self.assertRaisesRegex(ferry.Error, "tokenizer.ggml.model is 'none'"):
            Chat(SAMPLE.parent)


if __name__ == "__main__":
    unittest.main()

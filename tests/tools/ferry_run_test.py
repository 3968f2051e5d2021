import array
import ast
import codecs
import json
import math
import os
import re
import struct
import unittest

from programs import CHECKPOINTS, DEVICE, ProgramTest, read_safetensors, run, write_safetensors

SHARDED = "odd-glm-dsa"
SINGLE = "odd-deepseek-v2"
SHARD = "model-00002-of-00003.safetensors"


def generate(model, *arguments, tokens="1,2,3", **options):
    prompt = ["--tokens", tokens] if tokens is not None else []
    flags = ["--device", DEVICE, "--dtype", "f32", "--latent-norm-eps", "1e-6"]  # the last as in transformers
    return run("ferry-run", "--model", model, *flags, *prompt, *arguments, **options)


def read_npy(path):
    content = path.read_bytes()
    (length,) = struct.unpack_from("<H", content, 8)
    return ast.literal_eval(content[10 : 10 + length].decode()), array.array("f", content[10 + length :])


def stored(name, file):
    return (CHECKPOINTS / name / file).read_text()


class Output(ProgramTest):
    def test_standard_output_is_the_ids_alone_and_logits_are_transformers(self):
        out = self.folder / "out.npy"
        result = generate(
            CHECKPOINTS / SHARDED,
            "--max-new",
            16,
            "--ignore-eos",
            "--logits",
            out,
            tokens=stored(SHARDED, "tokens.txt"),
        )
        self.assertEqual((result.returncode, result.stdout), (0, stored(SHARDED, "greedy.txt")))
        self.assertRegex(result.stderr, r"(?s)device: .*portable kernels: .*mla_sparse.*decode: 15 tokens .* tokens/s")
        (header, actual), (expected_header, expected) = read_npy(out), read_npy(CHECKPOINTS / SHARDED / "logits.npy")
        self.assertEqual(header, expected_header)
        self.assertLess(max(abs(a - b) for a, b in zip(actual, expected, strict=True)), 1e-4 * max(map(abs, expected)))

    def test_comparing_logits_tells_right_from_wrong(self):
        def error(name):
            arguments = ["--max-new", 0, "--compare-logits", CHECKPOINTS / name / "logits.npy"]
            result = generate(CHECKPOINTS / SINGLE, *arguments, tokens=stored(SINGLE, "tokens.txt"))
            self.assertEqual(result.stdout, "\n")
            return float(re.search(r"logit error: (\S+)", result.stderr)[1])

        self.assertLess(error(SINGLE), 1e-4)
        self.assertGreater(error(SHARDED), 0.5)

    def test_the_number_of_host_threads_changes_no_bit(self):
        def logits(**environment):
            out = self.folder / "out.npy"
            result = generate(CHECKPOINTS / SHARDED, "--logits", out, "--max-new", 2, env=environment)
            self.assertEqual(result.returncode, 0, result.stderr)
            return result.stdout, out.read_bytes()

        usual = logits()
        # No active level is what a call from within the caller's own parallel region gets.
        for name, value in (("OMP_NUM_THREADS", "1"), ("OMP_NUM_THREADS", "7"), ("OMP_MAX_ACTIVE_LEVELS", "0")):
            self.assertTrue(logits(**{name: value}) == usual, name)

    def test_it_stops_after_any_end_id_of_a_list(self):
        greedy = stored(SHARDED, "greedy.txt").split(",")
        model = self.copy(SHARDED, eos_token_id=[100, int(greedy[2])])
        self.assertEqual(generate(model, tokens=stored(SHARDED, "tokens.txt")).stdout, ",".join(greedy[:3]) + "\n")

    def test_it_stops_at_the_context_limit_and_says_so(self):
        result = generate(self.copy(SHARDED, max_position_embeddings=5), "--ignore-eos", "--max-new", 2**31 - 1)
        self.assertEqual((result.returncode, len(result.stdout.split(","))), (0, 3))
        self.assertIn("stopped at the context limit of 5", result.stderr)

    def test_each_prompt_of_a_batch_gets_a_line(self):
        model, prompts = CHECKPOINTS / SHARDED, ["4,5,6,7,8,9", "7"]
        alone = "".join(generate(model, "--max-new", 5, tokens=prompt).stdout for prompt in prompts)
        self.assertRegex(alone, r"^[\d,]+\n[\d,]+\n$")
        self.assertEqual(generate(model, "--max-new", 5, "--tokens", prompts[1], tokens=prompts[0]).stdout, alone)

    def test_sampling_repeats_with_its_seed(self):
        def ids(*flags):
            result = generate(CHECKPOINTS / SINGLE, "--max-new", 8, "--ignore-eos", *flags)
            self.assertEqual(result.returncode, 0, result.stderr)
            return result.stdout

        sampled = ids("--top-p", 0.9, "--seed", 1)
        self.assertEqual(ids("--top-p", 0.9, "--seed", 1, "--temperature", 1), sampled)
        self.assertNotEqual(ids("--top-p", 0.9, "--seed", 2), sampled)
        self.assertEqual({ids("--temperature", 5, "--top-k", 1), ids("--min-p", 1)}, {ids()})

    def test_only_tuned_products_round_activations_and_only_where_allowed(self):
        def kernels(*flags):
            flags = ["--device", DEVICE, "--dtype", "bf16", "--max-new", 2, *flags]
            result = run("ferry-run", "--model", CHECKPOINTS / "deepseek-v3-fp8", "--tokens", "1,2,3," * 50, *flags)
            self.assertEqual(result.returncode, 0, result.stderr)
            lists = dict(re.findall(r"(tuned|portable) kernels: (.*)", result.stderr))
            self.assertNotIn("FP8", lists["portable"])
            for names in (re.findall(r"(?:^|, )(\w+)", line) for line in lists.values()):
                self.assertEqual(len(names), len(set(names)), names)
            return lists["tuned"]

        self.assertNotIn("FP8", kernels())
        forced = kernels("--activations", "fp8")
        self.assertEqual("experts (FP8 activations)" in forced, "experts" in forced)

    def test_packed_caches_change_the_logits_and_the_rotation_alone_does_not(self):
        model, prompt = CHECKPOINTS / "glm-dsa", stored("glm-dsa", "tokens.txt")

        def error(*flags):
            result = generate(model, "--compare-logits", model / "logits.npy", *flags, tokens=prompt)
            self.assertEqual(result.returncode, 0, result.stderr)
            return float(re.search(r"error[^\d]*([\d.e+-]+)", result.stderr).group(1))

        self.assertLess(error("--hadamard"), 1e-4)
        for flags in (["--cache", "fp8"], ["--indexer-keys", "fp8"], ["--indexer-keys", "fp4", "--hadamard"]):
            self.assertGreater(error(*flags), 1e-4, flags)

    def test_help_and_version_go_to_standard_output(self):
        self.assertIn("--max-new", run("ferry-run", "--help").stdout)
        self.assertRegex(run("ferry-run", "--version").stdout, r"^ferry-run \d+\.\d+\.\d+\n$")

    def test_auto_says_what_it_chose(self):
        result = run("ferry-run", "--model", CHECKPOINTS / SINGLE, "--tokens", 1, "--max-new", 1)
        self.assertRegex(result.stderr, r"device: (gpu:\d+ .*chosen by auto|host .*chosen by auto since GPU)")


class FilesAsUsersSaveThem(ProgramTest):
    def assert_same(self, model, *arguments, **options):
        result = generate(model, "--max-new", 4, *arguments, **options)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertEqual(result.stdout, generate(CHECKPOINTS / SHARDED, "--max-new", 4).stdout)

    def test_marks_line_ends_and_strange_keys(self):
        def saved_as(encoding):
            model = self.copy(
                SHARDED, rope_scaling=None, quantization_config=None, n_group=None, extra={"é😀": [1e999, math.nan]}
            )
            for path in model.glob("*.json"):
                text = json.dumps(json.loads(path.read_text()), indent=2, ensure_ascii=False)
                path.write_bytes(text.replace("\n", "\r\n").encode(encoding, "replace"))
            return model

        self.assert_same(saved_as("utf-8-sig"))
        for encoding in ("utf-16", "utf-16-be", "utf-32", "cp1252"):
            self.assert_fails(generate(saved_as(encoding)), "config.json", "UTF-8")

    def test_links_into_a_cache_and_an_awkward_path(self):
        model = self.folder / "my modèle {1} 100%"
        model.mkdir()
        for path in (CHECKPOINTS / SHARDED).iterdir():
            (model / path.name).symlink_to(path)
        (self.folder / "link").symlink_to(model)
        self.assert_same(f"{model}/")
        self.assert_same(self.folder / "link")

    def test_token_lists(self):
        for text in (" 1, 2, 3,", "[1, 2, 3]", "1 2\t3"):
            self.assert_same(CHECKPOINTS / SHARDED, tokens=text)
        path = self.folder / "ids.txt"
        path.write_bytes(codecs.BOM_UTF8 + b"1\r\n2\r\n3\r\n")
        self.assert_same(CHECKPOINTS / SHARDED, "--tokens-file", path, tokens=None)
        self.assert_same(CHECKPOINTS / SHARDED, "--tokens-file", "/dev/stdin", tokens=None, input="1,2,3")
        path.write_text("1,2,3", "utf-16")
        self.assert_fails(generate(CHECKPOINTS / SHARDED, "--tokens-file", path, tokens=None), "UTF-8")

    def test_a_list_of_lists_is_a_batch_and_lines_that_could_be_either_are_refused(self):
        def from_file(text):
            return generate(
                CHECKPOINTS / SINGLE, "--max-new", 3, "--tokens-file", "/dev/stdin", tokens=None, input=text
            )

        batch = generate(CHECKPOINTS / SINGLE, "--max-new", 3, "--tokens", "3,4", tokens="1,2").stdout
        self.assertEqual(batch.count("\n"), 2)
        for text in ("[[1, 2], [3, 4]]", "[\n [1, 2],\n [3, 4]\n]\n", "[1, 2]\r\n[3, 4]\r\n"):
            self.assertEqual(from_file(text).stdout, batch)
        for text in ("1,2\n3,4\n", "1 2\n3", "1\n2,3"):
            self.assert_fails(from_file(text), "one prompt or a prompt each")
        for text in ("[1, [2]]", "[[1], 2]", "[1, 2", "[[1], []]", "[1.5]"):
            self.assert_fails(from_file(text), "/dev/stdin")

    def test_numbers_are_decimal(self):
        result = generate(CHECKPOINTS / SINGLE, "--max-new", "010", "--ignore-eos", "--seed", "09", "--threads", "08")
        self.assertEqual((result.returncode, result.stdout.count(",")), (0, 9), result.stderr)
        self.assert_fails(generate(CHECKPOINTS / SINGLE, "--max-new", "0x10"), "decimal", status=2)


class BadInput(ProgramTest):
    def test_a_damaged_shard_is_named(self):
        content = (CHECKPOINTS / SHARDED / SHARD).read_bytes()
        for damaged, words in (
            (None, "No such file"),
            (b"version https://git-lfs.github.com/spec/v1\noid sha256:12\nsize 99\n", "Git LFS pointer"),
            (content[:-1], "truncated"),
            (struct.pack("<Q", 2**63) + content[8:], "header is too long"),
            (struct.pack("<Q", len(content)) + content[8:], "header is too long"),
        ):
            with self.subTest(words):
                model = self.copy(SHARDED)
                (model / SHARD).unlink()
                if damaged:
                    (model / SHARD).write_bytes(damaged)
                self.assert_fails(generate(model), SHARD, words)

    def test_a_config_or_tensor_that_does_not_fit_is_named(self):
        self.assert_fails(generate(self.folder / "absent"), "absent: No such file")
        self.assert_fails(generate(CHECKPOINTS / SINGLE / "config.json"), "expected a checkpoint's folder")
        self.assert_fails(generate(self.copy(SINGLE, model_type="mamba7")), '"mamba7"')
        self.assert_fails(generate(self.copy(SINGLE, v_head_dim=12)), "layers.0.self_attn.kv_b_proj.weight has shape")
        self.assert_fails(
            generate(self.copy(SINGLE, num_hidden_layers=3)), "layers.2.input_layernorm.weight is missing"
        )

    def test_fp8_weights_need_their_scales(self):
        name = "model.layers.0.self_attn.o_proj.weight_scale_inv"
        model = self.copy("odd-deepseek-v3-fp8")
        header, data = read_safetensors(model / "model.safetensors")
        write_safetensors(model / "model.safetensors", {**header, name: {**header[name], "shape": [1, 2]}}, data)
        self.assert_fails(generate(model), name, "has shape [1, 2]")
        del header[name]
        write_safetensors(model / "model.safetensors", header, data)
        self.assert_fails(generate(model), name, "is missing")

    def test_a_model_that_does_not_fit_is_refused_before_loading(self):
        vocabulary, hidden = 2**24, 2**14  # 1 TiB of embeddings, in a file that is one hole
        model = self.copy(SINGLE, vocab_size=vocabulary, hidden_size=hidden, tie_word_embeddings=True)
        header, _ = read_safetensors(model / "model.safetensors")
        del header["lm_head.weight"], header["__metadata__"]
        for entry in header.values():
            entry["shape"] = [{101: vocabulary, 45: hidden}.get(extent, extent) for extent in entry["shape"]]
            entry["data_offsets"] = [0, 4 * entry["shape"][0] * (entry["shape"] + [1])[1]]
        write_safetensors(model / "model.safetensors", header, b"")
        os.truncate(model / "model.safetensors", 2**40 + 2**20)
        result = generate(model, timeout=60)
        self.assert_fails(result, "does not fit")
        needed, free = re.search(r"(\d+) bytes .* are needed, .* and (\d+) bytes .*are free", result.stderr).groups()
        self.assertTrue(int(free) < 2**40 < int(needed))

    def test_bad_tokens(self):
        model = CHECKPOINTS / SINGLE
        for tokens, words in (
            ("1,101", "id 101 at position 1 is outside the vocabulary, 0 to 100"),
            ("-1", "outside the vocabulary"),
            ("1,99999999999999999999", "outside the vocabulary"),
            ("1,two", '"two" at position 1 is not a token id'),
            ("1.5", "not a token id"),
            ("1,,2", "an id is missing at position 1"),
            (" ", "there are no token ids"),
            (",".join(["1"] * 321), "321 tokens is past the model's context limit of 320"),
        ):
            with self.subTest(tokens[:30]):
                self.assert_fails(generate(model, tokens=tokens), words)
        self.assert_fails(generate(model, "--tokens-file", self.folder, tokens=None), "Is a directory")

    def test_bad_flags(self):
        model = CHECKPOINTS / SINGLE
        self.assert_fails(generate(model, tokens=None), "--tokens is required", status=2)
        for flags in (
            ["--max-new", "-1"],
            ["--kernels", "fast"],
            ["--activations", "int4"],
            ["--cache", "fp4"],
            ["--seed", "x"],
            ["--nonsense"],
        ):
            self.assert_fails(generate(model, *flags), flags[0], status=2)
        odd = CHECKPOINTS / "odd-glm-dsa"
        self.assert_fails(generate(odd, "--cache", "fp8"), "needs kv_lora_rank 512")
        self.assert_fails(generate(odd, "--hadamard"), "need index_head_dim 128")
        self.assert_fails(generate(model, "--top-p", 1.5), "top_p is 1.5")
        self.assert_fails(generate(model, "--kernels", "tuned"), "tuned kernel")
        self.assert_fails(run("ferry-run", "--model", model, "--tokens", 1, "--device", "gpu:63"), "GPU 63 is not")
        self.assert_fails(run("ferry-run", "--model", model, "--tokens", 1, "--device", "tpu"), '"tpu"')

    def test_output_that_cannot_be_written(self):
        model = CHECKPOINTS / SINGLE
        self.assert_fails(generate(model, "--logits", self.folder / "no" / "x.npy"), "x.npy: cannot write")
        self.assertEqual(generate(model, "--logits", "/dev/full").returncode, 1)
        earlier = self.folder / "earlier.npy"
        earlier.write_bytes(kept := (model / "logits.npy").read_bytes())
        self.assert_fails(generate(self.copy(SINGLE, v_head_dim=12), "--logits", earlier), "has shape")
        self.assertEqual((earlier.read_bytes(), list(self.folder.glob("*.part"))), (kept, []))
        reader, writer = os.pipe()
        os.close(reader)
        self.assert_fails(generate(model, stdout=writer), "cannot write to standard output")
        os.close(writer)


class Steps(ProgramTest):
    def synthetic(self, *arguments, widths=CHECKPOINTS / "glm-dsa"):
        return run("ferry-run", "--synthetic", widths, "--device", DEVICE, "--tokens", "1,2,3", *arguments)

    def test_drafts_need_an_mtp_layer(self):
        self.assert_fails(generate(CHECKPOINTS / SINGLE, "--draft", 2), "MTP")

    def test_drafts_keep_the_ids_and_report_their_accepted_length(self):
        arguments = ["--dtype", "f32", "--max-new", 6, "--ignore-eos", "--layers", 2, "--weights", "mxfp4"]
        plain, drafted = self.synthetic(*arguments), self.synthetic(*arguments, "--draft", 2)
        self.assertEqual((drafted.returncode, drafted.stdout.count(",")), (0, 5), drafted.stderr)
        self.assertEqual(drafted.stdout, plain.stdout)
        self.assertRegex(drafted.stderr, r"accepted length \d\.\d\d")

    def test_published_widths_are_known_by_name(self):
        for name, billions in {"glm-5": 744, "glm-5.3": 743, "deepseek-v3": 671, "deepseek-v3.2": 672}.items():
            result = self.synthetic(widths=name)
            self.assert_fails(result, name, "does not fit")
            weight_bytes = int(re.search(r"the weights take (\d+)", result.stderr)[1])
            self.assertAlmostEqual(weight_bytes / 2e9, billions, delta=2)
        for name in ["deepseek-v2-lite", "moonlight", "glm-4.7-flash"]:
            self.assert_fails(self.synthetic("--layers", 4096, widths=name), name, "does not fit")
        self.assert_fails(self.synthetic(widths="glm-9"), "glm-9", "glm-5.2")

    def test_misuse(self):
        self.assert_fails(self.synthetic("--layers", 1, "--dense-layers", 2), "2 dense layers")
        self.assert_fails(generate(CHECKPOINTS / SINGLE, "--layers", 2), "--synthetic", status=2)
        self.assert_fails(generate(CHECKPOINTS / SINGLE, "--step", "resident"), "cannot be resident")
        out = self.folder / "trace.json"
        self.assert_fails(generate(CHECKPOINTS / SINGLE, "--trace", out), "cannot be resident")
        self.assertFalse(out.exists())


if __name__ == "__main__":
    unittest.main()

import fcntl
import json
import math
import random
import re
import resource
import struct
import subprocess
import unittest

from programs import BIN, CHECKPOINTS, DEVICE, ProgramTest, read_safetensors, run
from tensors import E2M1, Tensor, decode, f32, load, numbers, quantization, save, widened

PLAIN, FORMAT_1 = "glm-dsa", "quantized-format-1"
EXPERTS = "model.layers.1.mlp.experts"
GATE = f"{EXPERTS}.0.gate_proj.weight"
CALIBRATED = ("--calibration", CHECKPOINTS / PLAIN / "tokens.txt")


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def squared_error(actual, expected, weights=(1,)):
    return sum(weights[i % len(weights)] * (a - e) ** 2 for i, (a, e) in enumerate(zip(actual, expected, strict=True)))


class QuantizeTest(ProgramTest):
    device = DEVICE

    def attempt(self, model, *flags, out="out", device=None, **options):
        paths = ["--model", CHECKPOINTS / model, "--out", self.folder / out]
        return run("ferry-quantize", *paths, "--experts", "mxfp4", "--device", device or self.device, *flags, **options)

    def quantize(self, model, *flags, out="out", **options):
        self.result = self.attempt(model, *flags, out=out, **options)
        self.assertEqual(self.result.returncode, 0, self.result.stderr)
        return self.folder / out

    def generate(self, model, *flags):
        return run("ferry-run", "--model", model, "--device", DEVICE, "--tokens", "1,2,3,4", "--max-new", 0, *flags)

    def assert_runs_as_its_values(self, model):
        logits = self.folder / "logits.npy"
        twin = save(self.copy(model, quantization_config=None), widened(load(model)))
        self.assertEqual(self.generate(twin, "--dtype", "f32", "--logits", logits).returncode, 0)
        result = self.generate(model, "--dtype", "f32", "--compare-logits", logits)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertLess(float(re.search(r"logit error: (\S+)", result.stderr)[1]), 1e-4)
        self.assertEqual(self.generate(model, "--dtype", "bf16").returncode, 0)

    def small(self, change=None, **config):
        """A source with widths of 64 and 32, in f32 and bf16, whose tensors `change` may edit."""
        tensors = widened(load(CHECKPOINTS / FORMAT_1))
        generator = random.Random(1)
        for name in [name for name in tensors if ".experts." in name]:
            tensors[name] = f32(tensors[name].shape, [generator.gauss(0, 0.15) for _ in range(64 * 32)])
        if change:
            change(tensors)
        return save(self.copy(FORMAT_1, **{"quantization_config": None, **config}), tensors)


class Methods(QuantizeTest):
    def test_each_method_gives_its_scales_and_the_report_its_error(self):
        def error(block, k):
            return sum(min((x - code * 2.0**k) ** 2 for code in E2M1) for x in block)

        def above(limit, block):
            mantissa, exponent = math.frexp(max(map(abs, block)))
            return exponent - 3 + (2 * mantissa > limit)

        source = self.small()
        before = load(source)
        values = decode(before, GATE)[1]
        blocks = [values[i : i + 32] for i in range(0, len(values), 32)]
        for method, rule in {
            "floor": lambda block: above(2, block),
            "even": lambda block: above(1.75, block),
            "round-up": lambda block: above(1.5, block),
            "search": lambda block: min(range(-8, 1), key=lambda k: error(block, k)),
        }.items():
            with self.subTest(method):
                after = load(self.quantize(source, "--method", method, out=method))
                exponents = [rule(block) for block in blocks]
                self.assertEqual([byte - 127 for byte in after[GATE + "_scale"].data], exponents)
                self.assertAlmostEqual(
                    squared_error(decode(after, GATE)[1], values), sum(map(error, blocks, exponents))
                )
                names = [name for name in before if re.search(r"\.experts.*down", name)]
                old, new = ([x for name in names for x in decode(side, name)[1]] for side in (before, after))
                share = math.sqrt(squared_error(new, old) / sum(x * x for x in old))
                self.assertRegex(self.result.stdout, rf"experts: down +f32 +mxfp4 +32.0 KiB +4.2 KiB +{share:.2%}\n")
        self.assertEqual(contents(self.quantize(source)), contents(self.folder / "even"))

    def test_calibration_spares_the_columns_that_matter_even_in_an_expert_without_tokens(self):
        gains = [30.0 if c % 16 == 3 else 1.0 for c in range(64)]

        def change(tensors):
            tensors["model.layers.1.post_attention_layernorm.weight"] = f32([64], gains)
            shape, values = decode(tensors, up := GATE.replace("gate", "up"))
            tensors[up] = f32(shape, [x * gains[i // 64] for i, x in enumerate(values)])
            tensors["model.layers.1.mlp.gate.e_score_correction_bias"] = f32([4], [-9, 0, 0, 0])

        source, ids = self.small(change), self.folder / "ids.jsonl"
        ids.write_text(f"{list(range(101))}\r\n" * 4, "utf-8-sig")  # longer than the context limit
        plain = load(self.quantize(source, "--method", "search", out="plain"))
        out = self.quantize(source, "--calibration", ids)
        self.assertRegex(self.result.stderr, "[12] of 4 experts got fewer than 64")
        self.assertEqual(quantization(out)["ferry"], {"format": 1, "method": "weighted", "calibration_tokens": 404})
        for name in (GATE, GATE.replace("gate", "down")):
            exact, weights = decode(load(source), name)[1], [gain**2 for gain in gains]
            errors = [squared_error(decode(side, name)[1], exact, weights) for side in (load(out), plain)]
            self.assertLess(errors[0], 0.97 * errors[1], name)

    def test_neither_the_device_nor_the_threads_change_a_bit(self):
        for model, method in ((PLAIN, "search"), ("deepseek-v3-fp8", "even")):
            flags = ["--rest", "fp8", "--method", method]
            one = self.quantize(model, *flags, out=f"{method}-1", device="host", env={"OMP_NUM_THREADS": "1"})
            self.assertTrue(contents(one) == contents(self.quantize(model, *flags, out=method)))


class Sources(QuantizeTest):
    def test_the_result_runs_with_the_rest_kept_or_in_fp8(self):
        source = self.small()
        out = self.quantize(source)
        before, after = load(source), load(out)
        self.assertEqual([n for n in before if before[n] != after[n]], [n for n in before if ".experts." in n])
        self.assert_runs_as_its_values(out)
        self.assert_runs_as_its_values(self.quantize(source, "--rest", "fp8", out="fp8"))

    def test_block_fp8(self):
        before, out = load(CHECKPOINTS / "deepseek-v3-fp8"), self.quantize("deepseek-v3-fp8")
        after, name = load(out), "model.layers.0.self_attn.kv_a_proj_with_mqa.weight"
        self.assertEqual((after[name], after[name + "_scale"]), (before[name], before[name + "_scale_inv"]))
        self.assertFalse([name for name in after if name.endswith("_inv")])
        exact = decode(before, GATE)[1]
        self.assertLess(squared_error(decode(after, GATE)[1], exact), 0.12**2 * sum(x * x for x in exact))
        self.assertEqual(self.generate(out).returncode, 0)

    def test_stacked_experts_give_the_same_tensors(self):
        def stack(tensors):
            def taken(*parts):
                return b"".join(tensors.pop(f"{EXPERTS}.{e}.{p}_proj.weight").data for e in range(4) for p in parts)

            tensors[f"{EXPERTS}.gate_up_proj"] = Tensor("F32", [4, 64, 64], taken("gate", "up"))
            tensors[f"{EXPERTS}.down_proj"] = Tensor("F32", [4, 64, 32], taken("down"))

        flags = ["--calibration", CHECKPOINTS / FORMAT_1 / "tokens.txt"]
        apart = load(self.quantize(self.small(), *flags, out="apart"))
        self.assertTrue(load(self.quantize(self.small(stack), *flags)) == apart)

    def test_odd_widths_are_left_with_a_notice(self):
        for name in ("odd-deepseek-v32", "odd-deepseek-v3-fp8"):
            out = self.quantize(name, "--calibration", CHECKPOINTS / name / "tokens.txt", out=name)
            self.assertRegex(self.result.stderr, "(?s)left as they are.*multiples of 32.*tokens are not needed")
            self.assertTrue(load(out) == {n.removesuffix("_inv"): t for n, t in load(CHECKPOINTS / name).items()})
            self.assertEqual(self.generate(out).returncode, 0)
        self.assertIn(EXPERTS, quantization(self.folder / "odd-deepseek-v32")["exclude"])
        self.assert_runs_as_its_values(self.quantize("odd-glm4-moe-lite", "--rest", "fp8"))

    def test_its_own_output_is_kept(self):
        self.assertTrue(load(self.quantize(FORMAT_1)) == load(CHECKPOINTS / FORMAT_1))
        self.assertIn("MXFP4 already", self.result.stderr)

    def test_mtp_tensors_and_side_files_are_carried_over(self):
        mtp = {
            "model.layers.2.eh_proj.weight": f32([2, 32], range(64)),
            "model.layers.2.mlp.experts.0.up_proj.weight": f32([32, 64], range(2048)),
            "model.layers.2.flags": Tensor("BOOL", [3], b"\1\0\1"),
            "a.scalar": f32([], [2]),
            "no.rows": f32([0, 4], []),
        }
        source = self.small(lambda tensors: tensors.update(mtp), custom={"é": [1]})
        carried = ["tokenizer.json", "code/modèle 1.py", "mtp.safetensors"]
        for name in [*carried, ".git/HEAD", "pytorch_model.bin", "hf_quant_config.json"]:
            (source / name).parent.mkdir(exist_ok=True)
            (source / name).write_text(name)
        (source / "vocab.json").symlink_to(source / "tokenizer.json")
        untouched = contents(source)
        out = self.quantize(source)
        self.assertIn("pytorch_model.bin is not copied", self.result.stderr)
        self.assertEqual(contents(source), untouched)
        self.assertEqual({name: tensor for name, tensor in load(out).items() if name in mtp}, mtp)
        side = {name: data for name, data in contents(out).items() if not name.startswith(("model", "config"))}
        expected = [*carried, "vocab.json", "tokens.txt", "greedy.txt", "logits.npy", "generation_config.json"]
        self.assertEqual(side, {name: untouched[name] for name in expected})
        self.assertFalse((out / "vocab.json").is_symlink())
        self.assertEqual(json.loads((out / "config.json").read_text())["custom"], {"é": [1]})
        self.assertIn("model.layers.2.mlp.experts", quantization(out)["exclude"])


class Layouts(QuantizeTest):
    def test_config_index_and_files_agree_as_other_engines_need(self):
        out = self.quantize(PLAIN, "--rest", "fp8")
        quark, tensors = quantization(out), load(out)
        for name, tensor in tensors.items():
            if name.endswith(".weight") and len(tensor.shape) == 2:
                module = name.removesuffix(".weight")
                scheme = quark["layer_quant_config"].get(module, quark["global_quant_config"])["weight"]
                declared = "wide" if module in quark["exclude"] else (scheme["dtype"], scheme["qscheme"])
                stored = {"U8": ("fp4", "per_group"), "F8_E4M3": ("fp8_e4m3", "per_block")}.get(tensor.dtype, "wide")
                self.assertEqual(declared, stored, name)
        self.assertEqual((tensors[GATE][:2], tensors[GATE + "_scale"][:2]), (("U8", [32, 32]), ("U8", [32, 2])))
        self.assertIn("model.layers.1.self_attn.indexer.weights_proj", quark["exclude"])
        index = json.loads((out / "model.safetensors.index.json").read_text())
        self.assertEqual(index["metadata"]["total_size"], sum(len(tensor.data) for tensor in tensors.values()))
        for path in out.glob("*.safetensors"):
            header, data = read_safetensors(path)
            self.assertEqual(header.pop("__metadata__"), {"format": "pt"})
            self.assertEqual(set(header), {name for name, file in index["weight_map"].items() if file == path.name})
            begins, ends = zip(*sorted(entry["data_offsets"] for entry in header.values()), strict=True)
            self.assertEqual((*begins, len(data)), (0, *ends))
            start = path.stat().st_size - len(data)
            self.assertFalse([e for e in header.values() if e["dtype"] == "F32" and (start + e["data_offsets"][0]) % 4])

    def encoded(self, config, **encodings):
        """A model whose matrices are random codes, in the first encoding whose pattern they match."""
        generator = random.Random(2)

        def codes(dtype, shape, choices=range(256)):
            return Tensor(dtype, shape, bytes(generator.choices(choices, k=math.prod(shape))))

        def change(tensors):
            for name in [name for name in tensors if len(tensors[name].shape) == 2]:
                encoding = next((key for key, pattern in encodings.items() if re.search(pattern, name)), None)
                rows, columns = tensors[name].shape
                if encoding in ("mxfp4", "nvfp4"):
                    tensors[name] = codes("U8", [rows, columns // 2])
                    tensors[name + "_scale"] = codes("U8", [rows, columns // 32], range(121, 124))
                if encoding == "nvfp4":
                    tensors[name + "_scale"] = codes("F8_E4M3", [rows, columns // 16], range(100, 127))
                    tensors[name + "_scale_2"] = f32([], [generator.uniform(1e-4, 3e-4)])
                    tensors[name.replace("weight", "input_scale")] = f32([], [1])
                if encoding in ("by_row", "by_tensor"):
                    shape = [rows] if encoding == "by_row" else []
                    tensors[name] = codes("F8_E4M3", [rows, columns], [*range(127), *range(128, 255)])
                    tensors[name + "_scale"] = f32(
                        shape, [generator.uniform(1, 2) / 999 for _ in range(sum(shape) or 1)]
                    )

        return self.small(change, quantization_config=config)

    def test_quark_with_any_modules_excluded(self):
        config = {**quantization(CHECKPOINTS / FORMAT_1), "layer_quant_config": {}, "ferry": None}
        config["exclude"] = ["*.mlp.gate", "re:.*experts.2.up_proj", "model.embed_tokens"]
        model = self.encoded(
            config, by_row="q_a_proj|shared", by_tensor="kv_a_proj", mxfp4=r"lm_head|(?<!2\.up)_proj\.|wq_b"
        )
        self.assert_runs_as_its_values(model)
        out = self.quantize(model)
        before, after = widened(load(model)), widened(load(out))
        self.assertEqual([name for name in before if before[name] != after[name]], [f"{EXPERTS}.2.up_proj.weight"])
        self.assertEqual(self.generate(out).returncode, 0)

    def test_a_shared_expert_beside_experts_of_each_format(self):
        config = {**quantization(CHECKPOINTS / FORMAT_1), "layer_quant_config": {}, "ferry": None}
        for encodings in (
            {"mxfp4": "experts"},
            {"mxfp4": r"\.experts|shared.*(gate|up)_proj"},
            {"by_tensor": "shared", "by_row": "experts"},
            {"by_row": "shared", "by_tensor": "experts"},
        ):
            with self.subTest(encodings):
                self.assert_runs_as_its_values(self.encoded(config, **encodings))

    def test_nvfp4(self):
        model = self.encoded({"quant_method": "modelopt", "quant_algo": "NVFP4"}, nvfp4=r"_proj\.")
        self.assert_runs_as_its_values(model)
        out = self.quantize(model)
        self.assertRegex(self.result.stderr, "(?s)a second time.*become bf16.*left out")
        self.assertRegex(self.result.stdout, r"dense MLP +nvfp4 +bf16 .* 0\.[12]\d%")
        self.assertEqual(self.generate(out).returncode, 0)

    def test_compressed_tensors(self):
        def config(form, **weights):
            groups = {"group_0": {"targets": ["Linear"], "weights": {"type": "float", "symmetric": True, **weights}}}
            return {"quant_method": "compressed-tensors", "format": form, "config_groups": groups}

        for strategy, encoding in (("channel", "by_row"), ("tensor", "by_tensor")):
            fp8 = config("float-quantized", num_bits=8, strategy=strategy)
            self.assert_runs_as_its_values(self.encoded(fp8, **{encoding: r"_proj\."}))
        self.assert_fails(self.generate(self.encoded(config("pack-quantized", type="int"))), "int with num_bits 4")

        # Its NVFP4 has other names, and divides where ModelOpt's multiplies.
        modelopt = self.encoded({"quant_method": "modelopt", "quant_algo": "NVFP4"}, nvfp4=r"_proj\.")
        renamed, tensors = {}, load(modelopt)
        for name, tensor in tensors.items():
            if name.endswith("_scale_2"):
                renamed[name.replace("_scale_2", "_global_scale")] = f32([1], [1 / numbers(tensor)[0]])
            else:
                renamed[name + "_packed" * (name + "_scale_2" in tensors)] = tensor
        theirs = save(self.copy(modelopt, quantization_config=config("nvfp4-pack-quantized", num_bits=4)), renamed)
        self.generate(modelopt, "--dtype", "f32", "--logits", self.folder / "logits.npy")
        result = self.generate(theirs, "--dtype", "f32", "--compare-logits", self.folder / "logits.npy")
        self.assertLess(float(re.search(r"logit error: (\S+)", result.stderr)[1]), 1e-4)

    def test_modelopts_fp8_by_channel_and_by_block(self):
        config = {"quant_method": "modelopt", "quant_algo": "FP8_PER_CHANNEL_PER_TOKEN"}
        self.assert_runs_as_its_values(self.encoded(config, by_row=r"_proj\."))
        plain = self.encoded({**config, "quant_algo": "FP8"}, by_tensor=r"_proj\.")
        tensors = {n: t._replace(shape=[1, 1, 1, 1]) if n.endswith("_scale") else t for n, t in load(plain).items()}
        small = {name for name in tensors if name.endswith("_scale") and max(tensors[name[:-6]].shape) <= 128}
        blocked = self.copy(plain, quantization_config={**config, "quant_algo": "FP8_PB_WO"})
        save(blocked, load(plain) | {name: tensors[name] for name in small})
        self.assertTrue(small)
        self.generate(plain, "--logits", self.folder / "a.npy")
        self.generate(blocked, "--logits", self.folder / "b.npy")
        self.assertTrue((self.folder / "a.npy").read_bytes() == (self.folder / "b.npy").read_bytes())

    def test_the_mlps_that_sglang_cannot_load_as_fp8_can_be_bf16(self):
        in_fp8 = self.encoded({"quant_method": "fp8"}, by_tensor=r"_proj\.")
        for source, flags in ((PLAIN, ["--rest", "fp8"]), (in_fp8, [])):
            out = self.quantize(source, *flags, "--mlps", "bf16", out=f"out{len(flags)}")
            types = {name: tensor.dtype for name, tensor in load(out).items() if name.endswith("_proj.weight")}
            self.assertNotIn("F8_E4M3", {types[name] for name in types if ".mlp." in name})
            self.assertEqual(types["model.layers.0.self_attn.o_proj.weight"], "F8_E4M3")
            self.assertEqual(self.generate(out).returncode, 0)

    def test_what_would_be_misread_is_refused(self):
        quark, original = quantization(CHECKPOINTS / FORMAT_1), load(CHECKPOINTS / FORMAT_1)
        for changes, words in (
            ({"ferry": {"format": 2}}, "a newer Ferry"),
            ({"global_quant_config": {"weight": {"dtype": "fp6_e2m3"}}}, "fp6_e2m3"),
            ({"layer_quant_config": {"x": {"weight": [{"dtype": "int4"}]}}}, "int4"),
            ({"algo_config": [{"name": "rotation", "r4": True}]}, "does not rotate"),
            ({"quant_method": "modelopt", "quant_algo": "NVFP4_AWQ"}, "NVFP4_AWQ"),
        ):
            self.assert_fails(self.generate(self.copy(FORMAT_1, quantization_config={**quark, **changes})), words)
        for name, tensor, words in (
            (GATE + "_scale", None, "is missing"),
            (GATE + "_scale", Tensor("U8", [32, 4], bytes(128)), "has shape [32, 4]"),
            (GATE + "_scale", f32([32, 2], range(64)), "is F32"),
            (GATE, Tensor("U8", [32, 64], bytes(2048)), "has shape [32, 64]"),
            (GATE.replace("weight", "pre_quant_scale"), f32([1], [1]), "rescales"),
        ):
            model = save(self.copy(FORMAT_1), {n: t for n, t in {**original, name: tensor}.items() if t})
            self.assert_fails(self.generate(model), name, words)
            self.assert_fails(self.attempt(model), name, words)
        self.assertFalse((self.folder / "out").exists())


class Safety(QuantizeTest):
    device = "host"  # a limit on the size of files would also stop the stand-in device, which saves its image

    def assert_unfinished(self):
        self.assertEqual([path.name for path in (self.folder / "out").iterdir()], [".ferry-unfinished"])

    def stop_at_layer_1(self, *flags):
        """As if the disk filled up: layer 0 has the smaller file."""
        limit = (self.folder / "whole/model-00003-of-00004.safetensors").stat().st_size - 1
        result = self.attempt(PLAIN, *flags, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit,) * 2))
        self.assert_fails(result, "model-00003-of-00004.safetensors: cannot write")

    def test_a_weight_that_is_not_finite_is_named(self):
        calibrated = ["--calibration", CHECKPOINTS / FORMAT_1 / "tokens.txt"]
        for name, value, flags, words in (
            (GATE, math.nan, [], "a NaN weight, in row 1 and column 6"),
            (GATE, 3.4e38, ["--method", "even"], "rounded to infinity"),
            (f"{EXPERTS}.3.down_proj.weight", -math.inf, calibrated, "an infinite weight"),
            ("model.layers.0.self_attn.o_proj.weight", math.nan, calibrated, "a NaN weight"),
        ):
            model = self.small()
            tensors = load(model)
            data = tensors[name].data
            tensors[name] = tensors[name]._replace(data=data[:280] + struct.pack("<f", value) + data[284:])
            self.assert_fails(self.attempt(save(model, tensors), *flags, "--overwrite"), name, words)
            self.assert_unfinished()

    def test_a_run_that_could_not_write_is_resumed(self):
        whole, report = contents(self.quantize(PLAIN, *CALIBRATED, out="whole")), self.result.stdout
        self.stop_at_layer_1(*CALIBRATED)
        self.assert_unfinished()
        self.assert_fails(self.attempt(PLAIN), "unfinished run", "--overwrite")
        self.assertTrue(contents(self.quantize(PLAIN, *CALIBRATED)) == whole)
        self.assertIn("resuming: 2 of 4", self.result.stderr)
        self.assertEqual(self.result.stdout, report)

    def test_a_killed_run_is_resumed(self):
        whole, out = contents(self.quantize(PLAIN, *CALIBRATED, out="whole")), self.folder / "out"
        flags = ["--model", CHECKPOINTS / PLAIN, "--out", out, "--experts", "mxfp4", "--device", "host", *CALIBRATED]
        with subprocess.Popen(
            [BIN / "ferry-quantize", *flags], stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT
        ) as process:
            while (
                process.poll() is None
                and not (out / ".ferry-unfinished/files/model-00002-of-00004.safetensors").exists()
            ):
                pass
            process.kill()
        if not (out / "config.json").exists():
            self.quantize(PLAIN, *CALIBRATED)
        self.assertTrue(whole.items() <= contents(out).items())

    def test_an_earlier_checkpoint_goes_only_when_asked_and_replaced(self):
        whole, out = contents(self.quantize(PLAIN, out="whole")), self.quantize(self.small())
        mine = dict.fromkeys(("tokenizer_notes.txt", "model-best-run.safetensors", "mine.safetensors"), b"mine")
        for name in mine:
            (out / name).write_bytes(b"mine")
        (out / "config.json").chmod(0o600)
        earlier = contents(out)
        self.assert_fails(self.attempt(PLAIN), "not empty", "--overwrite")
        self.assertEqual(contents(out), earlier)
        self.stop_at_layer_1("--overwrite")
        self.assertTrue(earlier.items() <= contents(out).items())
        self.assertTrue(contents(self.quantize(PLAIN, "--overwrite")) == whole | mine)
        self.assertEqual((out / "config.json").stat().st_mode & 0o777, 0o600)

    def test_a_checkpoint_of_the_first_release_is_replaced_too(self):
        out = self.copy(FORMAT_1).rename(self.folder / "out")
        for name in ("tokens.txt", "greedy.txt", "logits.npy"):
            (out / name).unlink()
        self.assertTrue(contents(self.quantize(PLAIN, "--overwrite")) == contents(self.quantize(PLAIN, out="whole")))

    def test_what_ferry_did_not_write_is_never_replaced(self):
        trained, notes = self.copy("odd-deepseek-v2"), self.folder / "notes"
        notes.mkdir()
        (notes / "tokens.txt").write_text("mine")
        for out in (trained, notes):
            before = contents(out)
            self.assert_fails(self.attempt(PLAIN, "--overwrite", out=out), "Ferry did not write it")
            self.assertEqual(contents(out), before)

    def test_the_source_is_never_the_output(self):
        source, links = self.small(), self.folder / "links"
        (self.folder / "alias").symlink_to(source)
        untouched = contents(source)
        for out in (source, f"{source}/", source / "new/deeper", source / "x/..", "alias", self.folder):
            self.assert_fails(self.attempt(source, "--overwrite", out=out), "must be separate")
        links.mkdir()
        for path in source.iterdir():
            (links / path.name).symlink_to(path)
        self.assert_fails(self.attempt(links, "--overwrite", out=source), "is a link into this folder")
        self.assert_fails(self.attempt(source, "--overwrite", out=links), "Ferry did not write it")
        self.assertEqual(contents(source), untouched)

    def test_two_runs_do_not_share_a_folder(self):
        (self.folder / "out/.ferry-unfinished").mkdir(parents=True)
        with (self.folder / "out/.ferry-unfinished/lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.assert_fails(self.attempt(PLAIN, "--overwrite"), "another ferry-quantize")

    def test_misuse(self):
        for flags in (["--method", "weighted"], ["--method", "even", *CALIBRATED], ["--rest", "int8"]):
            self.assert_fails(self.attempt(PLAIN, *flags), flags[0], status=2)
        ids = self.folder / "ids.txt"
        for text, words in (("1,256", "outside the vocabulary"), ("Once upon", "not a token id"), ("", "no token ids")):
            ids.write_text(text)
            self.assert_fails(self.attempt(PLAIN, "--calibration", ids), "ids.txt", words)
        self.assert_fails(self.attempt(PLAIN, out=ids), "not a folder")
        self.assert_fails(self.attempt(PLAIN, out=ids / "x"), "ids.txt")
        self.assertFalse((self.folder / "out").exists())


if __name__ == "__main__":
    unittest.main()

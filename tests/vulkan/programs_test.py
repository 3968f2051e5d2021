"""The programs on Vulkan: on the software driver as it is, and behind fake_loader.cpp, which shows other devices."""

import json
import os
import re
import unittest

from devices_test import holdings
from programs import CHECKPOINTS, ProgramTest, read_safetensors, run, write_safetensors

import ferry

LLAMA, GPT_OSS = CHECKPOINTS / "odd-llama", CHECKPOINTS / "gpt-oss"
TIMEOUT, OUT_OF_MEMORY, DEVICE_LOST = 2, -2, -4


def fake(devices, **settings):
    path = f"{os.environ['FERRY_FAKE_VULKAN']}:{os.environ['LD_LIBRARY_PATH']}"
    settings = {f"FAKE_VULKAN_{name.upper()}": str(value) for name, value in settings.items()}
    return {"LD_LIBRARY_PATH": path, "FAKE_VULKAN_DEVICES": devices, **settings}


def generate(model, device, *more, env=None, dtype="f32", new=16):
    prompt = ["--tokens-file", model / "tokens.txt", "--max-new", new, "--ignore-eos", "--latent-norm-eps", "1e-6"]
    return run(
        "ferry-run", "--model", model, *prompt, "--dtype", dtype, "--device", device, *more, env=env, timeout=300
    )


class VulkanTest(ProgramTest):
    def assert_ids(self, result, model):
        self.assertEqual(result.stdout.strip(), (model / "greedy.txt").read_text().strip(), result.stderr)


class Choice(VulkanTest):
    def test_auto_never_takes_software_and_says_why(self):
        result = generate(LLAMA, "auto")
        self.assertRegex(result.stderr, r"device: host .* vulkan:0 \(llvmpipe.* runs in software")
        self.assertIn("vulkan-software", generate(LLAMA, "vulkan", new=1).stderr)

    def test_auto_takes_the_best_usable_gpu(self):
        for devices, best in (("sid", 2), ("soi", 2), ("os", None)):
            result = generate(LLAMA, "auto", env=fake(devices), new=1)
            self.assertIn("device: host" if best is None else f"device: vulkan:{best} ", result.stderr)
        self.assertIn("lacks Vulkan 1.3", result.stderr)

    def test_a_device_that_cannot_serve_is_an_error_that_says_why(self):
        self.assert_fails(generate(LLAMA, "vulkan:0", env=fake("o")), "vulkan:0 is not available", "lacks Vulkan 1.3")
        self.assert_fails(generate(LLAMA, "vulkan:1"), "shows 1 device")
        self.assert_fails(generate(LLAMA, "vulkan", env={"VK_DRIVER_FILES": "none"}), "no driver", "VK_DRIVER_FILES")


class Decoding(VulkanTest):
    def submissions(self):
        """The dispatches and barriers of each submission that has any."""
        lines = [tuple(map(int, line.split())) for line in (self.folder / "log").read_text().splitlines()]
        return [line for line in lines if line[0] > 0]

    def test_a_step_is_one_command_buffer_with_fewer_barriers_than_dispatches(self):
        result = generate(LLAMA, "vulkan:0", env=fake("s", log=self.folder / "log"))
        self.assert_ids(result, LLAMA)
        self.assertIn("as a graph", result.stderr)
        *_, last = all_of_them = self.submissions()
        self.assertEqual(all_of_them.count(last), 15)
        self.assertGreater(last[0], 3 * 7)  # all three layers
        self.assertLess(last[1], last[0])

    def test_python_feeds_forks_and_steps(self):
        *prompt, last = map(int, (LLAMA / "tokens.txt").read_text().split(","))
        with ferry.Decoder(LLAMA, "vulkan:0", dtype="f32", sequences=2) as decoder:
            decoder.forward({0: prompt})
            decoder.fork(0, 1)
            (output,) = decoder.step([ferry.StepInput(1, last)], likeliest=2)
        self.assertEqual(output.ids, [int((LLAMA / "greedy.txt").read_text().split(",")[0])])
        self.assertEqual([likeliest[0][0] for likeliest in output.likeliest], output.ids)

    def test_a_large_product_is_submitted_in_parts(self):
        # The node check verifies every element.
        env = fake("s", units=1, log=self.folder / "log")
        result = run("ferry-bench", "--node", "--device", "vulkan:0", "--benchmark_filter=matvec", env=env)
        self.assertEqual(result.returncode, 0, result.stdout)
        self.assertGreater(len(self.submissions()), 20)

    def test_logits_repeat_bit_for_bit(self):
        files = [self.folder / name for name in ("first.npy", "second.npy")]
        for file in files:
            self.assertEqual(generate(LLAMA, "vulkan:0", "--logits", file, dtype="bf16", new=2).returncode, 0)
        self.assertEqual(*(file.read_bytes() for file in files))

    def test_a_device_without_matrices_takes_plain_shaders(self):
        plain = generate(LLAMA, "vulkan:0", "--kernels", "portable", dtype="bf16", new=4)
        without = generate(LLAMA, "vulkan:0", env=fake("p", wrong=1), dtype="bf16", new=4)
        self.assertEqual((without.returncode, without.stdout), (0, plain.stdout), without.stderr)

    def test_a_gpu_checks_its_matrices_on_first_use(self):
        model = ["--synthetic", self.copy("glm-dsa", index_head_dim=64, index_topk=4), "--layers", 1]
        result = run("ferry-run", *model, "--tokens", "1,2,3,4,5,6,7,8,9", "--max-new", 1, env=fake("d"))
        self.assertEqual(result.returncode, 0, result.stderr)
        result = generate(LLAMA, "vulkan:0", env=fake("d", wrong=1), dtype="bf16")
        self.assert_fails(result, "failed the check on its first use", "--kernels portable")

    def test_experts_that_pass_the_largest_allocation_come_in_several_stacks(self):
        # Zeros widen each expert to 9 MiB, so that three fit in an array. They change no result.
        inner = 73728
        model = self.copy("glm4-moe", moe_intermediate_size=inner, num_hidden_layers=2)
        header, data = read_safetensors(model / "model.safetensors")
        widened, parts = {}, []
        for name, tensor in header.items():
            if name == "__metadata__" or re.match(r"model.layers.[2-9]", name):
                continue
            own, shape = data[slice(*tensor["data_offsets"])], tensor["shape"]
            if "experts" in name:
                runs, shape = (shape[0], [shape[0], inner]) if "down" in name else (1, [inner, shape[1]])
                each = len(own) // runs
                own = b"".join(
                    own[i * each :][:each].ljust(2 * shape[0] * shape[1] // runs, b"\0") for i in range(runs)
                )
            start = sum(map(len, parts))
            widened[name] = {**tensor, "shape": shape, "data_offsets": [start, start + len(own)]}
            parts.append(own)
        write_safetensors(model / "model.safetensors", widened, b"".join(parts))

        def ids(device, env=None):
            arguments = ["--tokens", "5,3,8", "--max-new", 4, "--ignore-eos", "--dtype", "f32", "--device", device]
            result = run("ferry-run", "--model", model, *arguments, env=env)
            return self.assertEqual(result.returncode, 0, result.stderr) or result.stdout

        self.assertEqual(ids("vulkan:0", fake("s", largest=33 << 20)), ids("host"))

    def test_a_split_gives_one_devices_ids(self):
        for devices, env, by_experts in (("vulkan:0,vulkan:0", None, False), ("vulkan:0,vulkan:1", fake("di"), True)):
            whole = holdings(generate(GPT_OSS, "vulkan:0,host", new=1))[0]
            result = generate(GPT_OSS, devices, "--memory", whole[3] - whole[2] // 2, env=env)
            self.assert_ids(result, GPT_OSS)
            layers, experts, *_ = holdings(result)[1]
            self.assertEqual((layers == 0, experts > 0), (by_experts, True))


class Failures(VulkanTest):
    def test_a_lost_device_a_hang_and_exhausted_memory_are_errors(self):
        for failure, words in (
            (f"vkQueueSubmit 45 {DEVICE_LOST}", "was lost"),
            (f"vkWaitSemaphores 2 {DEVICE_LOST}", "was lost"),
            (f"vkWaitSemaphores 2 {TIMEOUT}", "hangs"),
            (f"vkQueueSubmit 45 {OUT_OF_MEMORY}", "ran out of memory"),
            (f"vkAllocateMemory 9 {OUT_OF_MEMORY}", "out of memory on the"),
        ):
            with self.subTest(failure):
                # The layers would see a device that goes on working.
                result = generate(LLAMA, "vulkan:0", env={**fake("s", fail=failure), "VK_INSTANCE_LAYERS": ""})
                self.assertEqual(result.returncode, 1, result.stderr)
                self.assertIn(words, result.stderr)

    def test_pipelines_are_kept_on_disk_and_a_damaged_file_is_replaced(self):
        env = {"XDG_CACHE_HOME": str(self.folder), "MESA_SHADER_CACHE_DIR": os.environ["XDG_CACHE_HOME"]}
        self.assert_ids(generate(LLAMA, "vulkan:0", env=env), LLAMA)
        (file,) = (self.folder / "ferry/pipelines").iterdir()
        whole = file.read_bytes()
        self.assertTrue(whole.startswith(b"ferry pipelines 1 "))
        file.write_bytes(whole[:-1] + b"?")
        self.assert_ids(generate(LLAMA, "vulkan:0", env=env), LLAMA)
        self.assertEqual(file.read_bytes(), whole)
        self.assert_ids(generate(LLAMA, "vulkan:0", env={**env, "XDG_CACHE_HOME": str(file)}), LLAMA)


class Tools(VulkanTest):
    def test_the_doctor_sees_what_the_library_does(self):
        result = run("ferry-doctor", "--vulkan", "--json")
        report = json.loads(result.stdout)
        self.assertEqual((result.returncode, [one["id"] for one in report["findings"]]), (2, ["vulkan-software"]))
        self.assertEqual([(one["kind"], one["matrices"]) for one in report["vulkan"]], [("software", "8x8x8")])
        result = run("ferry-doctor", "--vulkan", env=fake("do", largest=1 << 30))
        self.assertEqual(result.returncode, 1)
        self.assertRegex(result.stdout, r"(?s)discrete +yes +8x8x8 .* 1024 MiB.*vulkan:1 .* lacks Vulkan 1.3")

    def test_the_node_check_measures_and_verifies(self):
        command = ["ferry-bench", "--node", "--small", "--benchmark_format=json"]
        cases = json.loads(run(*command, env=fake("d")).stdout)["benchmarks"]
        self.assertEqual(
            [(one["device_id"], one["device_kind"], one["verified"]) for one in cases], [("vulkan:0", "gpu", 1)] * 5
        )
        result = run(*command, "--device", "vulkan:0", env=fake("s", wrong=1))
        self.assertEqual(result.returncode, 1)
        self.assertIn("runs in software", result.stderr)
        self.assertIn("elements are wrong", result.stdout)

    def test_the_benchmarks_verify_shaders_and_skip_the_rest(self):
        chosen = "--benchmark_filter=/(rms_norm|gemm)"
        result = run("ferry-bench", "--small", "--device", "vulkan:0", "--benchmark_format=json", chosen)
        cases = json.loads(result.stdout)["benchmarks"]
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertEqual({one.get("verified") or one["error_message"][:7] for one in cases}, {1, "skipped"})


if __name__ == "__main__":
    unittest.main()

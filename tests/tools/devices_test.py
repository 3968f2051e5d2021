"""ferry-run on several devices in one process."""

import re
import unittest

from programs import CHECKPOINTS, DEVICE, ProgramTest, run


def generate(model, devices, *more):
    prompt = [
        "--tokens-file",
        model / "tokens.txt",
        "--max-new",
        16,
        "--ignore-eos",
        "--dtype",
        "f32",
        "--latent-norm-eps",
        "1e-6",
    ]
    return run("ferry-run", "--model", model, *prompt, "--device", devices, *more)


def holdings(result):
    """Each device's layers, experts, bytes of experts and bytes."""
    pattern = r"holds (\d+) layers and (\d+) routed experts: (\d+) bytes.*, (\d+) bytes"
    return [tuple(map(int, found)) for found in re.findall(pattern, result.stderr)]


class Devices(ProgramTest):
    def test_what_outgrows_the_first_goes_to_the_host_and_changes_no_id(self):
        for model in sorted(config.parent for config in CHECKPOINTS.glob("*/config.json")):
            with self.subTest(model.name):
                (layers, _, experts, everything), rest = holdings(generate(model, f"{DEVICE},host"))
                self.assertEqual(rest, (0, 0, 0, 0))
                result = generate(model, f"{DEVICE},host", "--memory", everything - max(experts // 2, 1))
                self.assertEqual(result.stdout, (model / "greedy.txt").read_text(), result.stderr)
                first, host = holdings(result)
                self.assertEqual(first[0] + host[0], layers)
                self.assertGreater(host[0] + host[1], 0)

    def test_a_second_gpu_takes_whole_layers(self):
        model = CHECKPOINTS / "odd-glm-dsa"
        whole = generate(model, "gpu:0,gpu:1")
        if DEVICE == "host" or "GPU 1 is not available" in whole.stderr:
            self.skipTest("there is no second GPU")
        result = generate(model, "gpu:0,gpu:1", "--memory", f"{holdings(whole)[0][3] - 1},1MiB")
        self.assertEqual(result.stdout, (model / "greedy.txt").read_text(), result.stderr)
        self.assertEqual([held[:2] for held in holdings(result)], [(3, 14), (1, 7)])

    def test_misuse(self):
        model = CHECKPOINTS / "odd-llama"
        self.assert_fails(generate(model, f"{DEVICE},"), 'the device ""')
        self.assert_fails(generate(model, f"{DEVICE},host", "--memory", "1KB,1KB"), "does not fit on these devices")
        self.assert_fails(generate(model, DEVICE, "--memory", "1GB,1GB"), "at most one entry for each")
        self.assert_fails(generate(model, DEVICE, "--memory", "much"), "--memory", status=2)
        self.assert_fails(generate(model, "host,host", "--mpi"), "each rank takes one device", status=2)
        self.assert_fails(generate(model, DEVICE, "--cache", "fp8"), "a llama model has no FP8 cache")


if __name__ == "__main__":
    unittest.main()

"""ferry-run --mpi, and the MPI example, under mpirun. Ranks talk through shared memory alone."""

import os
import re
import subprocess
import unittest
from pathlib import Path

from programs import BIN, CHECKPOINTS, DEVICE, ProgramTest, run
from tensors import load, save

HOST = DEVICE == "host"
TEAMS = os.environ.get("FERRY_MPI_EXAMPLE", Path(__file__).with_name("mpi-teams"))
SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "OMP_NUM_THREADS": "1",
    "ASAN_OPTIONS": "detect_leaks=0",  # Open MPI's own
}


def mpirun(*programs, **options):
    """Each program is its number of ranks and then its command."""
    command = ["mpirun", "--oversubscribe"]
    for program in programs:
        command += ["-n", *map(str, program), ":"]
    options.setdefault("input", "")
    return subprocess.run(
        command[:-1], capture_output=True, text=True, env=os.environ | SETTINGS, timeout=200, **options
    )


def ferry_run(name, *more, device=DEVICE, tokens=None):
    model = CHECKPOINTS / name
    prompt = ["--tokens-file", tokens or model / "tokens.txt", "--max-new", 16, "--ignore-eos"]
    flags = ["--dtype", "f32", "--latent-norm-eps", "1e-6", "--device", device]  # the epsilon is transformers'
    return [BIN / "ferry-run", "--mpi", "--model", model, *prompt, *flags, *more]


def numbers(pattern, text):
    return [int(number) for _, number in sorted(re.findall(r"rank (\d+): " + pattern, text))]


class Ranks(ProgramTest):
    def assert_gives_the_ids(self, result, name):
        self.assertEqual(
            (result.returncode, result.stdout), (0, (CHECKPOINTS / name / "greedy.txt").read_text()), result.stderr
        )

    def test_any_number_of_ranks_gives_the_ids_and_logits_of_one(self):
        for model in sorted(config.parent for config in CHECKPOINTS.glob("*/config.json")):
            if "FERRY_FAKE_NCCL" in os.environ and not model.name.endswith(("odd-deepseek-v3-fp8", "format-1")):
                continue  # the sanitizers are slow; these two cut blocks of scales
            for ranks in (1, 2, 3, 4) if HOST else (2,):
                with self.subTest(model=model.name, ranks=ranks):
                    result = mpirun([ranks, *ferry_run(model.name, "--compare-logits", model / "logits.npy")])
                    self.assert_gives_the_ids(result, model.name)
                    self.assertLess(float(re.search(r"logit error: (\S+)", result.stderr)[1]), 1e-4)

    @unittest.skipUnless(HOST, "once is enough")
    def test_a_ranks_memory_for_experts_falls_in_proportion(self):
        def held(ranks):
            report = mpirun([ranks, *ferry_run("glm-dsa")]).stderr
            return numbers(r".* experts: (\d+) bytes", report), numbers(r".*, (\d+) bytes.* in all", report)

        (experts,), (everything,) = held(1)
        for ranks in (2, 4):
            shares, totals = held(ranks)
            self.assertEqual(shares, [experts // ranks] * ranks)
            self.assertLess(max(totals), everything - experts + experts // ranks)

    def test_eight_ranks_take_the_gpus_in_turn_and_the_first_reads_the_prompt(self):
        prompt = (CHECKPOINTS / "odd-llama/tokens.txt").read_text()
        result = mpirun(
            [8, *ferry_run("odd-llama", device="host" if HOST else "gpu", tokens="/dev/stdin")], input=prompt
        )
        self.assert_gives_the_ids(result, "odd-llama")
        if not HOST:
            gpus = numbers(r"device: gpu:(\d+)", result.stderr)
            self.assertEqual(gpus, [rank % (max(gpus) + 1) for rank in range(8)])
            self.assertTrue(max(gpus) > 0 or "stand-in" not in result.stderr)

    def test_an_error_on_one_rank_ends_all_with_its_message(self):
        damaged = self.copy("odd-glm-dsa")
        (damaged / "model-00002-of-00003.safetensors").write_text("short")
        good = ferry_run("odd-glm-dsa")
        for odd, words in (
            (ferry_run("odd-glm-dsa", device="gpu:63"), "rank 1: GPU 63 is not available"),
            (ferry_run(damaged), f"rank 1: {damaged}/model-00002-of-00003.safetensors"),
            (ferry_run("odd-glm-dsa", "--memory", "1KB"), "does not fit"),
            (ferry_run("odd-deepseek-v3-fp8"), "different"),
        ):
            with self.subTest(words):
                result = mpirun([1, *good], [1, *odd], [1, *good])
                self.assert_fails(result, words)
                self.assertEqual(result.stderr.count("ferry-run: "), 1, result.stderr)
        self.assert_fails(mpirun([2, *good, "--logits", self.folder / "no/out.npy"]), "rank 0: ", "no/out.npy")

    def test_ranks_with_other_weights_or_settings_of_the_same_shapes_are_refused(self):
        name, retrained = "odd-llama", self.copy("odd-llama")
        tensors = load(retrained)
        changed = tensors[key := "model.layers.1.mlp.down_proj.weight"]
        save(retrained, {**tensors, key: changed._replace(data=changed.data[4:] + changed.data[:4])})
        for other in (retrained, self.copy(name, rms_norm_eps=0.01)):
            self.assert_fails(mpirun([1, *ferry_run(name)], [1, *ferry_run(other)]), "different")
        self.assert_gives_the_ids(mpirun([1, *ferry_run(name)], [1, *ferry_run(self.copy(name))]), name)

    def test_transports(self):
        name = "odd-deepseek-v2"
        result = mpirun([1, *ferry_run(name, "--transport", "staged")], [1, *ferry_run(name, device="host")])
        self.assert_gives_the_ids(result, name)
        self.assertIn("transport: staged", result.stderr)
        self.assert_fails(mpirun([2, *ferry_run(name, "--transport", "nccl")]), "NCCL or RCCL cannot carry the sums")

    @unittest.skipUnless("FERRY_FAKE_NCCL" in os.environ, "the fake needs the stand-in device")
    def test_nccl_carries_the_sums_only_if_every_rank_has_it(self):
        name, loaded = "odd-deepseek-v2", ["env", "LD_PRELOAD=" + os.environ["FERRY_FAKE_NCCL"]]
        result = mpirun([2, *loaded, *ferry_run(name)])
        self.assert_gives_the_ids(result, name)
        self.assertIn("transport: nccl", result.stderr)
        self.assertEqual(result.stderr.count("fake NCCL: destroyed"), 2)
        result = mpirun([1, *loaded, *ferry_run(name)], [1, *ferry_run(name)])
        self.assert_gives_the_ids(result, name)
        self.assertNotIn("transport: nccl", result.stderr)

    def test_the_example_passes_communicators_of_its_own(self):
        model = CHECKPOINTS / "odd-glm-dsa"
        flags = ["--model", model, "--max-new", 8, "--ignore-eos", "--device", "host"]
        alone = run("ferry-run", *flags, "--tokens", "1,5,7", "--tokens", "2,5,7").stdout.split()
        result = mpirun([3, TEAMS, model, DEVICE])
        self.assertEqual(sorted(result.stdout.splitlines()), [f"team {t}: {alone[t]}" for t in (0, 1)], result.stderr)
        self.assert_fails(
            mpirun([2, TEAMS, model, "host"], [2, TEAMS, model, "tpu"]), 'team 0: rank 1: the device "tpu"'
        )


if __name__ == "__main__":
    unittest.main()

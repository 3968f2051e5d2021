"""What a build for GPUs says where it cannot use one. FERRY_FAKE_CUDA is the folder of a fake driver."""

import os
import re
import subprocess
import unittest
from pathlib import Path

from programs import BIN, CHECKPOINTS, ProgramTest, run

ROOT = Path(__file__).resolve().parents[2]
MODEL = CHECKPOINTS / "glm-dsa"
FIRST = os.environ["FERRY_FIRST_ARCH"]  # of those built


def generate(device, **environment):
    hidden = {"CUDA_VISIBLE_DEVICES": "", "ROCR_VISIBLE_DEVICES": "-1"}
    arguments = ["--tokens-file", MODEL / "tokens.txt", "--max-new", 16, "--ignore-eos", "--device", device]
    return run("ferry-run", "--model", MODEL, *arguments, env={**hidden, **environment})


def with_fake_gpu(capability):
    return generate("gpu:0", LD_LIBRARY_PATH=os.environ["FERRY_FAKE_CUDA"], FAKE_CAPABILITY=str(capability))


class AbsentGpu(ProgramTest):
    def test_hidden_or_disabled(self):
        self.assert_fails(generate("gpu:0"), "GPU 0 is not available", 'CUDA_VISIBLE_DEVICES is ""')
        self.assert_fails(generate("gpu:0", OMP_TARGET_OFFLOAD="DISABLED"), "GPU 0", "OMP_TARGET_OFFLOAD")

    def test_another_architecture(self):
        self.assert_fails(with_fake_gpu(75), "GPU 0", f"the Fake GPU is sm_75, but this library was built for {FIRST},")

    def test_a_gpu_that_the_code_fits_but_openmp_does_not_show(self):
        fitting = with_fake_gpu({"sm_80": 86, "sm_90": 90}[FIRST])
        self.assert_fails(fitting, "the driver shows the Fake GPU, but the OpenMP offload runtime does not")

    def test_auto_runs_on_the_host_and_says_why_even_if_offload_is_mandatory(self):
        for policy in ("default", "mandatory"):
            result = generate("auto", OMP_TARGET_OFFLOAD=policy)
            self.assertEqual(result.stdout, (MODEL / "greedy.txt").read_text(), result.stderr)
            self.assertRegex(result.stderr, "device: host .*chosen by auto since GPU 0 is not available")


class Seam(unittest.TestCase):
    def test_both_libraries_export_the_same_names_and_only_ferrys(self):
        def exported(flavour):
            command = ["nm", "--dynamic", "--defined-only", "--demangle", BIN.parent / "lib" / f"libferry_{flavour}.so"]
            return {line.split(maxsplit=2)[2] for line in subprocess.check_output(command, text=True).splitlines()}

        self.assertEqual(exported("omp"), exported("hip"))
        self.assertGreater(len(exported("omp")), 50)
        in_c = set(re.findall(r"\b(ferry_\w+)\(", (ROOT / "lib/include/ferry/ferry.h").read_text()))
        self.assertEqual({name for name in exported("omp") if "ferry::" not in name or "tuned::" in name}, in_c)

    def test_the_doctor_finds_the_code_of_every_architecture(self):
        for flavour in ("omp", "hip"):
            report = run("ferry-doctor", "--json", BIN.parent / "lib" / f"libferry_{flavour}.so").stdout
            for architecture in ("sm_90", "gfx942", "gfx1151"):
                self.assertIn(f'"{architecture}"', report)


if __name__ == "__main__":
    unittest.main()

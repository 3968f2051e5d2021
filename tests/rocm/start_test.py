"""How programs start on a fake MI300A, under the real libomptarget. FERRY_FAKE_HSA is the fake's folder.

FERRY_RUNTIME, if set, is a prefix that scripts/build_llvm.sh filled."""

import os
import subprocess
import tempfile
import unittest

from programs import BIN, CHECKPOINTS, ProgramTest, run

FAKE = os.environ["FERRY_FAKE_HSA"]


def devices(program, path=FAKE, **environment):
    environment = {**os.environ, "LD_LIBRARY_PATH": path, "CUDA_VISIBLE_DEVICES": "", **environment}
    result = subprocess.run([f"{FAKE}/{program}"], env=environment, capture_output=True, text=True, check=False)
    return result.stdout + result.stderr


class Start(ProgramTest):
    def test_a_program_that_requires_unified_memory_starts(self):
        self.assertEqual(devices("count-devices-unified"), "1\n")

    def test_a_program_with_no_target_region_sees_the_devices_that_ferry_has_code_for(self):
        self.assertEqual(devices("count-devices"), "1\n")

    def test_a_gpu_that_a_generic_isa_hides_is_explained(self):
        if devices("count-devices", FAKE_GENERIC_ISA="1") == "1\n":
            self.skipTest("this libomptarget reads both ISAs")
        model = CHECKPOINTS / "glm-dsa"
        arguments = ["--model", model, "--tokens-file", model / "tokens.txt", "--device", "gpu:0"]
        with tempfile.TemporaryDirectory() as folder:  # HIP would bring its own HSA runtime, so do without it
            os.symlink(BIN.parent / "lib/libferry_omp.so", f"{folder}/libferry_hip.so.1")
            result = run("ferry-run", *arguments, env={"LD_LIBRARY_PATH": f"{FAKE}:{folder}", "FAKE_GENERIC_ISA": "1"})
        self.assert_fails(result, "the driver shows the Fake MI300A", "generic ISA", "build_llvm.sh")

    @unittest.skipUnless(os.environ.get("FERRY_RUNTIME"), "FERRY_RUNTIME is not set")
    def test_the_runtime_that_ferry_builds_finds_it(self):
        path = f"{FAKE}:{os.environ['FERRY_RUNTIME']}/lib"
        self.assertEqual(devices("count-devices", path, FAKE_GENERIC_ISA="1"), "1\n")


if __name__ == "__main__":
    unittest.main()

"""No program's output replaces an input or a file of another kind, and each appears whole or not at all."""

import json
import os
import shutil
import signal
import subprocess
import unittest
from pathlib import Path

from ferry_quantize_test import contents
from programs import BIN, CHECKPOINTS, ProgramTest, run

ROOT = Path(__file__).resolve().parents[2]
FAKE = {"LD_PRELOAD": os.environ["FERRY_FAKE_FILE_SYSTEM"]}
FILE_SYSTEMS = ({}, FAKE | {"FAKE_NO_UNNAMED_FILES": "1"})
MODEL = CHECKPOINTS / "glm-dsa"
RUN = ["ferry-run", "--device", "host", "--tokens", "1,2,3", "--max-new", "2"]
BENCH = ["ferry-bench", "--small", "--device=host"]
WRITERS = {
    "logits": lambda path: [*RUN, "--model", MODEL, "--logits", path],
    "routing": lambda path: [*RUN, "--model", MODEL, "--save-routing", path],
    "snapshot": lambda path: ["ferry-doctor", "--snapshot", path],
    "results": lambda path: [*BENCH, "--benchmark_filter=/embed/", f"--benchmark_out={path}"],
}


class Outputs(ProgramTest):
    def test_an_output_replaces_only_its_own_kind_and_keeps_the_mode(self):
        for kind, command in WRITERS.items():
            run(*command(self.folder / kind))
            (self.folder / kind).chmod(0o600)
        shutil.copy(BIN / "ferry-doctor", self.folder / "solver")
        shutil.copy(MODEL / "config.json", self.folder)
        before = contents(self.folder)
        for kind, command in WRITERS.items():
            for other in before.keys() - {kind}:
                with self.subTest(kind=kind, other=other):
                    result = run(*command(self.folder / other))
                    self.assertNotEqual(result.returncode, 0)
                    self.assertIn("so it is not replaced", result.stderr)
        self.assertTrue(contents(self.folder) == before)
        for env in FILE_SYSTEMS:
            for kind, command in WRITERS.items():
                earlier = (self.folder / kind).stat()
                run(*command(self.folder / kind), env=env)
                now = (self.folder / kind).stat()
                self.assertEqual((now.st_ino != earlier.st_ino, now.st_mode & 0o777), (True, 0o600), kind)
        self.assertEqual(contents(self.folder).keys(), before.keys())

    def test_results_in_each_format_replace_one_another(self):
        for flags in (["--node", "--benchmark_filter=launch"], ["--benchmark_filter=/embed/"]):
            for form in ("console", "csv", "json"):
                out = [f"--benchmark_out={self.folder}/results", f"--benchmark_out_format={form}"]
                result = run(*BENCH, *flags, *out)
                self.assertEqual(result.returncode, 0, result.stderr)
        run(*BENCH, "--benchmark_filter=no such case", *out)
        self.assertTrue(json.loads((self.folder / "results").read_text())["benchmarks"])

    def test_an_output_is_never_an_input_by_any_name(self):
        model = self.copy("glm-dsa")
        (self.folder / "link").symlink_to(model / "logits.npy")
        (self.folder / "twin").hardlink_to(model / "logits.npy")
        before, (weights, *_) = contents(self.folder), model.glob("*.safetensors")
        compared = ["--compare-logits", model / "logits.npy", "--logits"]
        for flags in (
            ["--logits", weights],
            ["--save-routing", model / "config.json"],
            ["--trace", model / "config.json"],
            *([*compared, name] for name in (model / "logits.npy", self.folder / "link", self.folder / "twin")),
            ["--logits", self.folder / "new", "--save-routing", self.folder / "new"],
        ):
            with self.subTest(flags):
                self.assert_fails(run(*RUN, "--model", model, *flags), str(flags[-1]))
        self.assertTrue(contents(self.folder) == before)

    def test_an_interrupted_run_leaves_nothing(self):
        long = ["--tokens", "1", "--max-new", "100000", "--ignore-eos", "--save-routing", self.folder / "routing.json"]
        for env in FILE_SYSTEMS:
            for number in (signal.SIGINT, signal.SIGTERM):
                command = [BIN / "ferry-run", "--model", MODEL, *long, "--logits", self.folder / "logits.npy"]
                with subprocess.Popen(
                    command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=os.environ | env
                ) as p:
                    self.assertTrue(p.stdout.read(1))
                    p.send_signal(number)
                    self.assertEqual(p.wait(), -number)
                self.assertEqual(list(self.folder.iterdir()), [])

    def test_no_file_takes_the_place_of_a_closed_stream(self):
        run(*WRITERS["logits"](self.folder / "whole.npy"))
        for stream in (1, 2):
            out = self.folder / f"{stream}.npy"
            result = run(*WRITERS["logits"](out), preexec_fn=lambda stream=stream: os.close(stream))
            self.assertEqual(result.returncode, 1 if stream == 1 else 0)
            self.assertTrue(not out.exists() or out.read_bytes() == (self.folder / "whole.npy").read_bytes())

    def test_a_snapshot_of_format_1_replays(self):
        report = json.loads(run("ferry-doctor", "--json", "--replay", ROOT / "tests/released/snapshot-1.json").stdout)
        self.assertIn("/0000:10:00.0 has no driver", report["findings"][0]["cause"])
        self.assertLessEqual({"driver-missing", "slow-variable"}, {finding["id"] for finding in report["findings"]})


class Quantizing(ProgramTest):
    def quantize(self, model, out, **env):
        flags = ["--experts", "mxfp4", "--device", "host"]
        return run("ferry-quantize", "--model", model, "--out", self.folder / out, *flags, env=FAKE | env)

    def test_a_run_that_stopped_while_moving_its_files_is_resumed(self):
        self.quantize(MODEL, "whole")
        self.assert_fails(self.quantize(MODEL, "out", FAKE_NO_RENAME="out/tokens.txt"), "tokens.txt")
        self.assertFalse((self.folder / "out/config.json").exists())
        self.assertEqual(self.quantize(MODEL, "out").returncode, 0)
        self.assertTrue(contents(self.folder / "out") == contents(self.folder / "whole"))

    def test_a_source_that_changes_meanwhile_is_an_error(self):
        model = self.copy("glm-dsa")
        weights = max(model.glob("*.safetensors"))
        (self.folder / "newer").write_bytes(weights.read_bytes()[:-64] + bytes(64))
        result = self.quantize(model, "out", FAKE_REPLACED=str(weights), FAKE_REPLACEMENT=f"{self.folder}/newer")
        self.assert_fails(result, weights.name, "changed")
        self.assertFalse((self.folder / "out/config.json").exists())


if __name__ == "__main__":
    unittest.main()

"""From ferry-run's counts to ferry-bench and the script that plots them."""

import json
import subprocess
import sys
import unittest
from pathlib import Path

from programs import CHECKPOINTS, DEVICE, ProgramTest, run

ROOT = Path(__file__).resolve().parents[2]
PLOTTER = ROOT / ".deps/python/bin/python"
# Every token takes expert 0, and one of experts 1 and 2.
SKEWED = {
    "ferry_routing": 1,
    "experts": 6,
    "experts_per_token": 2,
    "tokens": 10,
    "layers": [{"layer": 1, "counts": [10, 5, 5, 0, 0, 0]}],
}
DAMAGED = (
    ({"ferry_routing": 2}, "ferry_routing"),
    ({"layers": []}, "routing.json"),
    ({"layers": [3]}, "routing.json"),
    ({"tokens": 11}, "counts"),
    ({"experts": 5}, "counts"),
    ({"layers": [{"layer": 1, "counts": [11, 9, 0, 0, 0, 0]}]}, "counts"),
)


class RoutingTest(ProgramTest):
    def write(self, encoding="utf-8", **changes):
        path = self.folder / "routing.json"
        path.write_text(json.dumps({**SKEWED, **changes}), encoding)
        return path


class Saving(RoutingTest):
    def save(self, model, *arguments, path=None):
        path = path or self.folder / "saved.json"
        return run("ferry-run", "--model", model, "--device", DEVICE, "--save-routing", path, *arguments), path

    def counts(self, *arguments):
        result, path = self.save(CHECKPOINTS / "glm-dsa", "--dtype", "f32", "--ignore-eos", *arguments)
        self.assertEqual(result.returncode, 0, result.stderr)
        return json.loads(path.read_text()), result.stdout.strip()

    def test_each_token_is_counted_once_in_each_layer_with_experts(self):
        saved, ids = self.counts("--tokens", "1,2,3", "--max-new", 3)
        self.assertEqual([saved[key] for key in ("ferry_routing", "experts", "experts_per_token")], [1, 16, 4])
        self.assertEqual([(row["layer"], sum(row["counts"])) for row in saved["layers"]], [(1, 20), (2, 20)])
        self.assertEqual(saved["tokens"], 5)
        self.assertNotEqual(saved["layers"][0]["counts"], saved["layers"][1]["counts"])
        as_prompt, _ = self.counts("--tokens", "1,2,3," + ids.rsplit(",", 1)[0], "--max-new", 0)
        self.assertEqual(as_prompt, saved)

    def test_what_cannot_be_saved(self):
        dense = self.copy("odd-deepseek-v2", first_k_dense_replace=9, mlp_layer_types=None)
        result, path = self.save(dense, "--tokens", 1)
        self.assert_fails(result, "has no experts")
        self.assertEqual(list(self.folder.glob("saved*")), [])
        self.assert_fails(self.save(CHECKPOINTS / "glm-dsa", "--tokens", 1, path=path / "x")[0], "cannot write")


class Replay(RoutingTest):
    def bench(self, routing):
        flags = ["--benchmark_format=json", "--benchmark_filter=bf16/replay/tokens4096"]
        return run("ferry-bench", "--small", "--device", DEVICE, "--routing", routing, *flags)

    def touched(self, routing):
        result = self.bench(routing)
        self.assertEqual(result.returncode, 0, result.stderr)
        (case,) = json.loads(result.stdout)["benchmarks"]
        self.assertEqual(case["verified"], 1)
        expert_bytes, token_bytes = 3 * 128 * 64 * 2, 32 * 128 * 4
        return round((case["GB/s"] * case["real_time"] * 1e3 - token_bytes) / expert_bytes, 3)

    def test_only_touched_experts_count_as_bytes(self):
        self.assertEqual(self.touched(self.write("utf-8-sig")), 3)
        self.assert_fails(self.bench(self.write("utf-16")), "routing.json", "UTF-8")
        self.assertEqual((self.touched("zipf:0"), self.touched("zipf:16")), (8, 2))

    def test_bad_routings(self):
        for changes, words in DAMAGED:
            self.assert_fails(self.bench(self.write(**changes)), words)
        for law in ("zipf:", "zipf:-1", "zipf:1x", "zipf:nan"):
            self.assert_fails(self.bench(law), "expected an exponent")


class Released(RoutingTest):
    def test_a_file_of_format_1_opens(self):
        path = ROOT / "tests/released/routing-1.json"
        flags = ["--small", "--device", DEVICE, "--benchmark_filter=bf16/replay/tokens4096"]
        self.assertEqual(run("ferry-bench", *flags, "--routing", path).returncode, 0)
        table = subprocess.check_output([sys.executable, ROOT / "scripts/plot_routing.py", path], text=True)
        self.assertEqual(table.splitlines()[2].split()[:2], ["1", "4.0"])


class Script(RoutingTest):
    def script(self, *arguments, python=sys.executable):
        return subprocess.run([python, ROOT / "scripts/plot_routing.py", *arguments], capture_output=True, text=True)

    def test_the_table_is_the_expected_waste(self):
        rows = [line.split() for line in self.script(self.write("utf-8-sig")).stdout.splitlines()]
        self.assertEqual(rows[2], ["1", "2.0", "87.5%", "93.8%", "96.9%", "98.4%"])
        self.assertEqual(rows[3][:3], ["4", "2.9", f"{1 - 8 / (8 * (1 + 2 * 15 / 16)):.1%}"])

    def test_bad_files(self):
        for changes, words in DAMAGED:
            result = self.script(self.write(**changes))
            self.assert_fails(result, words)
            self.assertNotIn("Traceback", result.stderr)

    @unittest.skipUnless(PLOTTER.exists(), "scripts/setup.sh test installs matplotlib")
    def test_the_plot(self):
        result = self.script(self.write(), "--plot", self.folder / "plot.svg", python=PLOTTER)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn("Routing of 10 tokens", (self.folder / "plot.svg").read_text())
        for name in ("plot.svg", "plot.pdf", "plot.pdf", "plot.png", "plot.png"):
            self.assertEqual(self.script(self.write(), "--plot", self.folder / name, python=PLOTTER).returncode, 0)
        (self.folder / "paper.pdf").write_text("%PDF-1.5 a paper")
        self.assertIn(
            "not a plot", self.script(self.write(), "--plot", self.folder / "paper.pdf", python=PLOTTER).stderr
        )
        self.assertEqual((self.folder / "paper.pdf").read_text(), "%PDF-1.5 a paper")


if __name__ == "__main__":
    unittest.main()

"""node_report.py and the Slurm example. A fleet's files are a real run's, with figures and names put in."""

import copy
import json
import os
import random
import subprocess
import sys
import unittest
import xml.etree.ElementTree as ET
from pathlib import Path

from programs import BIN, ProgramTest, run

ROOT = Path(__file__).resolve().parents[2]
REPORT = ROOT / "benchmarks/node_report.py"
SVG = "{http://www.w3.org/2000/svg}"


def bench(*arguments):
    return json.loads(run("ferry-bench", "--small", "--device=host", "--benchmark_format=json", *arguments).stdout)


class Report(ProgramTest):
    @classmethod
    def setUpClass(cls):
        cls.node = bench("--node")
        cls.operators = bench("--benchmark_filter=/(linear|embed)/")

    def save(self, host, gpus=2, change=lambda record: None, model="Model A"):
        report = {"context": self.node["context"], "benchmarks": []}
        for gpu in range(gpus) or [None]:
            for record in copy.deepcopy(self.node["benchmarks"]):
                record |= {"host": host, "GB/s": 1000.0, "TFLOP/s": 100.0, "real_time": 10.0, "spread": 0.01}
                if gpus:
                    record |= {"device": model, "device_kind": "gpu", "device_id": f"gpu:{gpu}"}
                    record |= {"pci_address": f"0000:0{gpu}:00.0"}
                change(record)
                report["benchmarks"].append(record)
        return self.write(f"{host}.json", report)

    def write(self, name, report):
        (self.folder / name).write_text(json.dumps(report))
        return self.folder / name

    def report(self, *arguments):
        return subprocess.run([sys.executable, REPORT, self.folder, *arguments], capture_output=True, text=True)

    def section(self, title, *arguments, status=1):
        result = self.report(*arguments)
        self.assertEqual((result.returncode, result.stderr), (status, ""), result.stdout)
        return [line.strip() for line in result.stdout.partition(f"{title}:\n")[2].split("\n\n")[0].splitlines()]

    def test_the_slow_gpu_is_found_among_noisy_ones(self):
        noise = random.Random(1)

        def jitter(record):
            record["GB/s"] *= noise.gauss(1, 0.01)
            record["real_time"] *= noise.uniform(0.85, 1.15)

        def slow(record):
            if (record["device_id"], record["side"]) == ("gpu:1", "openmp"):
                record |= {"triad": {"GB/s": 800}, "launch": {"real_time": 40}}.get(record["case"], {})

        for index in range(40):
            self.save(f"n{index}", change=jitter)
        self.assertEqual(self.section("Outliers", status=0), [])
        self.save("n17", change=slow)
        launch, triad = self.section("Outliers")
        self.assertIn("n17 gpu:1 (0000:01:00.0): small/launch/openmp is 40 us", launch)
        self.assertIn("n17 gpu:1 (0000:01:00.0): small/triad/openmp is 800 GB/s", triad)
        self.assertEqual(self.section("Outliers", "--tolerance", "25%"), [launch])

    def test_the_slower_of_two_is_the_outlier_unless_it_is_another_model(self):
        self.save("a", 1)
        self.save("b", 1, lambda record: record.update({"TFLOP/s": 50}))
        self.assertEqual({line.split()[0] for line in self.section("Outliers")}, {"b"})
        self.save("b", 1, lambda record: record.update({"TFLOP/s": 50}), model="Model B")
        self.assertEqual(self.section("Outliers", status=0), [])

    def test_a_slow_node_does_not_hide_in_the_spread_of_three(self):
        for host, speed in (("a", 1000), ("b", 900), ("c", 550)):
            self.save(host, 1, lambda record, speed=speed: record.update({"GB/s": speed}))
        self.assertEqual({line.split()[0] for line in self.section("Outliers")}, {"c"})

    def baseline(self, *arguments, **options):
        (self.folder / "kept").mkdir(exist_ok=True)
        return "--baseline", self.save("good", *arguments, **options).replace(self.folder / "kept/good.json")

    def test_a_baseline_finds_what_a_fleet_has_in_common(self):
        baseline = self.baseline(2)
        self.save("a", 2)
        self.assertIn("Verdict: pass", self.report(*baseline).stdout)
        for host in ("a", "b"):
            self.save(host, 1, lambda record: record.update({"TFLOP/s": 80, "driver": "newer"}))
        self.assertEqual(self.section("Outliers", status=0), [])
        self.assertEqual({line.split()[0] for line in self.section("Outliers", *baseline)}, {"a", "b"})
        self.assertEqual(self.section("Missing GPUs", *baseline)[0], "a: 1 of the usual 2 Model A")
        self.assertIn("a: driver is 'newer'", self.section("Settings that differ", *baseline)[0])

    def test_a_baseline_that_does_not_fit_gives_no_pass(self):
        self.save("a", 1)
        baseline = self.baseline(1, model="Model B")
        self.assertRegex(self.section("Not in the baseline", *baseline, status=3)[0], "^Model A")
        self.save("a", 0)
        self.assertEqual(self.section("Missing GPUs", *baseline), ["a: no GPU was measured"])
        baseline[1].write_text("")
        self.assert_fails(self.report(*baseline), "baseline", "it is empty", status=2)

    def test_noise_gives_no_verdict_unless_the_fault_is_larger(self):
        def triad(rate, spread):
            return lambda record: record["case"] == "triad" and record.update({"GB/s": rate, "spread": spread})

        baseline = self.baseline(1)
        for rate, spread, status in ((800, 0.3, 3), (800, 0.05, 1), (400, 0.9, 1), (990, 0.3, 0)):
            self.save("a", 1, triad(rate, spread))
            self.assertEqual(bool(self.section("Too noisy to judge", *baseline, status=status)), status == 3)
        self.assertIn("set the standard", self.section("judge", *self.baseline(1, triad(1000, 0.4)), status=3)[0])

    def test_a_roofline_replaces_only_a_roofline(self):
        self.save("a", 1)
        drawing = self.folder / "drawing.svg"
        self.assertEqual([self.report("--roofline", drawing).returncode for _ in range(2)], [0, 0])
        drawing.write_text("<svg >mine</svg>")
        self.assertIn("not replaced", self.report("--roofline", drawing).stderr)
        self.assertEqual(drawing.read_text(), "<svg >mine</svg>")

    def test_a_link_is_compared_with_the_same_link_of_other_nodes(self):
        def links(*rates):
            def change(record):
                if (record["case"], record["side"]) == ("copy", "native"):
                    rate = rates[int(record["device_id"][4:])]
                    record |= {"case": "peer_copy", "peer": {"device_id": "gpu:9"}, "GB/s": rate}

            return change

        self.save("a", 2, links(200, 50))
        self.save("b", 2, links(200, 50))
        self.save("c", 2, links(50, 50))
        [line] = self.section("Outliers")
        self.assertRegex(line, "^c .*gpu:0-gpu:9/peer_copy")

    def test_failures_missing_gpus_and_odd_settings(self):
        def fail(record):
            if (record["case"], record["side"], record["device_id"]) == ("dot", "native", "gpu:0"):
                record |= {"verified": None, "problem": "wrong output"}

        self.save("a", change=lambda record: record["environment"].update(SLURM_PROCID="7"))
        self.save("b", change=fail)
        self.save("c", change=lambda record: record["environment"].update(HSA_DISABLE_CACHE="1\x1b"))
        self.save("d", 1)
        self.save("e", 0)
        operators = copy.deepcopy(self.operators)
        operators["benchmarks"][0] |= {"verified": None, "error_message": "wrong output"}
        self.write("operators.json", operators)
        node, operator = self.section("Failed")
        self.assertEqual(node, "b gpu:0 (0000:00:00.0): small/dot/native: wrong output")
        self.assertRegex(operator, "small/embed/.*: wrong output")
        self.assertEqual(self.section("Missing GPUs"), ["e: no GPU was measured", "d: 1 of the usual 2 Model A"])
        self.assertEqual(self.section("Settings that differ"), [r"c: HSA_DISABLE_CACHE is '1\x1b', elsewhere unset"])

    def test_bad_files_are_named_and_the_rest_is_read(self):
        good = self.save("a").read_text()
        bad = {"cut": good[:999], "empty": "", "list": "[1]", "other": '{"benchmarks": [1], "context": {}}'}
        bad |= {"nan": good.replace("1000.0", "NaN"), "newer": good.replace('format": "1"', 'format": "2"')}
        for name, text in bad.items():
            (self.folder / f"{name}.json").write_text(text)
        for encoding in ("utf-8-sig", "utf-16"):
            (self.folder / f"{encoding}.json").write_text(good.replace('"a"', f'"{encoding}"'), encoding)
        self.assertEqual([Path(line.split(":")[0]).stem for line in self.section("Unreadable")], sorted(bad))
        self.assertIn("nodes: 3", self.report().stdout)

    def test_an_operator_at_the_roofs_is_drawn_at_the_ridge(self):
        self.save("a", 1, model="<A & B>")
        operators = copy.deepcopy(self.operators)
        operators["context"]["device"] = "<A & B>"
        for record in operators["benchmarks"]:
            record |= {"GB/s": 1000, "TFLOP/s": 100 if "linear" in record["name"] else 0}
        self.write("operators.json", operators)
        self.section("", "--roofline", self.folder / "roofline.svg", status=0)
        svg = ET.parse(self.folder / "roofline.svg").getroot()
        text = " ".join(svg.itertext())
        for words in ("<A & B>, at toy sizes", *(r["name"].split("/iter")[0] for r in operators["benchmarks"])):
            self.assertIn(words, text)
        paths = list(svg.iter(f"{SVG}path"))
        [ridge] = {path.get("d").split("L")[1].split("H")[0] for path in paths if "L" in path.get("d")}
        self.assertEqual({path.get("transform") for path in paths if len(path)}, {f"translate({ridge})"})

    def test_the_memory_roof_is_no_lower_than_the_ceiling_that_the_operators_had(self):
        self.save("a", 0)
        self.write("operators.json", self.operators | {"context": self.operators["context"] | {"ceiling_GB/s": "1234"}})
        self.section("", "--roofline", self.folder / "roofline.svg", status=0)
        self.assertIn("1,234 GB/s", (self.folder / "roofline.svg").read_text())

    def test_operators_of_the_host_are_not_drawn_under_a_gpus_roofs(self):
        self.save("a")
        self.write("operators.json", self.operators)
        picture = self.folder / "roofline.svg"
        self.assertIn("no run with --node on the operators' device, host", self.report("--roofline", picture).stderr)
        self.assertFalse(picture.exists())
        self.write("a.json", self.node)
        self.section("", "--roofline", picture, status=0)
        self.assertIn("host, no GPU", picture.read_text())

    def test_misuse(self):
        self.assert_fails(self.report(), "holds no .json file", status=2)
        self.write("operators.json", self.operators)
        self.assert_fails(self.report(), "--node", status=2)
        self.assert_fails(self.report("absent.json"), "absent.json does not exist", status=2)
        self.assert_fails(self.report("--tolerance", "nan"), "no percentage", status=2)
        self.assert_fails(self.report("--roofline", self.folder / "operators.json"), ".svg", status=2)

    def test_the_slurm_example(self):
        srun = self.folder / "srun"
        srun.write_text(
            "#!/bin/bash\nwhile [[ $1 == --* ]]; do [[ $1 != --output=* ]] || out=${1#*=}; shift; done\n"
            'exec "$@" >"${out/\\%N/n1}"\n'
        )
        srun.chmod(0o755)
        env = {**os.environ, "PATH": f"{self.folder}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
        job = [ROOT / "examples/node_check/slurm.sh", BIN / "ferry-bench", REPORT]
        options = {"cwd": self.folder, "env": env, "capture_output": True, "text": True}
        self.assertEqual(subprocess.run([*job, "--device=host", "--small"], **options).returncode, 0)
        self.assertTrue((self.folder / "node-check-7/roofline.svg").exists())
        without_gpus = subprocess.run(job, **options)
        self.assertEqual(without_gpus.returncode, 1)
        self.assertIn("n1.json: it is empty", without_gpus.stdout)


if __name__ == "__main__":
    unittest.main()

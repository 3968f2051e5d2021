import csv
import itertools
import json
import socket
import unittest
from pathlib import Path

from programs import DEVICE, ProgramTest, run

FACTS = """host cpu linux device device_id device_kind pci_address architecture compute_units partition_mode compiler
    openmp_runtime native_runtime driver environment case side kernel shape type fits_in_cache warm_ups samples min_us
    real_time spread verified"""
EVERYWHERE = "copy triad dot first_call launch gemm/f64 gemm/f32 gemm/f16 gemm/bf16"


def node(*arguments, device=DEVICE, **options):
    return run("ferry-bench", "--node", "--small", "--device", device, *arguments, **options)


class Node(ProgramTest):
    def records(self, *arguments, **options):
        result = node("--benchmark_format=json", *arguments, **options)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        report = json.loads(result.stdout)
        self.assertEqual(report["context"]["ferry_node_format"], "1")
        return report["benchmarks"]

    def test_every_case_verifies_on_each_side_and_carries_the_facts(self):
        records = self.records()
        for record in records:
            self.assertEqual(set(FACTS.split()) - record.keys(), set())
            self.assertEqual((record["verified"], record["host"]), (1, socket.gethostname()))
            self.assertIn(f"/{record['case']}/{record['side']}/", record["name"])
        kind, cases, sides = records[0]["device_kind"], EVERYWHERE.split(), ["openmp"]
        if kind == "host" or records[0]["native_runtime"]:
            sides.append("native")
        if kind != "host":
            ways = itertools.product(("to_device", "to_host"), ("pinned", "pageable"))
            cases += [f"host_transfer/{way}/{memory}" for way, memory in ways]
        expected = set(itertools.product(cases, sides)) | {(case, "ferry") for case in cases if "gemm" in case}
        if kind != "host":
            expected.add(("peer_copy", "openmp"))
        if records[0]["native_runtime"]:
            links = ("peer_copy/access_off", "peer_copy/access_on", "ping_pong/events", "ping_pong/flags")
            expected |= {(link, "native") for link in links}
        self.assertEqual({(r["case"], r["side"]) for r in records if r["side"] != "blas"}, expected)

    def test_bytes_are_those_read_and_written(self):
        for record in self.records("--benchmark_filter=/(copy|triad|dot)/"):
            arrays = 3 if record["case"] == "triad" else 2
            self.assertAlmostEqual(record["GB/s"] * record["real_time"] * 1e3 / record["shape"][0], 8 * arrays, 3)

    def test_only_a_gpu_is_called_one(self):
        for record in self.records("--benchmark_filter=launch"):
            is_gpu = record["architecture"].startswith(("sm_", "gfx"))
            self.assertEqual(record["device_kind"] == "gpu", is_gpu)
            self.assertEqual("gpu" in record["name"], is_gpu)
        self.assertEqual("no GPU" in node("--benchmark_filter=launch").stdout, not is_gpu)

    def test_without_a_gpu_auto_says_so_and_gpus_fails(self):
        env = {"OMP_TARGET_OFFLOAD": "disabled"}
        result = node("--benchmark_list_tests", device="auto", env=env)
        self.assertIn("host, chosen by auto since GPU 0 is not available", result.stderr)
        self.assertEqual({name.split("/")[1] for name in result.stdout.split()}, {"host"})
        self.assert_fails(node(device="gpus", env=env), "GPU 0 is not available")

    def test_the_environment_is_recorded_as_text(self):
        odd = 'a"b\\\n\x01, "label": "facts"'
        env = {"HSA_DISABLE_CACHE": "0", "SLURM_PROCID": odd, "PMI_RANK": "\udcff", "MY_TOKEN": "secret"}
        for record in self.records("--benchmark_filter=launch", env=env):
            variables = record["environment"]
            self.assertEqual((variables["HSA_DISABLE_CACHE"], variables["SLURM_PROCID"]), ("0", odd))
            self.assertIn("HSA_XNACK", variables)
            self.assertNotIn("MY_TOKEN", variables)

    def test_any_number_of_threads(self):
        for env in ({"OMP_NUM_THREADS": "1"}, {"OMP_THREAD_LIMIT": "1"}, {"OMP_PROC_BIND": "true"}):
            self.assertTrue(self.records("--benchmark_filter=triad|dot|launch|f64", env=env))

    @unittest.skipIf(DEVICE == "host", "needs devices")
    def test_each_pair_has_its_copy(self):
        ids = [record["device_id"] for record in self.records("--benchmark_filter=launch/openmp", device="gpus")]
        records = self.records("--benchmark_filter=peer_copy/openmp", device="gpus")
        pairs = [(record["device_id"], record["peer"]["device_id"]) for record in records if record["verified"]]
        self.assertEqual(pairs, list(itertools.permutations(ids, 2)) or [(ids[0], ids[0])])
        self.assertIn("measures no link", node("--benchmark_filter=peer_copy", device=f"{DEVICE},{DEVICE}").stdout)

    def test_google_benchmarks_flags(self):
        out = self.folder / "out.json"
        table = node("--benchmark_filter=/copy", "--benchmark_repetitions=2", f"--benchmark_out={out}").stdout
        self.assertRegex(table, r"copy, GB/s +[0-9.]+")
        records = json.loads(out.read_text())["benchmarks"]
        self.assertEqual({record["case"] for record in records}, {"copy"})
        self.assertIn("median", {record.get("aggregate_name") for record in records})
        rows = list(csv.DictReader(node("--benchmark_filter=dot", "--benchmark_format=csv").stdout.splitlines()))
        self.assertEqual({json.loads(row["label"])["case"] for row in rows}, {"dot"})

    def test_a_step_that_takes_too_long_ends_the_run(self):
        result = run("ferry-bench", "--node", "--device", DEVICE, "--timeout", "0.02", "--benchmark_filter=launch")
        self.assert_fails(result, "did not finish within 0.02 s")

    def test_results_that_cannot_be_written(self):
        for form in ("console", "json", "csv"):
            with Path("/dev/full").open("w") as full:
                result = node("--benchmark_filter=launch", f"--benchmark_format={form}", stdout=full)
            self.assert_fails(result, "cannot write")
        self.assertIn("cannot write", node("--benchmark_filter=launch", "--benchmark_out=/dev/full").stderr)

    def test_misuse(self):
        self.assert_fails(node(device="gpu:63"), "GPU 63 is not available")
        self.assert_fails(node(device="host,auto"), '"auto"', "stand alone")
        self.assert_fails(node("--benchmark_filter=nothing"), "nothing")
        self.assert_fails(node("--benchmark_format=xml"), '"xml"', status=2)
        self.assert_fails(node("--kernels", "tuned"), "--kernels", status=2)
        self.assert_fails(node("--timeout", "0"), "--timeout", status=2)


if __name__ == "__main__":
    unittest.main()

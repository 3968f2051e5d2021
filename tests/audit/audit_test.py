"""The audit, on small kernels compiled here. FERRY_AUDIT_COMPILER and FERRY_OPENMP_COMPILER name two Clangs."""

import dataclasses
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
SCRIPTS = HERE.parents[1] / "scripts"
sys.path.insert(0, str(SCRIPTS))

from audit import report  # noqa: E402
from audit.code_objects import read_kernels  # noqa: E402
from audit.estimate import Work, estimate, one_trip, trip_cycles  # noqa: E402
from audit.flow import main_loop  # noqa: E402
from audit.instructions import Instruction, Unit, with_far_targets  # noqa: E402
from audit.rules import Entry, Needs, faults  # noqa: E402

TARGETS = ("gfx90a", "gfx942", "gfx950")
RADEONS = ("gfx1030", "gfx1151", "gfx1201")
TABLE = (
    Entry("product.*", Needs.MATRIX | Needs.WIDE_LOADS),
    Entry("plain.*"),
    Entry("flag.*", Needs.FLAGS),
    Entry("ranks.*", Needs.RANKS),
)
KERNELS = {}


def compile_hip(target):
    output = FOLDER / target
    flags = ["-x", "hip", "-std=c++20", "-O3", "-nogpuinc", "-nogpulib", "--offload-device-only"]
    flags += ["--no-gpu-bundle-output", f"--offload-arch={target}", "-c", HERE / "kernels.hip", "-o", output]
    subprocess.run([os.environ["FERRY_AUDIT_COMPILER"], *flags], check=True)
    return output


def setUpModule():
    global FOLDER
    FOLDER = Path(unittest.enterModuleContext(tempfile.TemporaryDirectory()))
    for target in TARGETS + RADEONS:
        KERNELS.update({(kernel.name, target): kernel for kernel in read_kernels(compile_hip(target))})


class Rules(unittest.TestCase):
    def expect(self, name, *beginnings, targets=TARGETS):
        for target in targets:
            with self.subTest(name=name, target=target):
                found = list(faults(KERNELS[name, target], TABLE))
                self.assertEqual(len(found), len(beginnings), found)
                for fault, beginning in zip(found, beginnings, strict=True):
                    self.assertRegex(fault, "^" + beginning)

    def test_sound_kernels_pass(self):
        for name in ("product", "product_alone_on_its_unit", "flag_join", "flag_signal", "flag_poll"):
            self.expect(name)

    def test_radeons_have_waits_invalidations_and_products_of_their_own(self):
        for name in ("product", "flag_signal", "flag_poll"):
            self.expect(name, targets=RADEONS)
        self.expect("flag_signal_without_release", "dropped release", targets=RADEONS)
        self.expect("flag_poll_without_acquire", *["dropped acquire"] * 2, targets=RADEONS)  # a trip is peeled
        self.expect("product_without_matrix", "has no matrix instruction", targets=RADEONS[1:])

    def test_values_for_other_gpus_have_the_scope_of_the_system(self):
        self.expect("ranks", targets=TARGETS + RADEONS)
        self.expect("ranks_load_from_cache", "narrow scope: no load", targets=TARGETS + RADEONS)
        telling = ("gfx942", "gfx950", "gfx1201")
        self.expect("ranks_load_from_device", "narrow scope: the global_load", targets=telling)
        stored = ("narrow scope: no store", "narrow scope: the global_store", "has an atomic or an access")
        self.expect("ranks_store_to_device", *stored, targets=telling)

    def test_a_forced_spill(self):
        self.expect("product_spilling", r"spills [1-9]\d* vector", r"uses [1-9]\d* bytes of scratch")

    def test_scratch_without_a_spill(self):
        self.expect("plain_with_scratch", r"uses 10\d\d bytes of scratch")

    def test_a_call(self):
        self.expect("plain_with_call", "calls a function")

    def test_a_long_branch_is_followed_unless_it_leaves_the_kernel(self):
        for offset, wanted in ("0xfffffffc", 0), ("0x1000", 1):
            lines = [
                (64, "s_getpc_b64", "s[0:1]"),
                (68, "s_add_u32", f"s0, s0, {offset}"),
                (84, "s_setpc_b64", "s[0:1]"),
            ]
            code = with_far_targets([Instruction(*line) for line in lines])
            kernel = dataclasses.replace(KERNELS["plain_with_call", "gfx1151"], code=code)
            self.assertEqual(sum("calls a function" in fault for fault in faults(kernel, TABLE)), wanted)

    def test_a_matrix_instruction_only_outside_the_loop(self):
        self.expect("product_without_matrix", "has no matrix instruction")

    def test_narrow_loads(self):
        self.expect("product_narrow", "narrow weight loads")

    def test_a_dropped_release(self):
        self.expect("flag_signal_without_release", "dropped release")
        self.expect("flag_signal_to_workgroup", "dropped release")
        self.expect("flag_join_of_one_wave", "dropped release: a barrier")

    def test_a_wait_is_no_release_where_l2_is_private(self):
        for target in ("gfx942", "gfx950"):
            kernel = KERNELS["flag_join", target]
            code = [Instruction(i.address, "s_nop", "0") if i.name == "buffer_wbl2" else i for i in kernel.code]
            (fault,) = faults(dataclasses.replace(kernel, code=code), TABLE)
            self.assertIn("no buffer_wbl2", fault)

    def test_a_write_back_must_be_waited_for(self):
        kernel = KERNELS["flag_join", "gfx942"]
        start = next(i.address for i in kernel.code if i.name == "buffer_wbl2")
        wait = next(i for i in kernel.code if i.address > start and i.vmcnt == 0)
        (fault,) = faults(dataclasses.replace(kernel, code=[i for i in kernel.code if i is not wait]), TABLE)
        self.assertIn("no s_waitcnt vmcnt(0)", fault)

    def test_a_dropped_acquire(self):
        self.expect("flag_join_without_acquire", "dropped acquire")
        self.expect("flag_poll_without_acquire", "dropped acquire", "dropped acquire")  # the first look is peeled

    def test_the_table_must_be_true(self):
        self.expect("unlisted", "is missing from the table")
        self.expect("plain_with_flag", "has an atomic")
        self.expect("flag_absent", "has no atomic")

    def test_code_for_one_xnack_setting(self):
        (kernel,) = (k for k in read_kernels(compile_hip("gfx90a:xnack-")) if k.name == "product")
        self.assertEqual(list(faults(kernel, TABLE)), ['built for one XNACK setting, not for "any"'])


class Counts(unittest.TestCase):
    def test_the_main_loop_is_that_of_the_source(self):
        for target in TARGETS:
            loop = main_loop(KERNELS["product", target].code)
            self.assertEqual([(i.lane_bytes, i.non_temporal) for i in loop if i.loads], [(16, True)] * 8)
            self.assertEqual([i.flops for i in loop if i.unit is Unit.MATRIX], [2 * 16**3] * 16)

    def test_lds_limits_occupancy(self):
        self.assertEqual([KERNELS["product_alone_on_its_unit", t].waves_a_unit for t in TARGETS], [4, 4, 8])
        self.assertEqual(
            [kernel.name for kernel in KERNELS.values() if kernel.dynamic_lds],
            ["plain_with_dynamic_lds"] * len(TARGETS + RADEONS),
        )

    def test_a_trip_repeats_the_copy_loop_and_passes_over_rare_code_only_if_told_to(self):
        lines = [
            ("global_load_dwordx4", "nt"),
            ("s_cbranch_scc1", "1"),
            ("v_rare", ""),
            ("global_load_lds_dword", ""),
            ("s_cbranch_scc1", "65534"),
            ("s_cbranch_execz", "1"),
            ("v_of_some_lanes", ""),
            ("v_mfma_f32_16x16x16_bf16", ""),
            ("s_cbranch_scc1", "65527"),
            ("s_endpgm", ""),
        ]
        code = [Instruction(4 * i, *line) for i, line in enumerate(lines)]
        for rare, places in ((True, [0, 1, 3, 4, 3, 4, 5, 6, 7, 8]), (False, [0, 1, 2, 3, 4, 3, 4, 5, 6, 7, 8])):
            trip = one_trip(code, Work(1, 1, 1, copied=0.5, rare_branches=rare))
            self.assertEqual([i.address // 4 for i in trip], places)

    def test_a_stage_ahead_halves_the_wait(self):
        load = Instruction(0, "global_load_dwordx4", "")
        for pending, cycles in ((0, 1000), (1, 500)):
            loop = [load, Instruction(0, "s_waitcnt", f"vmcnt({pending})")]
            self.assertEqual(trip_cycles(loop, busy=0, latency=1000), cycles)

    def test_the_estimate_agrees_with_arithmetic(self):
        def shares(name):
            kernel = KERNELS[name, "gfx942"]
            return estimate(kernel, Work(useful_flops=1, tile_flops=16, groups=8))

        a_microsecond = 5.3e6 / 304  # bytes for one compute unit
        self.assertAlmostEqual(shares("product_alone_on_its_unit").in_flight, 4 * 1024 / a_microsecond)
        self.assertLess(shares("product_alone_on_its_unit").together, 4 * 1024 / a_microsecond)
        self.assertAlmostEqual(shares("product").in_flight, 32 * 1024 / a_microsecond)
        self.assertAlmostEqual(shares("product").issue, 64 * 2100 / a_microsecond)  # L1 binds
        self.assertEqual(shares("product").together, 1)

    def test_a_region_in_generic_mode_is_reported(self):
        flags = ["-O2", "-fopenmp", "--offload-arch=gfx942", "-foffload-lto", "-fPIC", "-shared"]
        flags += [
            "--rocm-device-lib-path=" + os.environ["FERRY_ROCM_DEVICE_LIBS"],
            "-L",
            os.environ["FERRY_RUNTIME_DIR"],
        ]
        library = FOLDER / "regions.so"
        subprocess.run([os.environ["FERRY_OPENMP_COMPILER"], *flags, HERE / "regions.cpp", "-o", library], check=True)
        kernels = read_kernels(library)
        self.assertEqual({k.name: k.generic_mode for k in kernels}, {"flat": False, "with_serial_part": True})
        self.assertIn("1 are in generic mode", report.portable(kernels))


class Command(unittest.TestCase):
    def test_it_fails_on_faults_and_on_absent_kernels_even_if_they_are_not_shown(self):
        command = [sys.executable, "-m", "audit", "--show=^nothing", FOLDER / "gfx942"]
        result = subprocess.run(command, cwd=SCRIPTS, capture_output=True, text=True)
        self.assertEqual(result.returncode, 1, result.stderr)
        self.assertIn("FAILED product_spilling on gfx942: spills", result.stderr)
        self.assertIn("FAILED gfx942: no kernel matches", result.stderr)


if __name__ == "__main__":
    unittest.main()

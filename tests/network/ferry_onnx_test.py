"""ferry-onnx on files as users save them, and on bad ones."""

import os
import shutil
import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper, parser
from runner import Refused, ferry_onnx, run

NETWORKS = Path(os.environ["FERRY_CHECKPOINTS"]) / "networks"


def model(text, opset=20):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "mine" : 1]> g {text}')


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(prefix="ferry-test-"))
        self.addCleanup(shutil.rmtree, self.folder)

    def save(self, content, name="model.onnx"):
        (path := self.folder / name).parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
        return path

    def assert_refused(self, arguments, *words):
        with self.assertRaises(Refused) as caught:
            ferry_onnx(*arguments)
        for word in words:
            self.assertIn(word, str(caught.exception))


class Program(Case):
    def test_with_no_inputs_it_describes_the_model(self):
        lines = ferry_onnx(NETWORKS / "graph/dynamo.onnx").splitlines()
        self.assertEqual(lines[:2], ["input  x: f32 [*, 5]", "input  edges: i64 [2, *]"])
        self.assertEqual(lines[-1], "Ferry can run it.")

    def test_it_takes_arrays_of_any_real_type_and_order(self):
        x = np.arange(-3, 3).reshape(2, 3)
        negate = model("(float[n, 3] x) => (float[n, 3] y) { y = Neg(x) }")
        for kind in ("<f8", ">f4", "f2", "i1", ">i2", "i4", "i8", "u1", ">u8"):
            for array in (x, np.asfortranarray(x), x[:0]):
                given = (np.abs(array) if "u" in kind else array).astype(kind)
                np.testing.assert_array_equal(run(negate, {"x": given})[0], -given.astype("f4"), strict=True)
        for array, words in ((x + 1j, "expected real numbers"), (x > 0, "is boolean"), (x.T + 0.5, r"shape \[3, 2\]")):
            with self.assertRaisesRegex(Refused, words):
                run(negate, {"x": array})
        with self.assertRaisesRegex(Refused, "is i64; expected i32"):
            run(model("(int32[1] x) => (int32[1] y) { y = Neg(x) }"), {"x": np.array([2**31])})

    def test_names_stay_in_the_folder_and_replace_no_other_file(self):
        odd = model("(float[1] x) => (float[1] y) { y = Neg(x) }")
        odd.graph.input[0].name = odd.graph.node[0].input[0] = "a=b"
        odd.graph.output[0].name = odd.graph.node[0].output[0] = "../up"
        np.save(x := self.folder / "x.npy", np.ones(1, "f"))
        arguments = [self.save(odd), "--input", f"a=b={x}", "--out", self.folder / "out"]
        ferry_onnx(*arguments), ferry_onnx(*arguments)
        self.assertEqual(np.load(result := self.folder / "out/.._up.npy"), [-1])
        self.assert_refused([*arguments[:2], f"a=b={result}", *arguments[3:]], str(result))
        self.assert_refused([*arguments[:2], f"c={x}", *arguments[3:]], "the model's inputs are: a=b")
        result.write_text("notes")
        self.assert_refused(arguments, "a .npy file")
        self.assertEqual(result.read_text(), "notes")

    def test_pytorchs_pooling_does_not_count_what_a_window_overhangs(self):
        pool = model("""(float[1, 1, 3] x) => (float[1, 1, 2] y) {
            y = AveragePool<kernel_shape=[2], strides=[2], ceil_mode=1, count_include_pad=1>(x) }""")
        pool.producer_name = "pytorch"
        self.assertEqual(run(pool, {"x": np.array([[[1, 3, 8]]], "f")})[0].tolist(), [[[2, 8]]])

    def test_a_scale_of_a_third_takes_every_third_entry(self):
        shrink = model("""(float[9] x) => (float[3] y) <float[1] s = {0.33333334}>
                          { y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , s) }""")
        self.assertEqual(run(shrink, {"x": np.arange(9.0)})[0].tolist(), [0, 3, 6])

    def test_a_sequence_that_has_ended_keeps_its_state(self):
        sums = model("""(float[3, 2, 1] x, int32[2] n) => (float[3, 2, 2, 1] y, float[2, 2, 1] h)
            <float[2, 1, 1] w = {1, 1}>
            { y, h = RNN<hidden_size=1, direction="bidirectional", activations=["Relu", "Relu"]>(x, w, w, , n) }""")
        y, h = run(sums, {"x": np.ones((3, 2, 1)), "n": np.array([3, 2], "i4")})
        self.assertEqual(y[:, :, 1, 0].tolist(), [[1, 2], [2, 1], [0, 0]])
        self.assertEqual(h[..., 0].tolist(), [[3, 2], [3, 2]])


class BadModels(Case):
    def test_one_error_names_all_that_is_unsupported(self):
        bad = model(
            """(float[1, 1, 4] x, uint8[1] b, int64[n] s) => (float[] y) {
            a = Det(x)  c = mine.Flux(a)  d, i = MaxPool<kernel_shape=[2], novel=1>(c)
            e = Resize<antialias=1>(d, , , s)  y = Cast<to=8>(e) }""",
            opset=99,
        )
        self.assert_refused(
            [self.save(bad)],
            "Ferry cannot run",
            "operator Det",
            "mine.Flux",
            "MaxPool with 2 outputs",
            "attribute novel",
            "antialias=1",
            "type uint8",
            "type string",
            'values of "s"',
            "opset 99",
        )

    def test_other_files_are_named_for_what_they_are(self):
        sound = (NETWORKS / "mlp/script.onnx").read_bytes()
        for content, words in (
            (b"", "no graph"),
            (sound[: len(sound) // 2], "damaged"),
            (b"PK\3\4" + bytes(99), "zip archive"),
            (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
            (model("(float[1] x) => (float[1] y) { y = Neg(z)  z = Neg(y) }"), '"z" is used before'),
        ):
            self.assert_refused([self.save(content)], "model.onnx", words)

    def test_external_data_stays_in_the_models_folder(self):
        def with_data(location, **more):
            held = model("() => (float[2] y) <float[2] w = {0, 0}> { y = Neg(w) }")
            weights = held.graph.initializer[0]
            weights.ClearField("float_data")
            weights.data_location = TensorProto.EXTERNAL
            for key, value in {"location": location, **more}.items():
                weights.external_data.add(key=key, value=str(value))
            return self.save(held, "inner/model.onnx")

        data = np.array([1, 2, 3], "f").tobytes()
        outside = self.save(data, "inner-not/data")
        self.save(data, "inner/data")
        (self.folder / "inner/link").symlink_to(outside)
        (self.folder / "inner/up").symlink_to(self.folder)
        for location in (outside, "../inner-not/data", "link", "up/inner-not/data", "x/../../inner-not/data", "data\0"):
            self.assert_refused([with_data(location)], "outside the model's folder")
        for more, words in (({"offset": 8}, "truncated"), ({"offset": -4}, "offset"), ({"length": 12}, "12 bytes")):
            self.assert_refused([with_data("data", **more)], words)
        self.assert_refused([with_data("absent")], "absent", "No such file")
        self.assertEqual(run(with_data("./data", offset=4), {})[0].tolist(), [-2, -3])
        # A hub's cache links both files to others in one folder.
        (cache := self.folder / "cache").mkdir()
        (cache / "model.onnx").symlink_to(with_data("weights"))
        (cache / "weights").symlink_to(self.folder / "inner/data")
        self.assertEqual(run(cache / "model.onnx", {})[0].tolist(), [-1, -2])

    def test_sizes_and_nesting_past_the_limits_are_refused(self):
        huge = model("() => (float[] y) <float[1] w = {0}> { y = Neg(w) }")
        for extents, words in (
            ([2**30] * 2, "2^40"),
            ([2**39], "4 bytes"),
            ([-1], "negative"),
            ([1] * 9, "9 dimensions"),
        ):
            huge.graph.initializer[0].dims[:] = extents
            self.assert_refused([self.save(huge)], '"w"', words)
        graph = helper.make_graph([], "leaf", [], [])
        for _ in range(17):
            graph = helper.make_graph([helper.make_node("If", ["c"], ["y"], then_branch=graph)], "g", [], [])
        self.assert_refused([self.save(onnx.ModelProto(graph=graph))], "nested more than 16")
        self.assert_refused([self.save(b"\x3a\x82\x80\x80\x04" + b"\x0a\x00" * (2**22 + 1))], "more than 4194304 nodes")
        with (large := self.save(b"")).open("r+b") as file:
            file.truncate(2**31)
        self.assert_refused([large], "2 GiB")
        count = model("() => (int64[] y) { y = Range(a, b, c) }")
        count.graph.initializer.extend(
            numpy_helper.from_array(np.array(n), name) for name, n in zip("abc", (0, 2**39, 1), strict=True)
        )
        self.assert_refused([self.save(count), "--out", self.folder], "Range", "limit")

"""libomptarget's own trace shows that operators neither map, copy nor allocate."""

import unittest

from programs import CHECKPOINTS, DEVICE, run


class NoTransfer(unittest.TestCase):
    def test_a_decode_step_copies_only_its_description_counter_filters_and_id(self):
        def events(steps):
            arguments = [
                "--tokens",
                ",".join(["1"] * 20),
                "--max-new",
                steps,
                "--ignore-eos",
                "--top-k",
                9,
                "--top-p",
                0.9,
            ]
            model = ["--model", CHECKPOINTS / "glm-dsa", "--device", DEVICE, "--kernels", "portable"]
            trace = run("ferry-run", *model, *arguments, env={"LIBOMPTARGET_INFO": "56"}).stderr
            return [trace.count(words) for words in ("Launching kernel", "Copying data", "Creating new map entry")]

        launches, copies, maps = (more - fewer for more, fewer in zip(events(3), events(2), strict=True))
        self.assertGreater(launches, 60)
        self.assertEqual((copies, maps), (4, 0))


if __name__ == "__main__":
    unittest.main()

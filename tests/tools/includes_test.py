"""Includes point down: between the top folders, and between the folders of ops/."""

import re
import unittest
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[2]
LAYERS = ["offload", "ops", "lib"]


def includes(folder):
    """Pairs of a file under the folder and one of the project's that it includes, as tuples of their paths' parts."""
    for path in (ROOT / folder).rglob("*"):
        if path.suffix in (".cpp", ".hpp", ".hip", ".h"):
            for name in re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE):
                yield path.relative_to(ROOT).parts, Path(name).parts


class Includes(unittest.TestCase):
    def test_no_layer_includes_a_higher_one(self):
        for height, layer in enumerate(LAYERS):
            pairs = list(includes(layer))
            self.assertTrue(pairs)
            self.assertEqual([pair for pair in pairs if pair[1][0] not in LAYERS[: height + 1]], [])

    def test_the_folders_of_ops_have_no_cycle(self):
        needs = {}
        for source, header in includes("ops"):
            if header[0] == "ops" and header[1] != source[1]:
                needs.setdefault(source[1], set()).add(header[1])
        self.assertIn("common", needs["attention"])
        self.assertNotIn("common", needs)
        try:
            TopologicalSorter(needs).prepare()
        except CycleError as error:
            self.fail(" is included by ".join(error.args[1]))


if __name__ == "__main__":
    unittest.main()

"""Runs a file of tests. As with Catch2, each skip is shown, and the status is 4 if nothing else happened."""

import sys
import unittest
from pathlib import Path

path = Path(sys.argv[1])
sys.path[0] = str(path.parent)
result = unittest.main(path.stem, argv=sys.argv[1:], exit=False).result
for test, reason in result.skipped:
    print(f"{test.id()}: SKIPPED: {reason}")
sys.exit(1 if not result.wasSuccessful() else 4 if len(result.skipped) >= result.testsRun else 0)

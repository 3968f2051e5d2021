"""scripts/setup.sh, with a fake package manager."""

import os
import shutil
import subprocess
import unittest
from pathlib import Path

from programs import ProgramTest

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"


class Setup(ProgramTest):
    def test_without_root_it_lists_what_is_missing_and_installs_nothing(self):
        self.folder.chmod(0o755)
        shutil.copytree(SCRIPTS, self.folder / "scripts")
        for name, body in (
            ("dpkg-query", 'case "$4" in cmake|ccache) exit 1 ;; esac; echo installed'),
            ("apt-get", "exit 9"),
        ):
            (self.folder / name).write_text(f"#!/bin/sh\n{body}\n")
            (self.folder / name).chmod(0o755)
        for script, missing in (("demo.sh", "cmake"), ("chat.sh", "cmake"), ("test.sh", "cmake ccache")):
            result = subprocess.run(
                [self.folder / "scripts" / script],
                env={"PATH": f"{self.folder}:/usr/bin:/bin"},
                user=65534 if os.geteuid() == 0 else None,
                cwd=self.folder,
                capture_output=True,
                text=True,
            )
            self.assert_fails(result, "these packages are missing", f"install {missing}\n")
        self.assertFalse((self.folder / ".deps").exists())


if __name__ == "__main__":
    unittest.main()

"""Ferry built from a git URL: within a project, and as a wheel. Neither is optimised, to save time."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
import unittest
from pathlib import Path

from projects import CALLER, MODEL, ROOT, ProjectTest, expected_ids, must

BUILDING = {"CMAKE_BUILD_PARALLEL_LEVEL": "2"}


@unittest.skipUnless((ROOT / ".git").exists(), "this is no git checkout")
class FromSource(ProjectTest):
    @classmethod
    def setUpClass(cls):
        """A repository of the files as they are now, committed or not."""
        cls.repository = Path(tempfile.mkdtemp(prefix="ferry-test-"))
        cls.addClassCleanup(shutil.rmtree, cls.repository)
        git = ["git", "-C", cls.repository, "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        must(*git, "init", "--initial-branch=main")
        must(*git, f"--work-tree={ROOT}", "add", "--", ".", ":!tests/data")
        must(*git, "commit", "--no-gpg-sign", "--message=Test")

    def test_a_c_only_project_fetches_it_and_two_contexts_are_clean_under_thread_sanitizer(self):
        text = f"""include(FetchContent)
            FetchContent_Declare(ferry GIT_REPOSITORY "file://{self.repository}" GIT_TAG main)
            FetchContent_MakeAvailable(ferry)
            add_executable(caller "{CALLER}")
            target_link_libraries(caller PRIVATE ferry::omp)
            set_target_properties(caller PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
            install(TARGETS caller)"""
        options = ["-DCMAKE_UNITY_BUILD=ON", "-DCMAKE_UNITY_BUILD_BATCH_SIZE=32", "-DCMAKE_INSTALL_LIBDIR=lib"]
        for language, compiler in (("C", "clang-19"), ("CXX", "clang++-19")):
            options += [f"-DCMAKE_{language}_COMPILER={compiler}", f"-DCMAKE_{language}_FLAGS=-fsanitize=thread"]
        build = self.build_project("C", text, *options)
        self.assertNotIn("-fopenmp", must("ninja", "-C", build, "-t", "commands", "-s", "caller"))
        must("cmake", "--install", build, "--prefix", self.folder / "first")
        shutil.rmtree(build)
        caller = (self.folder / "first").rename(self.folder / "moved") / "bin/caller"
        # The OpenMP runtime is not instrumented, and tells the sanitizer of its barriers through its tool, Archer.
        settings = {
            "OMP_TOOL_LIBRARIES": must("clang-19", "-print-file-name=libarcher.so").strip(),
            "TSAN_OPTIONS": "halt_on_error=1 ignore_noninstrumented_modules=1",
        }
        self.assertEqual(must(caller, MODEL, env=settings), expected_ids())

    def test_the_readmes_chat_line_works_with_whatever_pip_chooses_and_with_the_oldest_that_it_may(self):
        (line,) = re.findall(r"^ +(pip install .*ferry-chat .*)$", (ROOT / "README.md").read_text(), flags=re.M)
        install, chat = line.split(" && ")
        clone, venv = self.folder / "ferry", self.folder / "venv"
        must("git", "clone", self.repository, clone)
        must(sys.executable, "-m", "venv", venv)
        env = {"PATH": f"{venv}/bin:{os.environ['PATH']}", "SKBUILD_CMAKE_BUILD_TYPE": "None", **BUILDING}
        must("bash", "-c", install, cwd=clone, env=env)
        shutil.rmtree(clone)

        def run_the_tests():
            for name in ("text", "chat"):
                must(venv / "bin/python", ROOT / f"tests/python/{name}_test.py", cwd=self.folder)

        must(venv / "bin/pip", "install", "numpy", "tiktoken")  # for the tests alone
        run_the_tests()
        fetch = [
            venv / "bin/python",
            "-c",
            "import huggingface_hub as h, sys; h.hf_hub_download(sys.argv[1], 'config.json')",
        ]
        has_hub = subprocess.run([*fetch, shlex.split(chat)[2]], capture_output=True).returncode == 0
        if has_hub:
            self.assertIn("salt", must("bash", "-c", chat + " --max-new 24", cwd=self.folder, env=env))
        bounds = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["text"]
        must(venv / "bin/pip", "install", *(bound.split(",")[0].replace(">=", "==") for bound in bounds))
        run_the_tests()
        if not has_hub:
            self.skipTest("the model hub cannot be reached, so only the tests' own models were run")

    def test_the_wheel_has_its_library_and_types(self):
        pip, site = [sys.executable, "-m", "pip", "--disable-pip-version-check"], self.folder / "site"
        options = ["--no-build-isolation", "--no-deps", "--no-index", "--config-settings=cmake.build-type=None"]
        must(
            *pip,
            "wheel",
            *options,
            "--wheel-dir",
            self.folder,
            f"git+file://{self.repository}",
            env=BUILDING,
        )
        must(*pip, "install", "--no-index", "--target", site, *self.folder.glob("ferry-*-py3-none-linux_*.whl"))
        self.assertTrue((site / "ferry/py.typed").exists() and (site / "bin/ferry-chat").exists())
        ids = "ferry.Decoder(sys.argv[1]).generate([[1, 5, 7]], 8, ignore_end_ids=True)[0]"
        script = f"import ferry, sys; print(*{ids}, sep=',')"
        self.assertEqual(must(sys.executable, "-c", script, MODEL, env={"PYTHONPATH": str(site)}), expected_ids())


if __name__ == "__main__":
    unittest.main()

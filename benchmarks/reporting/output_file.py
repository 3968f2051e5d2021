"""An output that replaces only an earlier one of its kind, keeps its mode, and appears whole or not at all."""

import io
import os
import re
import secrets
import shutil
import signal
from pathlib import Path
from typing import Any

# Each kind is a pattern for the start of its files.
FIGURES = {
    "png": rb"\x89PNG.*?Matplotlib",
    "svg": rb"<\?xml.*?<svg.*?Matplotlib",
    "pdf": rb"%PDF.*?Matplotlib",
}


class OutputFile:
    """Raises OSError, at once and again as it writes, if the path cannot take the output."""

    def __init__(self, path: Path, kind: str, pattern: bytes) -> None:
        self._is_stream = path.is_char_device() or path.is_fifo()
        self._path, self._kind, self._pattern = path if self._is_stream else path.resolve(), kind, pattern
        self._check()

    def _check(self) -> None:
        path = self._path
        if self._is_stream:
            return
        if path.is_dir() or not os.access(path.parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
            raise OSError(f"cannot write {path}")
        if path.exists():
            with path.open("rb") as file:
                start = file.read(64 << 20)
            if start and not re.match(self._pattern, start, re.S):
                raise OSError(f"{path} is not {self._kind}, so it is not replaced; name another, or remove it first")

    def write(self, content: bytes) -> None:
        self._check()
        if self._is_stream:
            self._path.write_bytes(content)
            return
        draft = self._path.with_name(f".ferry-{secrets.token_hex(8)}.part")
        before = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGHUP, signal.SIGINT, signal.SIGTERM))
        try:
            draft.touch(0o600 if self._path.exists() else 0o666, exist_ok=False)
            draft.write_bytes(content)
            if self._path.exists():
                shutil.copymode(self._path, draft)
            draft.replace(self._path)
        finally:
            draft.unlink(missing_ok=True)
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


class FigureFile(OutputFile):
    """A figure of matplotlib's, in the format that its name ends with."""

    def __init__(self, path: Path) -> None:
        self._format = path.suffix.lower()[1:]
        if self._format not in FIGURES:
            raise OSError(f"{path} does not end in .png, .svg or .pdf")
        super().__init__(path, "a plot", FIGURES[self._format])

    def save(self, figure: Any) -> None:
        figure.savefig(content := io.BytesIO(), format=self._format)
        self.write(content.getvalue())

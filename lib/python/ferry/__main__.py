"""Talks with a GLM, DeepSeek or Llama checkpoint, and prints the text as it comes."""

import argparse
import contextlib
import io
import os
import sys
import warnings
from collections.abc import Callable, Generator, Iterator
from itertools import chain
from pathlib import Path

from . import Error, Sampling
from ._text.files import read_text

Messages = list[dict[str, str]]
Reply = Callable[[Messages], Generator[str, None, bool]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="ferry-chat", description=__doc__)
    add = parser.add_argument
    add("prompt", nargs="?", help="one message. Without it: a conversation, or all of a piped standard input")
    add("--model", required=True, help="a checkpoint's folder, a GGUF file, or a name on the Hugging Face hub")
    add("-i", "--interactive", action="store_true", help="hold a conversation, a message a line, even from a pipe")
    add("--system", help="a system message, in place of the template's own")
    add("--chat-template", type=Path, metavar="FILE", help="a Jinja template, in place of the model's own")
    add(
        "--reasoning", action=argparse.BooleanOptionalAction, help="whether the model thinks first (the template's way)"
    )
    add("--device", default="auto", help="auto, host, gpu:N, vulkan:N, or a list such as gpu:0,host (auto)")
    add("--threads", type=int, help="the most threads on the host (as OpenMP has it)")
    add("--dtype", choices=("f32", "bf16"), help="of activations (bf16 on a GPU, f32 on the host)")
    add("--latent-norm-eps", type=float, metavar="EPS", help="of the two latent norms (the model's own)")
    add("--max-new", type=int, default=256, help="the most tokens in a reply (256)")
    add("--temperature", type=float, help="0 is greedy (0, or 1 with --top-p)")
    add("--top-p", type=float, help="keep the likeliest tokens up to this probability (1)")
    add("--seed", type=int, default=0, help="of the random numbers (0)")
    given = parser.parse_args()
    if given.threads is not None and given.threads < 1:
        parser.error("--threads must be 1 or more")
    if given.max_new < 0:
        parser.error("--max-new must be 0 or more")
    if given.temperature is not None and not given.temperature >= 0:
        parser.error("--temperature must be 0 or more")
    if given.top_p is not None and not 0 < given.top_p <= 1:
        parser.error("--top-p must be above 0 and at most 1")
    return given


def set_up_openmp(threads: int | None) -> None:
    """As the other programs do: see tools/brief_spin.cpp."""
    if threads:
        os.environ["OMP_NUM_THREADS"] = str(min(threads, os.cpu_count() or 1))
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
        os.environ.setdefault("KMP_BLOCKTIME", "1")


def say(text: object) -> None:
    print(f"ferry-chat: {text}", file=sys.stderr)


def show(reply: Generator[str, None, bool], pieces: list[str]) -> None:
    """Prints the pieces, and keeps them even if it is interrupted."""
    with contextlib.closing(reply):
        try:
            while True:
                pieces.append(next(reply))
                print(pieces[-1], end="", flush=True)
        except StopIteration as end:
            print(flush=True)
            if not end.value:
                say("the reply was cut short, at --max-new or at the end of the model's context")


def typed_lines() -> Iterator[str]:
    if not sys.stdin.isatty():
        yield from (line.rstrip("\r\n") for line in sys.stdin)
        return
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 (it gives `input` editing and a history)
    say("Ctrl-C stops a reply, and Ctrl-D ends the conversation")
    with contextlib.suppress(EOFError):
        while True:
            yield input("> " if sys.stdout.isatty() else "")
    print(file=sys.stderr)


def converse(reply: Reply, messages: Messages, lines: Iterator[str]) -> None:
    for line in filter(str.strip, lines):
        asked = [*messages, {"role": "user", "content": line}]
        pieces: list[str] = []
        try:
            show(reply(asked), pieces)
        except (KeyboardInterrupt, Error) as end:
            if not sys.stdin.isatty():
                raise
            print(flush=True)
            if isinstance(end, Error):
                say(end)
            if not pieces:
                continue
        messages = [*asked, {"role": "assistant", "content": "".join(pieces)}]


def run(given: argparse.Namespace) -> None:
    from .chat import Chat

    # The library takes a --top-p of 1 for no filter.
    temperature = 1 if given.temperature is None and given.top_p == 1 else given.temperature
    sampling = Sampling(temperature, top_p=given.top_p or 1, seed=given.seed)
    options = dict(device=given.device, dtype=given.dtype, latent_norm_eps=given.latent_norm_eps)
    template = given.chat_template and read_text(given.chat_template)
    chat = Chat(given.model, template=template, reasoning=given.reasoning, **options)

    def reply(messages: Messages) -> Generator[str, None, bool]:
        is_text = not chat.has_template and given.system is None
        return chat.stream(messages[-1]["content"] if is_text else messages, given.max_new, sampling)

    messages = [] if given.system is None else [{"role": "system", "content": given.system}]
    if given.interactive or (given.prompt is None and sys.stdin.isatty()):
        return converse(reply, messages, chain([given.prompt or ""], typed_lines()))
    text = given.prompt if given.prompt is not None else sys.stdin.read().rstrip("\r\n")
    show(reply([*messages, {"role": "user", "content": text}]), [])


def main() -> int:
    given = parse_arguments()
    set_up_openmp(given.threads)
    warnings.showwarning = lambda message, *_, **__: say(message)
    sys.stdin = sys.stdin or io.StringIO()
    if isinstance(sys.stdin, io.TextIOWrapper) and not sys.stdin.isatty():
        sys.stdin.reconfigure(encoding="utf-8-sig")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        run(given)
    except ModuleNotFoundError as error:
        sys.exit(f"ferry-chat: {error}; install tokenizers and jinja2, which the extra [text] does")
    except UnicodeDecodeError as error:
        sys.exit(f"ferry-chat: standard input is not UTF-8 text: {error}")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would complain as it ends
        return 1
    except (Error, ImportError, OSError) as error:
        sys.exit(f"ferry-chat: {error}")
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())

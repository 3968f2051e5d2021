"""Answers a prompt with a GLM, DeepSeek or Llama checkpoint, and prints the text as it comes."""

import argparse
import os
import sys

from . import Error, Sampling


def main() -> int:
    parser = argparse.ArgumentParser(prog="ferry-chat", description=__doc__)
    parser.add_argument("prompt", nargs="?", help="the user's message (standard input)")
    parser.add_argument("--model", required=True, help="a checkpoint's folder, or its name on the Hugging Face hub")
    parser.add_argument("--system", help="a system message, in place of the template's own")
    parser.add_argument("--device", default="auto", help="auto, host, gpu:N, or a list such as gpu:0,host (auto)")
    parser.add_argument("--dtype", choices=("f32", "bf16"), help="of activations (bf16 on a GPU, f32 on the host)")
    parser.add_argument("--max-new", type=int, default=256, help="the most tokens to generate (256)")
    parser.add_argument("--temperature", type=float, help="0 is greedy (0, or 1 with --top-p)")
    parser.add_argument("--top-p", type=float, help="keep the likeliest tokens up to this probability (1)")
    parser.add_argument("--seed", type=int, default=0, help="of the random numbers (0)")
    given = parser.parse_args()
    temperature = float(given.top_p is not None) if given.temperature is None else given.temperature
    sampling = Sampling(temperature, top_p=1 if given.top_p is None else given.top_p, seed=given.seed)
    try:
        from .chat import Chat

        chat = Chat(given.model, device=given.device, dtype=given.dtype)
        text = given.prompt if given.prompt is not None else sys.stdin.read().removeprefix("\ufeff").rstrip("\r\n")
        messages = [{"role": "system", "content": given.system}, {"role": "user", "content": text}]
        for piece in chat.stream(text if given.system is None else messages, given.max_new, sampling):
            print(piece, end="", flush=True)
        print(flush=True)
    except ModuleNotFoundError as error:
        sys.exit(f"ferry-chat: {error}; install tokenizers and jinja2, which the extra [text] does")
    except (Error, UnicodeError) as error:
        sys.exit(f"ferry-chat: {error}")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would complain as it ends
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Times Ferry beside llama.cpp on one GGUF file of random weights. FERRY_LIBRARY chooses the library."""

import argparse
import json
import math
import random
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from peers import random_gguf

import ferry

Rates = tuple[float, float]  # tokens a second: of the prompt, and of decoding
PROMPT_LENGTHS = range(11, 19)
LEAST_AGREEMENT = 0.5


def random_ids(decoder: ferry.Decoder, count: int) -> list[int]:
    return random.Random(count).choices(range(decoder.info.vocabulary), k=count)


def leads_of(decoder: ferry.Decoder, ids: list[int]) -> tuple[list[int], float]:
    """After each of a few prompts, a step of decoding draws the given id, or without any the likeliest. Gives those
    ids, and the mean of their log-probabilities over that of a uniform draw.
    """
    drawn, leads, vocabulary = [], [], decoder.info.vocabulary
    for place, count in enumerate(PROMPT_LENGTHS):
        *prompt, last = random_ids(decoder, count)
        mask = (1 << ids[place]).to_bytes((vocabulary + 7) // 8, "little") if ids else None
        decoder.forward({0: prompt})
        (output,) = decoder.step([ferry.StepInput(0, last, mask=mask)], log_probabilities=True)
        drawn.append(output.ids[0])
        leads.append(output.log_probabilities[0] + math.log(vocabulary))
        decoder.truncate(0, 0)
    return drawn, statistics.mean(leads)


def time_ferry(decoder: ferry.Decoder, given: argparse.Namespace) -> Rates:
    def rate(tokens: int, run: Callable[[], object]) -> float:
        rates = []
        for _ in range(1 + given.repetitions):
            start = time.perf_counter()
            run()
            rates.append(tokens / (time.perf_counter() - start))
            decoder.truncate(0, given.context)
        return statistics.median(rates[1:])

    if given.context > 0:
        decoder.forward({0: random_ids(decoder, given.context)})
    prompt = random_ids(decoder, given.prompt)
    return (
        rate(given.prompt, lambda: decoder.generate([prompt], 1, start="append")),
        rate(given.new, lambda: decoder.generate([prompt[:1]], given.new, ignore_end_ids=True, start="append")),
    )


def time_llama_cpp(file: Path, given: argparse.Namespace) -> Rates:
    flags = [
        "-m",
        file,
        "-p",
        given.prompt,
        "-n",
        given.new,
        "-d",
        given.context,
        "-r",
        given.repetitions,
        "-o",
        "json",
    ]
    cases = json.loads(subprocess.check_output([*shlex.split(given.llama_bench), *map(str, flags)]))

    def best(key: str) -> float:
        return max(float(statistics.median(case["samples_ts"])) for case in cases if case[key] > 0)

    return best("n_prompt"), best("n_gen")


def compare(file: Path, given: argparse.Namespace) -> None:
    """Rounding flips choices of experts, so deep random models soon differ in their likeliest ids. A device need only
    give the reference's much of the lead that they have there. A wrong one gives them none.
    """
    print("| Engine | Prompt | Decoding | Agreement |\n|---|--:|--:|--:|")
    row = "| {} | {:.1f} | {:.1f} | {} |"
    ids: list[int] = []
    leads = []
    for device in dict.fromkeys([given.reference, *given.devices]):
        timed_tokens = given.context + given.prompt + given.new if device in given.devices else 0
        with ferry.Decoder(file, device, cache_tokens=timed_tokens + 256) as decoder:
            ids, lead = leads_of(decoder, ids)
            leads.append(lead)
            if not (agreement := lead / leads[0]) >= LEAST_AGREEMENT:
                sys.exit(f"On {device}, the likeliest ids of {given.reference} keep only {agreement:.2f} of their lead")
            if timed_tokens:
                print(row.format(f"Ferry on {device}", *time_ferry(decoder, given), f"{agreement:.2f}"), flush=True)
    if given.llama_bench:
        print(row.format("llama.cpp", *time_llama_cpp(file, given), ""))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", choices=random_gguf.MODELS)
    add("--devices", nargs="+", default=["auto"], help="Ferry's, each of which is timed (auto)")
    add("--reference", default="host", metavar="DEVICE", help="by which the others are checked (host)")
    add("--llama-bench", metavar="COMMAND", help="with its own flags. Of several settings, the fastest counts")
    add("--layers", type=int, help="the depth (the model's)")
    add("--context", type=int, default=0, help="tokens before those that are timed (0)")
    add("--prompt", type=int, default=2048, help="its tokens (2048)")
    add("--new", type=int, default=128, help="tokens to decode (128)")
    add("--repetitions", type=int, default=3, help="after one that is not timed (3)")
    given = parser.parse_args()
    model = random_gguf.MODELS[given.model]
    layers = model.layers if given.layers is None else given.layers
    if min(layers, given.prompt, given.new, given.repetitions, given.context + 1) < 1:
        parser.error("the context must be 0 or more, and the other numbers 1 or more")
    with tempfile.TemporaryDirectory() as folder:
        try:
            random_gguf.write(file := Path(folder) / "model.gguf", model, layers)
            compare(file, given)
        except (ferry.Error, OSError, subprocess.CalledProcessError) as error:
            sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()

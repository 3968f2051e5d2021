"""Continuous batching: a request joins the batch as soon as another leaves it.

Each line of the input is a prompt, as a JSON list of ids. Each line of the output has a request's number and its ids.
"""

import argparse
import json
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import ferry


@dataclass
class Request:
    number: int
    prompt: list[int]
    ids: list[int] = field(default_factory=list)


def admit(decoder: ferry.Decoder, running: dict[int, Request], sequence: int, prompt: list[int]) -> None:
    """Puts in all of the prompt but its last token. What a running prompt has in common with it is not computed."""

    def common(other: int) -> int:
        pairs = list(zip(prompt[:-1], running[other].prompt[:-1], strict=False))
        return next((i for i, (own, theirs) in enumerate(pairs) if own != theirs), len(pairs))

    if running and (length := common(closest := max(running, key=common))):
        decoder.fork(closest, sequence)
        decoder.truncate(sequence, length)
    if rest := prompt[decoder.length(sequence) : -1]:
        decoder.forward({sequence: rest})


def serve(decoder: ferry.Decoder, prompts: Iterable[list[int]], batch: int, max_new: int) -> Iterator[Request]:
    waiting = (Request(number, prompt) for number, prompt in enumerate(prompts))
    running: dict[int, Request] = {}
    while True:
        for sequence, request in zip(sorted(set(range(batch)) - set(running)), waiting, strict=False):
            admit(decoder, running, sequence, request.prompt)
            running[sequence] = request
        if not running:
            return
        inputs = [
            ferry.StepInput(sequence, (request.ids or request.prompt)[-1], end_ids=decoder.info.end_ids)
            for sequence, request in running.items()
        ]
        # Several steps in a call spare a GPU its waits for the host.
        steps = min(8, *(max_new - len(request.ids) for request in running.values()))
        for given, output in zip(inputs, decoder.step(inputs, steps), strict=True):
            request = running[given.sequence]
            request.ids += output.ids
            if output.finish or len(request.ids) == max_new:
                decoder.truncate(given.sequence, 0)
                yield running.pop(given.sequence)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a checkpoint's folder")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--max-new", type=int, default=32)
    parser.add_argument("--cache-tokens", type=int, default=16384)
    given = parser.parse_args()
    with ferry.Decoder(given.model, given.device, sequences=given.batch, cache_tokens=given.cache_tokens) as decoder:
        for request in serve(decoder, map(json.loads, sys.stdin), given.batch, given.max_new):
            print(json.dumps({"request": request.number, "ids": request.ids}), flush=True)


if __name__ == "__main__":
    main()

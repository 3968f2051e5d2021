#!/usr/bin/env python3
"""Shows a file from `ferry-run --save-routing`: how tokens spread over experts, and the rows that padding would waste.

The table needs only Python. --plot needs matplotlib.
"""

import argparse
import json
import math
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

sys.path.append(str(Path(__file__).resolve().parents[1] / "benchmarks"))
from reporting.output_file import FigureFile

BATCHES = (1, 4, 16, 64, 256, 1024, 4096)
TILES = (8, 16, 32, 64)


class Routing(NamedTuple):
    tokens: int
    experts_a_token: int
    layers: list[list[int]]


def read(path: Path) -> Routing:
    content = json.loads(path.read_bytes())
    if not isinstance(content, dict) or content.get("ferry_routing") != 1:
        raise ValueError("expected a file from ferry-run --save-routing, with ferry_routing 1")
    routing = Routing(content["tokens"], content["experts_per_token"], [row["counts"] for row in content["layers"]])
    if not routing.layers or routing.tokens < 1 or routing.experts_a_token < 1:
        raise ValueError("it holds no tokens")
    for counts in routing.layers:
        possible = len(counts) == content["experts"] and all(0 <= count <= routing.tokens for count in counts)
        if not possible or sum(counts) != routing.tokens * routing.experts_a_token:
            raise ValueError("a layer's counts do not match experts, tokens and experts_per_token")
    return routing


def binomial(trials: int, chance: float) -> dict[int, float]:
    """The probability of each number of successes, without the far tails."""
    if chance in (0, 1):
        return {round(trials * chance): 1.0}
    mean, reach = trials * chance, 8 + 8 * math.sqrt(trials * chance * (1 - chance))
    log_all = math.lgamma(trials + 1)
    return {
        n: math.exp(
            log_all
            - math.lgamma(n + 1)
            - math.lgamma(trials - n + 1)
            + n * math.log(chance)
            + (trials - n) * math.log1p(-chance)
        )
        for n in range(max(0, int(mean - reach)), min(trials, int(mean + reach)) + 1)
    }


def expert_loads(routing: Routing, batch: int) -> dict[int, float]:
    """How many of a layer's experts get n > 0 tokens, on average, if a batch's tokens are routed independently."""
    loads: dict[int, float] = {}
    for count, experts in Counter(count for counts in routing.layers for count in counts).items():
        for n, probability in binomial(batch, count / routing.tokens).items():
            loads[n] = loads.get(n, 0) + probability * experts / len(routing.layers)
    loads.pop(0, None)
    return loads


def wasted_share(loads: dict[int, float], tile: int) -> float:
    """Of all rows, if each touched expert's are padded to a multiple of `tile`."""
    padding = sum(-n % tile * experts for n, experts in loads.items())
    return padding / (padding + sum(n * experts for n, experts in loads.items()))


def print_table(loads: dict[int, dict[int, float]]) -> None:
    print(f"{'':16}rows wasted by padding to")
    print(f"{'batch':>6}{'touched':>9}" + "".join(f"{tile:7}" for tile in TILES))
    for batch, load in loads.items():
        print(f"{batch:6}{sum(load.values()):9.1f}" + "".join(f"{wasted_share(load, tile):7.1%}" for tile in TILES))


def plot(routing: Routing, loads: dict[int, dict[int, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4), layout="constrained")
    spread, waste = figure.subplots(1, 2)
    shares = [[100 * count / routing.tokens for count in sorted(counts, reverse=True)] for counts in routing.layers]
    ranks = range(1, len(shares[0]) + 1)
    for layer in shares:
        spread.plot(ranks, layer, color="0.8", linewidth=0.7, label="each layer" if layer is shares[0] else None)
    spread.plot(ranks, [sum(rank) / len(rank) for rank in zip(*shares, strict=True)], label="mean")
    spread.axhline(100 * routing.experts_a_token / len(ranks), color="black", linestyle=":", label="uniform")
    spread.set(xlabel="expert, busiest first", ylabel="% of tokens", title=f"Routing of {routing.tokens:,} tokens")
    for tile in TILES:
        percent = [100 * wasted_share(load, tile) for load in loads.values()]
        waste.semilogx(list(loads), percent, marker="o", label=f"to {tile} rows")
    waste.set(xlabel="tokens in a batch", ylabel="% of rows wasted", title="Padding", ylim=(0, 100))
    spread.legend()
    waste.legend()
    FigureFile(path).save(figure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("--plot", type=Path, metavar="OUT", help="also draw both, to a .png, .svg or .pdf file")
    arguments = parser.parse_args()
    try:
        routing = read(arguments.file)
    except KeyError as key:
        sys.exit(f"{parser.prog}: {arguments.file}: {key} is missing")
    except (OSError, TypeError, ValueError) as error:
        sys.exit(f"{parser.prog}: {arguments.file}: {error}")
    loads = {batch: expert_loads(routing, batch) for batch in BATCHES}
    print_table(loads)
    try:
        if arguments.plot:
            plot(routing, loads, arguments.plot)
    except ImportError:
        sys.exit(f"{parser.prog}: --plot needs matplotlib: pip install matplotlib")
    except (OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()

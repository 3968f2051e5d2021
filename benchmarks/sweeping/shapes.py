"""Random shapes of every regime. Sizes are log-uniform, and in half of the shapes they are multiples of 8.

`scale` multiplies the bytes of a shape.
"""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle


@dataclass(frozen=True)
class Product:
    regime: str
    batch: int
    m: int
    n: int
    k: int
    transpose_a: bool
    transpose_b: bool


@dataclass(frozen=True)
class Attention:
    regime: str
    batch: int
    queries: int
    keys: int
    heads: int
    key_heads: int
    width: int
    causal: bool


# The least and the most of m, n and k.
REGIMES = {
    "large": ((384, 8192), (384, 8192), (384, 8192)),
    "skinny": ((4096, 1 << 21), (1, 64), (8, 8192)),
    "long k": ((1, 256), (1, 256), (1 << 14, 1 << 23)),
    "short k": ((2048, 12000), (2048, 12000), (8, 256)),
}
SMALL = ((3, 64),) * 3
ELEMENTS = (2e7, 1.2e8)  # of a product's three arrays


def size(rng: random.Random, least: int, most: int, multiple: int = 1) -> int:
    drawn = int(math.exp(rng.uniform(math.log(least), math.log(most + 1))))
    return drawn - drawn % multiple or drawn


def products(rng: random.Random, scale: float = 1) -> Iterator[Product]:
    for regime in cycle(REGIMES):
        multiple, elements = rng.choice((1, 8)), 0
        while not ELEMENTS[0] < elements / scale < ELEMENTS[1]:
            m, n, k = (size(rng, least, most, multiple) for least, most in REGIMES[regime])
            elements = m * k + k * n + m * n
        if rng.random() < 0.5:
            m, n = n, m
        yield Product(regime, 1, m, n, k, rng.random() < 0.5, rng.random() < 0.5)


def batches(rng: random.Random, scale: float = 1) -> Iterator[Product]:
    while True:
        multiple = rng.choice((1, 8))
        m, n, k = (size(rng, least, most, multiple) for least, most in SMALL)
        batch = min(int(scale * rng.uniform(*ELEMENTS) / (m * k + k * n + m * n)), 400_000)
        yield Product("small", batch, m, n, k, rng.random() < 0.5, rng.random() < 0.5)


def attentions(rng: random.Random, scale: float = 1) -> Iterator[Attention]:
    for regime in cycle(("prompt", "prompt", "decode")):
        heads, width = rng.choice((8, 12, 16, 32)), rng.choice((32, 64, 64, 80, 96, 128, 128))
        key_heads = heads // rng.choice((1, 1, 4))
        if regime == "prompt":
            tokens = size(rng, 200, int(4096 * scale**0.5))
            batch = max(int(6000 * scale) // tokens, 1)
            yield Attention(regime, batch, tokens, tokens, heads, key_heads, width, rng.random() < 0.5)
        else:
            keys = size(rng, 500, 32768)
            batch = max(int(scale * size(rng, 32768, 131072)) // keys, 1)
            yield Attention(regime, batch, 1, keys, heads, key_heads, width, False)

"""The peers' side of the benchmarks."""

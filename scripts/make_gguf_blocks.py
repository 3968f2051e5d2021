#!/usr/bin/env python3
"""Writes random blocks of each GGUF type that Ferry reads, and their values as the gguf package gives them."""

import argparse
from pathlib import Path

import gguf
import numpy as np

TYPES = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S IQ4_NL IQ4_XS MXFP4"
VALUES = 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    writer = gguf.GGUFWriter(parser.parse_args().file, "none")
    random = np.random.default_rng(1)
    for name in TYPES.split():
        kind = gguf.GGMLQuantizationType[name]
        size, width = gguf.GGML_QUANT_SIZES[kind]
        drawn = random.integers(0, 256, (4000, width), dtype=np.uint8)
        with np.errstate(all="ignore"):
            values = gguf.dequantize(drawn, kind)
            moderate = (values.std(axis=1) > 0.05) & (np.abs(values).max(axis=1) < 4)
        writer.add_tensor(name, drawn[moderate][: VALUES // size], raw_dtype=kind)
        writer.add_tensor(f"{name} values", values[moderate][: VALUES // size])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()

"""What each tuned kernel must have. The first entry that matches counts, and a kernel with none is an error."""

from .estimate import Work
from .gpus import CDNA, RDNA
from .rules import Entry, Needs

BATCH = 32
TOKENS_AN_EXPERT = BATCH * 8 / 256 / (1 - (1 - 8 / 256) ** BATCH)  # of those touched, under uniform routing
BF16, FP8, MXFP4 = 2, 1 + 4 / 128**2, 17 / 32  # bytes a weight, with its scale


def product(weight_bytes: float, tile: int) -> Work:
    """The narrow tile serves experts at this batch, and the middle one `linear`. An item's rows share a copy of x."""
    tokens, groups, rows = (TOKENS_AN_EXPERT, 4, 128) if tile == 16 else (BATCH, 1, 256)
    copied = tokens * BF16 / (rows * weight_bytes)
    return Work(2 * tokens / weight_bytes, 2 * tile / weight_bytes, groups, copied, rare_branches=True)


MLA_FLOPS = 2 * 64 * (576 + 512) / (576 * 2)  # 64 heads share a bf16 key
PRODUCT = Needs.MATRIX | Needs.WIDE_LOADS | Needs.FLAGS

TABLE = (
    *(Entry(f"stream_weights<A16W16, {tile}>", PRODUCT, product(BF16, tile), CDNA) for tile in (16, 32)),
    *(Entry(f"stream_weights<A16W8, {tile}>", PRODUCT, product(FP8, tile), CDNA) for tile in (16, 32)),
    *(Entry(f"stream_weights<A16W4, {tile}>", PRODUCT, product(MXFP4, tile), CDNA) for tile in (16, 32)),
    Entry(r"stream_weights<A16W\d+, \d+>", PRODUCT),
    Entry(r"stream_weights<A8W\d+, \d+>", PRODUCT | Needs.FP8),
    Entry(r"mla_attend<false>", Needs.MATRIX, Work(MLA_FLOPS, MLA_FLOPS, groups=1), CDNA),
    Entry(r"mla_attend<true>", Needs.MATRIX, Work(MLA_FLOPS * 1152 / 656, MLA_FLOPS * 1152 / 656, groups=1), CDNA),
    Entry(r"(attend_few|mla_attend|mla_narrow|score_keys)<.*>|attend_many", Needs.MATRIX),
    Entry(r"multiply_one_token", Needs.WIDE_LOADS, family=CDNA),
    # The shortest rows, those of an expert's `down`, have the most work around the loop.
    *(
        Entry(f"dot_rows<{name}Rows>", Needs.WIDE_LOADS, Work(0, 0, groups=8, trips=trips), RDNA)
        for name, trips in (("Bf16", 4), ("Fp8", 2), ("Fp4", 1))
    ),
    Entry(r"mla_merge|prepare_rows<.*>|route_tokens|select_segment|sort_tokens|sum_columns|sum_quads|write_row_blocks"),
    Entry("write_short_rows|project_streams|join_and_weigh|run_pooled_job<.*>|multiply_blocks|look_up_rows"),
    Entry(r"advance_rows|draw_pass|join_splits|multiply_f32_rows|norm_rows<.*>|turn_queries"),
    Entry(r"resident_steps", Needs.MATRIX | Needs.FLAGS | Needs.RANKS),
)

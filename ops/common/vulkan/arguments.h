// What the arguments of several families are made of. Strides are in bytes, but for that of a page table.
#ifndef FERRY_COMMON_ARGUMENTS_H
#define FERRY_COMMON_ARGUMENTS_H

#include "offload/vulkan/shared.h"

FERRY_SHARED_BEGIN

/// The last two dimensions of a view.
struct Rows {
  Address data;
  Index stride;
  int type, whole;  // the latter: rows start on 16-byte boundaries, and have a multiple of 8 entries
};

const int kAnyRows = -1;

/// A Matrix, whose type is a specialisation constant.
struct Stored {
  Address values, scales;
  Address table;  // of GGUF: the type's grid, or the levels of each pair of codes
  Index matrix_stride, row_stride, scale_matrix_stride, scale_row_stride;
  int count, rows, columns, block_rows, block_shift, unused;
};

/// A Paging, or arrays of keys with no pages. Those have `width` keys for each `tokens_each` tokens.
struct PageTable {
  Address table, lengths, starts;
  Index stride;
  int mode, width, sequences, tokens_each, pages, page_size, pooling, first_token;
};

const int kPaged = 0, kListed = 1, kCausal = 2, kEveryKey = 3;

FERRY_SHARED_END

#endif

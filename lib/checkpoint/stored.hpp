// Weights as files hold them, in any encoding, and their values.
#pragma once

#include <ferry/formats.hpp>

#include "lib/checkpoint/safetensors.hpp"

namespace ferry {

enum class Encoding { wide, fp8, mxfp4, nvfp4, int4, gguf };

/// The side of a block that covers all rows or all columns.
constexpr Index kWhole = Index{1} << 40;

/// Consecutive rows and columns of one matrix of a checked tensor.
struct StoredRows {
  const Tensor* values;
  Index columns;      // counted in values, though FP4 and INT4 have two in a byte
  Index matrix_rows;  // in each matrix of the tensor
  Index matrix = 0, first_row = 0, rows = matrix_rows;
  Encoding encoding = Encoding::wide;
  const Tensor* scales = nullptr;
  Block block{kWhole, kWhole};
  const Tensor* factor = nullptr;  // NVFP4's second scale, for the whole matrix; or as _global_scale its inverse
  Index first_column = 0, stored_columns = columns;
  Index row_step = 1;       // 2 for one of two matrices whose rows alternate
  bool transposed = false;  // whether the file has a wide matrix column by column

  /// At most `count` of the rows, from the one numbered `first` among them.
  StoredRows part(Index first, Index count) const;
  StoredRows with_columns(Index first, Index count) const;
  /// The even rows or the odd ones.
  StoredRows alternate(Index first) const;
  /// Of a wide matrix.
  StoredRows transpose() const;
  /// Of the first row, among those of all the tensor's matrices.
  Index stored_row() const { return matrix * matrix_rows + first_row; }
  bool is_quantized() const { return encoding != Encoding::wide; }
  bool has_nibbles() const { return encoding == Encoding::mxfp4 || needs_widening(); }
  /// Whether its codes are of a kind that no kernel reads.
  bool needs_widening() const { return encoding == Encoding::nvfp4 || encoding == Encoding::int4; }
  /// Whether these columns make a matrix in the stored encoding by themselves, with blocks that kernels take.
  bool keeps_encoding() const;
  /// Of the values alone.
  Index row_bytes() const;
  /// `block`, with the sides of `usual` where it is whole.
  Block block_or(Block usual) const;
};

bool is_wide(std::optional<Type> type);
bool is_fp8(std::optional<Type> type);
float value_of_nibble(Encoding encoding, std::uint32_t code);
/// Whether a tensor only says how another engine would round activations or caches.
bool is_scale_of_activations(std::string_view name);

/// Checks a tensor and its scales against the shape [columns], [rows, columns] or [matrices, rows, columns]. Their
/// types tell the encoding, so whatever a config's lists exclude from quantisation is simply found wide. gpt-oss's
/// MXFP4 has the name with "_blocks" at its end.
StoredRows find_rows(const TensorIndex& tensors, Block fp8_block, const std::string& name,
                     const std::vector<Index>& shape);

/// Checks a tensor of I32 or I64.
const Tensor& find_indices(const TensorIndex& tensors, const std::string& name, const std::vector<Index>& shape);
/// Throws Error unless they lie from 0 up to `end`.
std::vector<std::int32_t> read_indices(const Tensor& tensor, Index end);

/// The rows' bytes as they are. The columns must start and end on whole bytes, or on whole blocks of GGUF.
void read_codes(const StoredRows& rows, void* to);
/// The bytes of MXFP4 rows' scales.
void read_scale_codes(const StoredRows& rows, void* to);
/// A multiplier for each block of the size `as`. No such block may straddle a stored one.
std::vector<float> read_scales(const StoredRows& rows, Block as);
/// The rows in f32, with any scales applied.
void read_values(const StoredRows& rows, float* to);

/// `count` values of an array of any floating-point type, as f32.
void decode_numbers(Type type, const void* from, Index count, float* to);

}  // namespace ferry

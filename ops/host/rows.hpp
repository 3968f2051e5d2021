// How the host's threads share an operator that takes rows.
#pragma once

#include "ops/host/loops.hpp"

namespace ferry::host {

/// Calls `run(first row, rows, first column, columns)` for pieces that cover a matrix. Rows are whole, unless
/// `may_cut`. An element takes about `cycles`.
template <class Run>
void share_rows(const Launch& launch, Index rows, Index columns, bool may_cut, double cycles, const Run& run) {
  constexpr Index kPiece = 8192;
  if (rows == 0) return;
  const Index cuts = may_cut ? ceil_div(columns, kPiece) : 1;
  const Index band = greater<Index>(kPiece / greater<Index>(columns, 1), 1), items = ceil_div(rows, band) * cuts;
  const int threads = threads_for(launch, items, cycles * double(rows) * double(columns));
  if (threads == 1) return run(0, rows, 0, columns);
#pragma omp parallel for num_threads(threads) schedule(static)
  for (Index item = 0; item < items; ++item) {
    const Index row = item / cuts * band, column = item % cuts * kPiece;
    run(row, lesser(band, rows - row), column, may_cut ? lesser(kPiece, columns - column) : columns);
  }
}

}  // namespace ferry::host

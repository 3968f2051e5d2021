// What the tuned kernels of ordinary attention share: the rows and keys of an item, and the sums of splits.
#pragma once

#include "offload/hip/pass.hpp"
#include "ops/attention/tuned/head_job.hpp"

namespace ferry::tuned::heads {

using namespace tile;

/// An item's rows of one sequence.
struct Piece {
  /// The keys that a row sees lie from `from` up to `to`.
  struct Row {
    int query, head, from, to;
  };

  /// Rows past the last repeat it.
  FERRY_DEVICE Row row(const Job& p, int number) const {
    const Word inside = lesser(number, rows - 1);
    const int token = int(inside / Word(heads)), to = seen_by(p, token);
    return {query + token, head + int(inside) - token * heads, greater(to - p.window, begin), lesser(to, end)};
  }
  FERRY_DEVICE int seen_by(const Job& p, int token) const {
    return greater(lesser(seen + (p.causal ? token : 0), p.keys), 0);
  }
  /// Whether some row does not see all of these keys.
  FERRY_DEVICE bool hides(int first, int count) const { return first < open_from || first + count > open_to; }

  /// Where a key lies in k and v, or -1 if its page is missing. Keys past the end repeat the last.
  FERRY_DEVICE int slot(const Job& p, int key) const {
    key = lesser(key, end - 1);
    if (!p.paging.table) return key;
    return Keys{p.paging.table + sequence * p.paging.stride, 0, false, p.paging.pages, p.paging.page_size}.slot(key);
  }

  int batch, sequence, key_head, head, heads, query, rows, split;
  int seen;                // by the first token, before clamping
  int begin, end;          // of the keys of this split
  int open_from, open_to;  // of those that every row sees
};

/// Within a section, the last queries go first, as they see the most keys.
class Item {
 public:
  FERRY_DEVICE Item(const Job& p, Word index) {
    const Word each = p.parts * p.splits * p.bands, first = index / (each * p.section) * p.section;
    index -= first * each;
    const auto digit = [&](Word base) {
      const Word value = index % base;
      return index /= base, int(value);
    };
    part_ = digit(p.parts), source_ = int(first) + digit(lesser<Word>(p.section, p.sources - first));
    split_ = digit(p.splits);
    query_ = (p.bands - 1 - int(index)) * p.tokens, end_ = lesser(query_ + p.tokens, p.queries);
  }

  FERRY_DEVICE bool has_more() const { return query_ < end_; }

  /// Splits have whole multiples of kStep keys.
  template <int kStep>
  FERRY_DEVICE Piece next(const Job& p) {
    const Span span = p.paging.table ? p.paging.span(query_) : Span{0, 0, end_};
    const int tokens = int(clamp_index(span.end - query_, 1, end_ - query_));
    const int group = int(Word(p.heads) / Word(p.key_heads)), batch = int(Word(source_) / Word(p.key_heads));
    Piece piece{batch, span.sequence, source_ - batch * p.key_heads};
    piece.head = piece.key_head * group + part_ * p.run, piece.heads = lesser(p.run, group - part_ * p.run);
    piece.query = query_, piece.rows = tokens * piece.heads, piece.split = split_;
    piece.seen = p.paging.table ? int(clamp_index(p.paging.visible(query_, span), -tokens, p.keys))
                 : p.causal     ? query_ + 1 + p.keys - p.queries
                                : p.keys;
    const int earliest = piece.seen_by(p, 0), latest = piece.seen_by(p, tokens - 1);
    const int begin = greater(earliest - p.window, 0);
    const int share = int((Word(latest - begin) / Word(p.splits * kStep)) * kStep);
    const int longer = int((Word(latest - begin - share * p.splits) + kStep - 1) / kStep);  // splits with a step more
    piece.begin = begin + split_ * share + lesser(split_, longer) * kStep;
    piece.end = lesser(piece.begin + share + (split_ < longer ? kStep : 0), latest);
    piece.open_from = latest - p.window, piece.open_to = lesser(earliest, piece.end);
    query_ += tokens;
    return piece;
  }

 private:
  int part_, source_, split_, query_, end_;
};

FERRY_DEVICE Record& record_of(const Job& p, const Piece& piece, const Piece::Row& row) {
  return p.records[((piece.batch * p.queries + row.query) * p.heads + row.head) * p.splits + piece.split];
}

/// Two neighbouring columns of a row, over some keys.
struct Pair {
  FERRY_DEVICE void add(const Pair& other) {
    const float peak = fmaxf(largest, other.largest), base = peak == -kInfinity ? 0 : peak;
    const float own = quick_exp2(largest - base), its = quick_exp2(other.largest - base);
    *this = {peak, mass * own + other.mass * its, first * own + other.first * its, second * own + other.second * its};
  }

  /// Over the keys of `count` records.
  template <int kInFlight>
  static FERRY_DEVICE Pair of(const Record* records, int count, int column) {
    Pair all;
#pragma unroll 1
    for (int done = 0; done < count; done += kInFlight) {
      Pair parts[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const Record& record = records[lesser(done + i, count - 1)];
        parts[i] = {record.largest, record.mass, record.sums[column], record.sums[column + 1]};
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i)
        if (done + i < count) all.add(parts[i]);
    }
    return all;
  }

  FERRY_DEVICE float factor(const Job& p) const { return mass == 0 ? 0 : p.out_scale * quick_reciprocal(mass); }
  FERRY_DEVICE void write_result(const Job& p, std::byte* row, int column) const {
    reinterpret_cast<Word*>(row)[column / 2] = pack_bf16(first * factor(p), second * factor(p));
  }
  FERRY_DEVICE void write_record(Record& record, int column) const {
    record.sums[column] = first, record.sums[column + 1] = second;
    if (column == 0) record.largest = largest, record.mass = mass;
  }
  FERRY_DEVICE void write(const Job& p, const Piece& piece, const Piece::Row& row, int column) const {
    if (p.splits > 1) return write_record(record_of(p, piece, row), column);
    write_result(p, p.out.at(piece.batch, row.query, row.head), column);
  }

  float largest = -kInfinity, mass = 0, first = 0, second = 0;
};

/// A row's start: with a sink, one more key whose value is zero.
FERRY_DEVICE Pair sink_of(const Job& p, const Piece& piece, const Piece::Row& row) {
  return p.sinks && piece.split == 0 ? Pair{p.sinks[row.head] * 1.44269504f, 1} : Pair{};
}

void launch_narrow(Pass& pass, const Job& p);
void launch_wide(Pass& pass, const Job& p);
/// After either, if there are splits.
void launch_join(Pass& pass, const Job& p);

}  // namespace ferry::tuned::heads

// A token's keys, as in ops/common/paging.hpp. No value on the device leads out of bounds.
#include "ops/common/vulkan/arguments.h"

struct Span {
  int sequence;
  Index begin, end;
};

struct Keys {
  Address entries;
  int count;
};

Span span_of(PageTable p, int token) {
  if (p.mode == kListed) return Span(token, token, token + 1);
  const int in_batch = token + p.first_token;
  if (p.starts == 0) {
    const int sequence = int(uint(in_batch) / uint(p.tokens_each)), begin = sequence * p.tokens_each - p.first_token;
    return Span(sequence, begin, begin + p.tokens_each);
  }
  int sequence = 0;
  for (int last = p.sequences - 1; sequence < last;) {
    const int middle = last - (last - sequence) / 2;
    if (INTEGER(p.starts, middle) <= in_batch) {
      sequence = middle;
    } else {
      last = middle - 1;
    }
  }
  const Index begin = INTEGER(p.starts, sequence), end = INTEGER(p.starts, sequence + 1);
  return Span(sequence, begin - p.first_token, begin <= in_batch ? end - p.first_token : 0l);
}

Keys keys_of(PageTable p, int token, Span span) {
  const Index most = min(Index(p.width) * (p.mode == kPaged ? p.page_size : 1), 0x7FFFFFFFl);
  const Index later = p.mode == kEveryKey ? 0l : span.end - 1 - token;
  const Index seen = token >= span.end ? 0l : (integer_or(p.lengths, span.sequence, p.width) - later) >> p.pooling;
  return Keys(p.table + 4 * span.sequence * p.stride, int(clamp(seen, 0l, most)));
}
Keys keys_of(PageTable p, int token) { return keys_of(p, token, span_of(p, token)); }

// Where key j lies, or -1 if there is none. Unless it `is_seen`, j may be anything.
int slot_of(PageTable p, Keys keys, uint j, bool is_seen) {
  const uint page = p.mode == kPaged ? j / uint(p.page_size) : j;
  const int entry = integer_or(is_seen && p.mode < kCausal ? keys.entries : 0ul, page, -1);
  if (p.mode >= kCausal) return is_seen ? int(j) : -1;
  if (uint(entry) >= uint(p.mode == kListed ? p.pages * p.page_size : p.pages)) return -1;
  return p.mode == kListed ? entry : int((entry - page) * p.page_size + j);
}
int slot_before(PageTable p, Keys keys, uint j, uint end) { return slot_of(p, keys, j, j < end); }
int slot_if_seen(PageTable p, Keys keys, Index position) {
  return slot_of(p, keys, uint(position), position >= 0 && position < keys.count);
}

int slot_of_group(PageTable p, Keys keys, int group, int ratio) {
  const int own = slot_if_seen(p, keys, Index(group) * ratio + ratio - 1);
  return own < 0 ? -1 : own / p.page_size * ((p.page_size - 1) / ratio + 1) + own % p.page_size / ratio;
}

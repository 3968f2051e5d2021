// The dot products of kRows queries in bf16 with tiles of kKeys keys, on cooperative matrices. kParts subgroups share
// each kM rows: they divide the width of the queries, which they hold. Each query, key and value is brought into f16's
// range by a power of two of its own.
//
// It follows kWidth, kParts, kKeys, and kApart: the width of the values, if those are not part of the keys.
const int kRows = 8 * kM / kParts, kRowLanes = kThreads / kRows, kKeyLanes = kThreads / kKeys;
const int kSlices = (kWidth + kK - 1) / kK, kOwnSlices = (kSlices + kParts - 1) / kParts;
const int kKeyPitch = (kWidth + 15) / 16 * 2 + 1, kValuePitch = kApart == 0 ? kKeyPitch : (kApart + 15) / 16 * 2 + 1;
const int kValuesAt = kApart == 0 ? 0 : kKeys * kKeyPitch, kScorePitch = kKeys + 4;
const int kHeld = ((kKeyPitch > kValuePitch ? kKeyPitch : kValuePitch) + kKeyLanes - 2) / kKeyLanes;
const int kSpoilt = 100;  // the exponent from which an entry counts as infinite

// The queries pass through the place of the keys and values, so many slices at once for each part.
const int kRoom = kValuesAt + kKeys * kValuePitch, kSlicePieces = kParts * kK / 8;
const int kAtOnce = kRoom / kRows > kSlicePieces ? (kRoom / kRows - 1) / kSlicePieces : 1;
const int kQueryPitch = kAtOnce * kSlicePieces + 1, kQueryRoom = kRows * kQueryPitch;

shared uvec4 staged[kQueryRoom > kRoom ? kQueryRoom : kRoom];
shared uint scores[kParts * kRows * kScorePitch];  // f32, for each part

// An indexer's FP8 keys come without their scale, and so exactly.
uvec4 bf16_entries(int kind, Key key, int column) {
  if (kind == kWide) return U32x4(key.values + 2 * column).at;
  mat2x4 entries = entries_of(kind, kBf16, true, key, column, kWidth);
  if (kind == kKeysFp8) {
    const uvec2 codes = U32x2(key.values + column).at;
    entries = mat2x4(from_fp8(codes.x), from_fp8(codes.y)) * fp8_factor(kE4m3);
  }
  return uvec4(to_bf16(entries[0]), to_bf16(entries[1]));
}

// This thread's pieces of two rows, each of which kKeyLanes threads share: a key, and from kHeld on a value.
uvec4 held[2 * kHeld];

void clear(int at) {
  [[unroll]] for (int i = 0; i < kHeld; ++i)
    held[at + i] = uvec4(0);
}

void fetch(int at, int kind, Key key, int width) {
  [[unroll]] for (int i = 0; i < kHeld; ++i) {
    const int column = min(8 * (thread() % kKeyLanes + i * kKeyLanes), width - 8);
    held[at + i] = 8 * i * kKeyLanes < width ? bf16_entries(kind, key, column) : uvec4(0);
  }
}

// Of eight entries, in the top bits.
uint peak_of(uvec4 piece) {
  const uvec4 peaks = max(piece << 17, piece << 1);
  return max(max(peaks.x, peaks.y), max(peaks.z, peaks.w));
}
// Of the row that so many neighbouring threads share.
int exponent_across(uint peak, int lanes) { return clamp(int(max_across(peak, lanes) >> 24) - 127, -60, kSpoilt); }
uvec4 scaled(uvec4 piece, bool is_there, int exponent) {
  return to_halves(from_narrow(kBf16, piece) * (is_there ? power_of_two(14 - exponent) : 0));
}

// Stages a row with its largest entry from 2^14 up, and gives that entry's exponent. A row that is not finite becomes
// zeros, since it may be hidden from some queries.
int stage(int at, int width, int first, int pitch) {
  uint peak = 0;
  [[unroll]] for (int i = 0; i < kHeld; ++i)
    peak = max(peak, peak_of(held[at + i]));
  const int exponent = exponent_across(peak, kKeyLanes);
  if (exponent == kSpoilt) clear(at);
  [[unroll]] for (int i = 0; i < kHeld; ++i) {
    const int piece = thread() % kKeyLanes + i * kKeyLanes;
    if ((i + 1) * kKeyLanes < pitch || piece < pitch - 1)
      staged[first + thread() / kKeyLanes * pitch + piece] =
          scaled(held[at + i], 8 * (i + 1) * kKeyLanes <= width || 8 * piece < width, exponent);
  }
  return exponent;
}
float unit_of(int exponent) { return exponent == kSpoilt ? kNan : power_of_two(exponent - 14); }

Left queries[kOwnSlices];

// No branch or loop sets a matrix, since RADV then gives each f16 a register of its own. Slices past the width are
// zeros.
void hold_slice(int i, Address query, int exponent, int part, int own_rows) {
  if (i % kAtOnce == 0) {
    [[unroll]] for (int first = 0; first < kQueryPitch - 1; first += kRowLanes) {
      const int piece = first + thread() % kRowLanes, column = 8 * (i * kSlicePieces + piece);
      if (i + first / kSlicePieces < kOwnSlices && (first + kRowLanes < kQueryPitch || piece < kQueryPitch - 1))
        staged[thread() / kRowLanes * kQueryPitch + piece] =
            scaled(U32x4(query + 2 * min(column, kWidth - 8)).at, column < kWidth, exponent);
    }
    barrier();
  }
  coopMatLoad(queries[i], staged, own_rows * kQueryPitch + i % kAtOnce * kSlicePieces + part * kK / 8, kQueryPitch,
              kByRows);
  if (i % kAtOnce == kAtOnce - 1 || i == kOwnSlices - 1) barrier();
}

// Takes the query of this thread's row, and gives what a 1 stands for in it.
float hold_queries(Address query, int part, int own_rows) {
  uint peak = 0;
  [[unroll]] for (int first = 0; first < kWidth; first += 8 * kRowLanes)
    peak = max(peak, peak_of(U32x4(query + 2 * min(first + 8 * (thread() % kRowLanes), kWidth - 8)).at));
  const int exponent = exponent_across(peak, kRowLanes);
  FERRY_REPEAT_18(i, kOwnSlices, hold_slice(i, query, exponent, part, own_rows))
  return unit_of(exponent);
}

void multiply_keys(int part, int own_rows) {
  [[dont_unroll]] for (int key = 0; key < kKeys; key += kN) {
    Sums dots = Sums(0);
    [[unroll]] for (int i = 0; i < kOwnSlices; ++i) {
      Right entries;
      coopMatLoad(entries, staged, key * kKeyPitch + min(part + i * kParts, kSlices - 1) * kK / 8, kKeyPitch,
                  kByColumns);
      dots = coopMatMulAdd(queries[i], entries, dots);
    }
    coopMatStore(dots, scores, (part * kRows + own_rows) * kScorePitch + key, kScorePitch, kByRows);
  }
}

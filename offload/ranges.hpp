// Named ranges for the vendors' profilers.
#pragma once

namespace ferry {

/// NVTX, where the build found its header, and ROCTx, where the process has loaded it. Neither is linked.
class Ranges {
 public:
  Ranges();
  void push(const char* name) const;
  void pop() const;

 private:
  int (*push_)(const char*);
  int (*pop_)();
};

class Range {
 public:
  Range(const Ranges& ranges, const char* name) : ranges_(ranges) { ranges.push(name); }
  Range(const Range&) = delete;
  Range& operator=(const Range&) = delete;
  ~Range() { ranges_.pop(); }

 private:
  const Ranges& ranges_;
};

}  // namespace ferry

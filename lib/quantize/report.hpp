#pragma once

#include "lib/quantize/converter.hpp"

namespace ferry::quantizer {

/// Sizes and errors by kind of tensor and change of format.
class Report {
 public:
  void add(const Item& item, Block fp8_block, Squares squares);
  std::string table() const;

 private:
  struct Row {
    Index before = 0, after = 0;
    Squares squares;
  };
  std::map<std::tuple<Component, std::string, std::string>, Row> rows_;
};

}  // namespace ferry::quantizer

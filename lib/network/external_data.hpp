// The files that hold a model's larger tensors.
#pragma once

#include "lib/network/model.hpp"
#include "offload/files/file.hpp"

namespace ferry::network {

class ExternalData {
 public:
  ExternalData(Context& host, std::filesystem::path model) : host_(host), model_(std::move(model)) {}

  /// `entries` are a tensor's location, offset and length.
  Constant read(const std::map<std::string, std::string>& entries, Type type, Index count);

 private:
  std::filesystem::path find(const std::string& location) const;

  Context& host_;
  std::filesystem::path model_;
  std::map<std::filesystem::path, Index> taken_;
  std::map<std::tuple<std::filesystem::path, Index, Type, Index>, Constant> read_;
};

}  // namespace ferry::network

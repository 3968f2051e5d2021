#include "lib/checkpoint/tensor_index.hpp"

#include "lib/checkpoint/gguf.hpp"
#include "lib/checkpoint/names.hpp"
#include "lib/checkpoint/safetensors.hpp"
#include "offload/text.hpp"

namespace ferry {

TensorIndex::TensorIndex(std::filesystem::path model) : model_(std::move(model)) {
  const auto file = find_gguf(model_);
  for (auto& [name, tensor] : file ? read_gguf_tensors(*file, files_) : read_safetensors(model_, files_)) {
    if (const Tensor* first = find(name))
      fail("{}: tensor {} is there twice: also as {} in {}", first->file.string(), excerpt(first->name),
           excerpt(tensor.name), tensor.file.string());
    nested_ |= tensor.name.find(kLanguageModel) != std::string::npos;
    tensors_.emplace(name, std::move(tensor));
  }
  for (auto& [name, tensor] : tensors_) tensor.name = name;
}

// A few runs of each tensor, or one where there are so many that seeking would take long.
std::uint64_t TensorIndex::fingerprint() const {
  constexpr Index kRunBytes = 256;
  const Index runs = tensors_.size() > 16384 ? 1 : 4;
  std::string samples;
  for (const auto& [name, tensor] : tensors_) {
    samples = fmt::format("{} {} {} {}", std::hash<std::string>{}(samples), name, tensor.dtype, describe(tensor.shape));
    const InputFile file{tensor.file};
    const Index bytes = std::min(kRunBytes, tensor.bytes);
    for (Index run = 0; run < runs; ++run)
      samples += file.read_text(tensor.offset + (tensor.bytes - bytes) * run / std::max<Index>(runs - 1, 1), bytes);
  }
  return std::hash<std::string>{}(samples);
}

std::string TensorIndex::published_name(const std::string& name) const {
  return nested_ && (name.starts_with("model.") || name.starts_with("lm_head.")) ? std::string{kLanguageModel} + name
                                                                                 : name;
}

const Tensor* TensorIndex::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : &found->second;
}

const Tensor& TensorIndex::at(const std::string& name) const {
  const Tensor* tensor = find(name);
  if (!tensor) fail("{}: tensor {} is missing", model_.string(), name);
  return *tensor;
}

}  // namespace ferry

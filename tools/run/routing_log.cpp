#include "tools/run/routing_log.hpp"

#include "lib/model/config.hpp"
#include "offload/text.hpp"

namespace ferry::tools {

RoutingLog::RoutingLog(const std::filesystem::path& path, const std::filesystem::path& model)
    : file_(path, {{"a routing file", [](const auto& file) { return is_marked(file, "{", "\"ferry_routing\":"); }}}) {
  const Config config = read_config(model);
  const auto* experts = config.find<RoutedExpertsConfig>();
  if (!experts) fail("{}: the model has no experts, so there is no routing to save", model.string());
  counts_ = {experts->count, experts->a_token};
}

void RoutingLog::take(Index layer, std::span<const std::int32_t> ids) {
  std::vector<Index>& counts = counts_.layers.try_emplace(layer, counts_.experts).first->second;
  for (const std::int32_t id : ids) ++counts.at(id);
  if (layer == counts_.layers.begin()->first) counts_.tokens += std::ssize(ids) / counts_.experts_a_token;
}

void RoutingLog::finish() {
  file_.append(to_json_text(counts_));
  file_.finish();
}

}  // namespace ferry::tools

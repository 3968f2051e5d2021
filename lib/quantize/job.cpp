#include "lib/quantize/job.hpp"

#include <algorithm>

#include "lib/checkpoint/quantization.hpp"
#include "lib/model/load/inventory.hpp"
#include "lib/quantize/calibrator.hpp"
#include "lib/quantize/destination.hpp"
#include "lib/quantize/quark.hpp"
#include "lib/quantize/report.hpp"
#include "lib/quantize/side_files.hpp"

namespace ferry::quantizer {
namespace {

namespace fs = std::filesystem;

// What a finished shard leaves for the report, in a file of its own.
struct Outcome {
  Squares squares;
  Index tokens = -1;  // of calibration, that were routed to the item's expert
};

WatchedFiles watch_folder(const fs::path& folder) {
  WatchedFiles files;
  for (const fs::path& name : visible_files(folder))
    if (std::error_code ignored; is_regular_file(folder / name, ignored)) files.add(folder / name);
  return files;
}

class Run {
 public:
  Run(Context& ctx, const Job& job)
      : ctx_(ctx),
        job_(job),
        source_(watch_folder(job.model)),
        config_(read_model_config(job.model)),
        tensors_(job.model),
        converter_(ctx, config_.fp8_block, job.rule) {
    if (config_.hyper) fail("{}: a {} model cannot be quantised", job.model.string(), config_.model_type);
    internal::check_weights(config_, tensors_);
    plan_ = make_plan(config_, tensors_, job.rest_fp8, job.wide_mlps);
    side_files_ = find_side_files(job.model, tensors_, plan_.notices);
    const Index given = std::ssize(job.calibration);
    const Index used = plan_.last_quantized_layer < 0 ? 0 : std::min(given, most_calibration_tokens(config_));
    tokens_ = std::span{job.calibration}.first(used);
    if (used < given)
      plan_.notices.push_back(
          used == 0 ? "the calibration tokens are not needed"
                    : fmt::format("only the first {} calibration tokens are used, to bound memory", used));
    for (const Shard& shard : plan_.shards)
      for (const Item& item : shard.items) total_ += item.source_bytes();
  }

  std::string run() {
    std::vector<fs::path> names{"config.json", kIndexFile};
    names.insert(names.end(), side_files_.begin(), side_files_.end());
    for (const Shard& shard : plan_.shards) names.emplace_back(shard.file);
    Destination out{job_, std::move(names), recipe()};
    for (const std::string& text : plan_.notices) job_.notice(text);
    try {
      if (!out.complete()) write_missing(out);
    } catch (const Error&) {
      source_.check();  // which would be the cause
      throw;
    }
    source_.check();
    const std::string table = report(out);
    out.publish();
    return table;
  }

 private:
  Json record() const {
    Json copied = Json::object();
    for (const fs::path& name : side_files_) copied[name.string()] = file_size(job_.model / name);
    return {{"ferry", {{"format", kCheckpointFormat}, {"method", job_.method}, {"calibration_tokens", tokens_.size()}}},
            {"ferry_copied", copied}};
  }

  // The source's files stand for their content by their sizes and times.
  std::string recipe() const {
    std::string text = fmt::format("{} {} {} {}\n", version(), job_.method, job_.rest_fp8, job_.wide_mlps);
    for (const fs::path& name : visible_files(job_.model))
      if (std::error_code ignored; is_regular_file(job_.model / name, ignored))
        text += fmt::format("{} {} {}\n", name.string(), file_size(job_.model / name),
                            last_write_time(job_.model / name).time_since_epoch().count());
    return text.append(bytes_of(tokens_));
  }

  std::vector<Tensor> outputs(const Shard& shard) const {
    std::vector<Tensor> all;
    for (const Item& item : shard.items) std::ranges::move(item.outputs(config_.fp8_block), std::back_inserter(all));
    return all;
  }

  void write_missing(const Destination& out) {
    std::vector<const Shard*> missing;
    Index needed = 0;
    for (const Shard& shard : plan_.shards) {
      if (is_present(out.staged(shard.file))) {
        for (const Item& item : shard.items) done_ += item.source_bytes();
        continue;
      }
      missing.push_back(&shard);
      for (const Tensor& tensor : outputs(shard)) needed += tensor.bytes;
    }
    if (missing.size() < plan_.shards.size())
      job_.notice(fmt::format("resuming: {} of {} files are written", plan_.shards.size() - missing.size(),
                              plan_.shards.size()));
    // Some file systems report no size at all.
    std::error_code unknown;
    if (const fs::space_info disk = space(out.staged(""), unknown);
        !unknown && disk.capacity > 0 && disk.available < std::uintmax_t(needed))
      fail("{}: the disk is too full: {} are needed, and {} are free", job_.out.string(), describe_bytes(needed),
           describe_bytes(Index(disk.available)));

    for (const fs::path& name : side_files_) carry_over(job_.model / name, out.staged(name));
    write_file(out.staged(kIndexFile), index_text(plan_, config_.fp8_block));
    write_file(out.staged("config.json"), quark_config_text(job_.model, plan_, config_.fp8_block, record()));
    std::optional<Calibrator> calibrator;
    if (!tokens_.empty()) calibrator.emplace(ctx_, config_, tensors_, tokens_, out.note("calibration"));
    for (const Shard* shard : missing) {
      const bool calibrated = calibrator && shard->layer >= 0 && shard->layer <= plan_.last_quantized_layer;
      write_shard(*shard, calibrated ? &*calibrator : nullptr, out);
    }
  }

  void write_shard(const Shard& shard, Calibrator* calibrator, const Destination& out) {
    const auto experts = calibrator ? calibrator->importance(shard.layer) : std::vector<internal::Importance>{};
    ShardFile file{out.staged(shard.file), outputs(shard)};
    std::vector<Outcome> outcomes(shard.items.size());
    for (std::size_t i = 0; i < shard.items.size(); ++i) {
      const Item& item = shard.items[i];
      std::span<const float> importance;
      if (calibrator && item.action == Action::to_mxfp4) {
        const internal::Importance& expert = experts.at(item.expert);
        importance = item.part == Component::expert_down ? expert.inner : expert.hidden;
        outcomes[i].tokens = expert.tokens;
      }
      outcomes[i].squares = converter_.convert(item, importance, file);
      job_.progress(done_ += item.source_bytes(), total_);
    }
    if (calibrator) calibrator->check();  // only now, so that a bad weight is named as the cause
    source_.check();
    write_file(out.note(shard.file), bytes_of(outcomes));
    file.finish();
    if (calibrator && shard.layer < plan_.last_quantized_layer) calibrator->save();
  }

  std::string report(const Destination& out) const {
    Report report;
    Index experts = 0, starved = 0;
    for (const Shard& shard : plan_.shards) {
      std::vector<Outcome> outcomes(shard.items.size());
      InputFile{out.note(shard.file)}.read(0, std::ssize(bytes_of(outcomes)), outcomes.data());
      for (std::size_t i = 0; i < outcomes.size(); ++i) {
        report.add(shard.items[i], config_.fp8_block, outcomes[i].squares);
        if (shard.items[i].part != Component::expert_down || outcomes[i].tokens < 0) continue;
        ++experts;
        starved += outcomes[i].tokens < internal::kLeastExpertTokens;
      }
    }
    if (starved > 0)
      job_.notice(fmt::format("{} of {} experts got fewer than {} calibration tokens, and were shown others too",
                              starved, experts, internal::kLeastExpertTokens));
    return report.table();
  }

  Context& ctx_;
  const Job& job_;
  const WatchedFiles source_;
  const Config config_;
  const TensorIndex tensors_;
  Converter converter_;
  Plan plan_;
  std::vector<fs::path> side_files_;
  std::span<const std::int32_t> tokens_;
  Index done_ = 0, total_ = 0;
};

}  // namespace

std::string run_job(Context& ctx, const Job& job) try {
  return Run{ctx, job}.run();
} catch (const fs::filesystem_error& error) {
  fail("{}: {}", (error.path1().empty() ? job.out : error.path1()).string(), error.code().message());
}

}  // namespace ferry::quantizer

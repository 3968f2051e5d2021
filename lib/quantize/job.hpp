// A run of ferry-quantize.
#pragma once

#include <ferry/formats.hpp>

#include <filesystem>
#include <string>
#include <vector>

namespace ferry::quantizer {

struct Job {
  std::filesystem::path model, out, calibration_file;
  std::string method;  // its name, for the record
  ScaleRule rule = ScaleRule::least_error;
  std::vector<std::int32_t> calibration;  // checked ids; none unless the search is weighted
  bool rest_fp8 = false, wide_mlps = false, overwrite = false;
  std::function<void(const std::string& text)> notice;
  std::function<void(Index done, Index total)> progress;  // in bytes of the source
};

/// Writes the checkpoint, or what an earlier run of the same job left to write, and gives the report.
std::string run_job(Context& ctx, const Job& job);

}  // namespace ferry::quantizer

// What the doctor writes: its report for people and for scripts, and snapshots.
#pragma once

#include <filesystem>
#include <stdexcept>

#include "offload/doctor/findings.hpp"

namespace ferry::doctor {

std::string text_report(const Node& node, const std::vector<Finding>& findings);
std::string json_report(const Node& node, const std::vector<Finding>& findings);

std::string snapshot_text(const Facts& facts);
bool is_snapshot(const std::filesystem::path& path);
/// Throws std::runtime_error, naming the file and what is wrong with it.
Facts load_snapshot(const std::string& path);

// The words of both reports, indexed by Severity and by State.
inline constexpr std::array severity_names = {"note", "warning", "error"};
inline constexpr std::array status_names = {"healthy", "warnings", "cannot offload"};
inline constexpr std::array state_names = {"unchecked", "ok", "hidden", "lost"};

/// The GPUs whose architecture and features, as this process sees them, suit the image.
std::vector<int> gpus_for(const Node& node, const Image& image);

}  // namespace ferry::doctor

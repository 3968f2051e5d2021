#pragma once

#include "fake_elf.hpp"
#include "offload/doctor/findings.hpp"
#include "offload/doctor/gather.hpp"

namespace ferry::doctor::test {

/// A file of the build or bundle that this test program is in, such as "bin/ferry-doctor".
std::string built(const std::string& relative);
std::string contents(const std::string& path);

/// A healthy node in a temporary folder, for a test to break: root/ stands for /, lib/ has the fake runtimes and
/// shadows any real ones, and libexec/ has the fake kernels. Paths are relative to that folder.
class FakeNode {
 public:
  /// `gpus` is such as "gfx90a gfx90a" or "sm_90". GPU i is on bus 0x10 * (i + 1), behind a root port of its own.
  explicit FakeNode(const std::string& gpus);
  FakeNode(const FakeNode&) = delete;
  FakeNode& operator=(const FakeNode&) = delete;
  ~FakeNode();

  std::string path(const std::string& relative) const { return directory_ + "/" + relative; }
  void write(const std::string& relative, const std::string& text);
  void append(const std::string& relative, const std::string& text);
  void link(const std::string& relative, const std::string& target);
  void remove(const std::string& relative);
  /// Writes the program to inspect.
  void program(const std::vector<Section>& sections, const Strings& needed = {}, const std::string& run_path = "");
  /// Moves both GPUs below one switch, whose ports have this configuration space.
  void share_switch(const std::string& config);
  /// Makes the probes see an error that a test cannot arrange: root is refused nothing, and has no cgroup.
  void pretend(const std::string& question, int error, const std::string& text = "");
  /// Makes the probes miss a library, which the machine under test may really have.
  void lose(const std::string& library) { lost_.push_back(library); }

  /// Makes the probes see this limit, by its flag of ulimit, in place of the test's own.
  void limit(const std::string& flag, const std::string& value) {
    limits_.push_back({"limit", {{"flag", flag}, {"value", value}}});
  }

  /// Makes a probe end so, with nothing found.
  void end(const std::string& probe, Probe::End how, int code, const std::string& log = "") {
    ended_[probe] = {how, code, {}, log};
  }

  /// Makes the probe of Vulkan give these records, and the diagnosis that of --vulkan.
  void show_vulkan(std::vector<Record> records) {
    records.push_back({"done", {}});
    ended_["vulkan"] = {.records = std::move(records)}, of_vulkan = true;
  }

  Facts facts() const;
  std::string& operator[](const std::string& variable) { return options.environment[variable]; }

  Options options;
  std::optional<int> expected_gpus;
  bool of_vulkan = false;

 private:
  void add_to_bus(int index, const std::string& above, bool amd);
  void add_amd(int index, const std::string& arch, int gpus);
  void add_nvidia(int index, const std::string& arch);

  std::string directory_;
  std::map<std::string, File> pretended_;
  std::map<std::string, Probe> ended_;
  Strings lost_;
  std::vector<Record> limits_;
};

/// The folders of GPU `index`.
std::string kfd(int index);
std::string pci(int index);

}  // namespace ferry::doctor::test

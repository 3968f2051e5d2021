#include <cerrno>
#include <cstdio>

#include "offload/doctor/gather.hpp"
#include "offload/doctor/report.hpp"
#include "offload/files/output_file.hpp"
#include "tools/command_line.hpp"

namespace doctor = ferry::doctor;

namespace {

int run(int argc, char** argv) {
  doctor::Options options = doctor::Options::of_this_process();
  std::string snapshot, replay;
  bool json = false, vulkan = false;
  CLI::App app("Finds out why this node, or a program on it, does not offload to its GPUs.", "ferry-doctor");
  app.footer("Exit status: 0 healthy, 1 warnings, 2 cannot offload, 3 misuse.");
  app.set_version_flag("--version", "ferry-doctor " FERRY_DOCTOR_VERSION);
  app.add_flag("--json", json, "Print the report as JSON");
  CLI::Option* of_vulkan = app.add_flag("--vulkan", vulkan, "Judge Vulkan's devices, in place of OpenMP's");
  std::optional<int> expected_gpus;
  app.add_option("--expect-gpus", expected_gpus, "Fail unless this many GPUs work")
      ->check(CLI::Range(1, 1024))
      ->option_text("N");
  const CLI::Validator named([](const std::string& path) { return path.empty() ? "the name is empty" : ""; }, "");
  CLI::Option* const probing[] = {
      app.add_option("BINARY", options.binary, "A program or library whose device code to check; it is not run")
          ->check(CLI::ExistingPath)
          ->option_text(" "),
      app.add_option("--root", options.root, "Read sys/, proc/ and dev/ under DIR")
          ->check(CLI::ExistingDirectory)
          ->option_text("DIR"),
      app.add_option("--snapshot", snapshot, "Also save the facts, without user or host names")
          ->check(named)
          ->option_text("FILE"),
      app.add_option("--timeout", options.seconds, "Take a step as hung after this long (default 15)")
          ->check(CLI::Range(1, 3600))
          ->option_text("SECONDS")};
  CLI::Option* replaying =
      app.add_option("--replay", replay, "Report on a snapshot, and probe nothing")->check(named)->option_text("FILE");
  for (CLI::Option* option : probing) replaying->excludes(option);
  of_vulkan->excludes(probing[0]);
  try {
    ferry::tools::parse(app, argc, argv);
  } catch (const CLI::ParseError& problem) {
    return app.exit(problem) == 0 ? 0 : doctor::misuse_status;
  }

  std::optional<ferry::OutputFile> saved;
  if (!snapshot.empty()) saved.emplace(snapshot, ferry::OutputKind{"a snapshot", doctor::is_snapshot});
  ferry::check_outputs_apart(std::array<std::filesystem::path, 1>{snapshot},
                             std::array<std::filesystem::path, 1>{options.binary});
  const doctor::Facts facts = replay.empty() ? doctor::gather(options) : doctor::load_snapshot(replay);
  const doctor::Node node(facts);
  const std::vector<doctor::Finding> findings =
      (vulkan ? doctor::diagnose_vulkan : doctor::diagnose)(node, expected_gpus);
  const std::string report = json ? doctor::json_report(node, findings) : doctor::text_report(node, findings);
  if (std::fputs(report.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
    throw std::runtime_error("cannot write the report: " + doctor::error_text(errno));
  if (saved) saved->append(doctor::snapshot_text(doctor::anonymised(facts, options))), saved->finish();
  return static_cast<int>(doctor::worst(findings));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc > 1 && argv[1] == doctor::probe_flag) doctor::serve_probe({argv + 2, argv + argc});
    return run(argc, argv);
  } catch (const std::exception& problem) {
    std::fprintf(stderr, "ferry-doctor: %s\n", problem.what());
    return doctor::misuse_status;
  }
}

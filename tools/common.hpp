// What the programs share: how they end, and how they name a device.
#pragma once

#include <ferry/context.hpp>

#include <fmt/core.h>
#include <CLI/CLI.hpp>

#include <csignal>
#include <cstdio>
#include <new>

namespace ferry::tools {

constexpr int kFailure = 1, kMisuse = 2;

/// Parses the arguments and runs `body`. Every failure becomes a message and a status.
template <class Body>
int run_program(CLI::App& app, int argc, char** argv, Body body) {
  // A closed pipe or a full quota is then an error like any other.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  const std::string name = app.get_name();
  try {
    app.set_version_flag("--version", name + " " + std::string{version()});
    app.parse(argc, argv);
    return body();
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    std::fprintf(stderr, "%s: %s\nSee %s --help.\n", name.c_str(), error.what(), name.c_str());
    return kMisuse;
  } catch (const std::bad_alloc&) {
    std::fprintf(stderr, "%s: out of host memory\n", name.c_str());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", name.c_str(), error.what());
  }
  return kFailure;
}

inline void add_device_options(CLI::App& app, std::string& device, Kernels& kernels) {
  device = "auto";
  app.add_option("--device", device, "auto, host or gpu:N (auto)")->type_name("DEVICE");
  const auto choose = [&kernels](const std::string& name) {
    kernels = name == "tuned" ? Kernels::tuned : name == "portable" ? Kernels::portable : Kernels::automatic;
  };
  app.add_option_function<std::string>("--kernels", choose, "With tuned, a kernel that declines is an error (auto)")
      ->check(CLI::IsMember({"auto", "portable", "tuned"}));
}

inline std::string describe_device(const Context& ctx) {
  const DeviceInfo& info = ctx.info();
  if (!ctx.device().is_gpu()) return fmt::format("host ({}, {} threads)", info.architecture, info.compute_units);
  return fmt::format("gpu:{} ({}, {}{}{})", ctx.device().number(), info.name, info.architecture,
                     info.pci_address.empty() ? "" : ", PCI ", info.pci_address);
}

/// Says on standard error which device it is, and why "auto" found no GPU.
inline void announce(const Context& ctx, const DeviceChoice& choice, bool automatic, std::string_view prefix = {}) {
  fmt::print(stderr, "{}device: {}{}{}\n", prefix, describe_device(ctx), automatic ? ", chosen by auto" : "",
             choice.reason.empty() ? "" : " since " + choice.reason);
}

}  // namespace ferry::tools

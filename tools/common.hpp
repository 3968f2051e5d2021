// What the programs share: how they end, and how they name a device.
#pragma once

#include <ferry/context.hpp>

#include <fmt/core.h>
#include <omp.h>

#include <cstdio>
#include <new>

#include "tools/command_line.hpp"

namespace ferry::tools {

constexpr int kFailure = 1, kMisuse = 2;

/// Parses the arguments and runs `body`. Every failure becomes a message and a status.
template <class Body>
int run_program(CLI::App& app, int argc, char** argv, Body body) {
  const std::string name = app.get_name();
  try {
    app.set_version_flag("--version", name + " " + std::string{version()});
    parse(app, argc, argv);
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

inline CLI::Option* add_threads_option(CLI::App& app) {
  // A team of more threads than processors would only wait for itself.
  const auto set = [](int threads) { omp_set_num_threads(std::min(threads, omp_get_num_procs())); };
  return app.add_option_function<int>("--threads", set, "The most threads on the host (as OpenMP has it)")
      ->option_text("N")
      ->check(CLI::Range(1, INT32_MAX));
}

inline void add_device_options(CLI::App& app, std::string& device, Kernels& kernels) {
  device = "auto";
  app.add_option("--device", device, "auto, host, gpu:N or vulkan:N (auto)")->type_name("DEVICE");
  const auto choose = [&kernels](const std::string& name) {
    kernels = name == "tuned" ? Kernels::tuned : name == "portable" ? Kernels::portable : Kernels::automatic;
  };
  app.add_option_function<std::string>("--kernels", choose, "With tuned, a kernel that declines is an error (auto)")
      ->check(CLI::IsMember({"auto", "portable", "tuned"}));
}

inline std::string describe_device(const Context& ctx) {
  const DeviceInfo& info = ctx.info();
  if (!ctx.device().is_gpu()) return fmt::format("host ({}, {} threads)", info.architecture, info.compute_units);
  return fmt::format("{} ({}, {}{}{})", name_of(ctx.device()), info.name, info.architecture,
                     info.pci_address.empty() ? "" : ", PCI ", info.pci_address);
}

/// Says on standard error which device it is, and why "auto" found no GPU.
inline void announce(const Context& ctx, const DeviceChoice& choice, bool automatic, std::string_view prefix = {}) {
  fmt::print(stderr, "{}device: {}{}{}\n", prefix, describe_device(ctx), automatic ? ", chosen by auto" : "",
             choice.reason.empty() ? "" : " since " + choice.reason);
}

}  // namespace ferry::tools

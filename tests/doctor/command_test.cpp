// The program as a user or a script meets it.
#include <nlohmann/json.hpp>

#include "fake_node.hpp"
#include "offload/doctor/child.hpp"
#include "support/catch.hpp"

using namespace ferry::doctor;
using namespace ferry::doctor::test;
using Json = nlohmann::json;

namespace {

// Runs a copy of the doctor from the node's folder, so that it must find the kernels there.
struct Command : FakeNode {
  explicit Command(const std::string& gpus) : FakeNode(gpus) {
    write("bin/ferry-doctor", contents(built("bin/ferry-doctor")));
  }

  Probe run(Strings arguments) const {
    arguments.insert(arguments.begin(), options.doctor);
    return run_child(arguments, options.environment, 300);
  }
};

}  // namespace

TEST_CASE("the exit status tells healthy, warnings and cannot offload apart", "[doctor]") {
  Command node("sm_90");
  const auto expect = [&](int code, const std::string& status) {
    const Probe result = node.run({"--root", node.path("root")});
    INFO(result.log);
    CHECK(result.code == code);
    CHECK(result.log.ends_with("status: " + status + "\n"));
  };
  expect(0, "healthy");
  node["CUDA_LAUNCH_BLOCKING"] = "1";
  expect(1, "warnings");
  node["CUDA_VISIBLE_DEVICES"] = "";
  expect(2, "cannot offload");
}

TEST_CASE("a prologue learns whether all GPUs work, and on which host and rank", "[doctor]") {
  Command node("sm_90 sm_90");
  node["SLURM_PROCID"] = "0";
  node["PMI_RANK"] = "7";
  const auto [expected, code] = GENERATE(table<std::string, int>({{"1", 1}, {"2", 0}, {"3", 2}}));
  const Probe result = node.run({"--json", "--root", node.path("root"), "--expect-gpus", expected});
  CHECK(result.code == code);
  CHECK(contains(result.log, "gpu-count") == (code != 0));
  const Json report = Json::parse(result.log);
  CHECK(report.value("rank", -1) == 7);
  CHECK(report.value("host", "") + "\n" == contents("/proc/sys/kernel/hostname"));
}

TEST_CASE("misuse ends with status 3 and says what is wrong", "[doctor]") {
  Command node("");
  node.write("newer", R"({"ferry_doctor_snapshot": 2})");
  node.write("cut", R"({"ferry_doctor_snapshot": 1, "root": ")");
  node.write("wrong", R"({"ferry_doctor_snapshot": 1, "root": 5})");
  node.write("report", R"({"gpus": []})");
  node.write("deep", std::string(100'000, '['));
  const std::vector<std::pair<Strings, std::string>> cases = {
      {{"--fast"}, "--fast"},
      {{"--root", node.path("absent")}, node.path("absent")},
      {{node.path("absent")}, node.path("absent")},
      {{"--timeout", "0"}, "--timeout"},
      {{"--replay", node.path("newer"), "--root", node.path("root")}, "excludes"},
      {{"--replay", node.path("newer")}, "version 2"},
      {{"--replay", node.path("cut")}, "damaged"},
      {{"--replay", node.path("wrong")}, "damaged"},
      {{"--replay", node.path("deep")}, "damaged"},
      {{"--replay", node.path("report")}, "not a snapshot"},
      {{"--replay", node.path("absent")}, "cannot be read"},
      {{"--root", node.path("root"), "--snapshot", node.path("absent/file")}, "cannot write"}};
  for (const auto& [arguments, message] : cases) {
    const Probe result = node.run(arguments);
    INFO(join(arguments, " ") << "\n" << result.log);
    CHECK(result.code == 3);
    CHECK(contains(result.log, message));
  }
}

TEST_CASE("the JSON report shows each GPU through the layers, and where each image fits", "[doctor]") {
  Command node("gfx90a sm_90");
  node.append(kfd(0) + "/properties", "p2p_links_count 0\n");
  node["CUDA_VISIBLE_DEVICES"] = "\"caf\xc3\xa9\xff";
  node["HIP_VISIBLE_DEVICES"] = "0";
  node.write("odd\xff", host_elf({openmp({cubin(90), code_object(gfx90a), code_object(gfx942)})}));
  Json report = Json::parse(node.run({"--json", "--root", node.path("root"), node.path("odd\xff")}).log);

  CHECK(report["gpus"][0].dump() == Json::parse(R"({
    "vendor": "amd", "name": null, "arch": "gfx90a", "compute_units": 104, "wave_width": 64,
    "memory_bytes": 68702699520, "pci": "0000:10:00.0", "uuid": "GPU-000000000000abc0",
    "layers": {"pci": "ok", "driver": "ok", "runtime": "ok", "openmp": "ok", "kernel": "ok"},
    "capabilities": {"teams": "pass", "reductions": "pass", "atomics": "pass", "declare_variant": "pass",
      "nowait": "pass", "interop": "pass", "shared_memory": "pass", "host_memory": "pass", "device_copy": "pass"}
  })")
                                        .dump());
  Json& hidden = report["gpus"][1];
  CHECK(cat(hidden["arch"].dump(), hidden["compute_units"].dump(), hidden["layers"]["runtime"].dump()) ==
        R"("sm_90"132"hidden")");

  Strings images;
  for (Json& image : report["images"]) images.push_back(image["arch"].dump() + image["gpus"].dump());
  CHECK(join(images) == R"("sm_90"[1], "gfx90a"[0], "gfx942"[])");
  CHECK(report["images"][0].value("file", "") == node.path("odd\xef\xbf\xbd"));

  CHECK(report.value("status", "") == "warnings");
  REQUIRE(report["findings"].size() == 1);
  const Json& finding = report["findings"][0];
  CHECK(cat(finding.value("id", ""), " ", finding.value("severity", "")) == "gpus-hidden warning");
  CHECK(finding.value("cause", "").starts_with("CUDA_VISIBLE_DEVICES=$'\"caf\xc3\xa9\\xff'"));
  CHECK(finding.value("fix", "") == "unset CUDA_VISIBLE_DEVICES");
}

TEST_CASE("a snapshot holds no names or secrets, and replays without its node", "[doctor]") {
  Command node("sm_90");
  node["USER"] = "loginname";
  node["HOSTNAME"] = "nid0042.cluster.example";
  node["HOME"] = "/nfs/private";
  node["CUDA_API_TOKEN"] = "password";
  node["LD_LIBRARY_PATH"] += ":/nfs/private/lib:/home/colleague/lib:/scratch/nid0042/lib";
  node.write("loginname2/program", host_elf({openmp({cubin(80)})}));
  const Probe live = node.run(
      {"--json", "--root", node.path("root"), "--snapshot", node.path("saved"), node.path("loginname2/program")});
  const std::string saved = contents(node.path("saved"));
  for (const char* secret : {"loginname", "nid0042", "private", "password", "colleague", "buildhost"}) {
    INFO(secret);
    CHECK_FALSE(contains(saved, secret));
  }

  for (const char* folder : {"root", "lib", "libexec", "loginname2"}) node.remove(folder);
  node["OMP_TARGET_OFFLOAD"] = "disabled";
  const Probe replayed = node.run({"--json", "--replay", node.path("saved")});
  CHECK(replayed.code == 2);
  Json before = Json::parse(live.log), after = Json::parse(replayed.log);
  CHECK(after["host"].is_null());
  CHECK(after["gpus"].dump() == before["gpus"].dump());
  REQUIRE(after["findings"].size() == 1);
  CHECK(after["findings"][0].value("id", "") == "arch-mismatch");
}

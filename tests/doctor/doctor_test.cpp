#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "offload/doctor/child.hpp"
#include "offload/doctor/probes/images.hpp"
#include "offload/doctor/probes/probes.hpp"
#include "offload/doctor/report.hpp"
#include "offload/files/output_file.hpp"
#include "scenarios.hpp"
#include "support/catch.hpp"

using namespace ferry::doctor;
using namespace ferry::doctor::test;

namespace {

std::string summary(const std::vector<Finding>& findings) {
  Strings names;
  for (const Finding& finding : findings)
    names.push_back(cat(severity_names[static_cast<int>(finding.severity)], " ", finding.id));
  return join(names);
}

void play(const Scenario& scenario) {
  FakeNode fake(scenario.gpus);
  for (const std::string& variable : split(scenario.variables, ';'))
    fake[variable.substr(0, variable.find('='))] = variable.substr(variable.find('=') + 1);
  if (scenario.change) scenario.change(fake);
  const auto judge = fake.of_vulkan ? diagnose_vulkan : diagnose;
  const Facts facts = fake.facts();
  const Node node(facts);
  const std::vector<Finding> findings = judge(node, fake.expected_gpus);
  const std::string report = text_report(node, findings);
  INFO(scenario.claim << "\n" << report);
  CHECK(summary(findings) == scenario.expected);
  const std::string first = findings.empty() ? "" : cat(findings[0].cause, "\n", findings[0].fix);
  for (const std::string& mention : split(scenario.mentions, '|')) {
    const std::string wanted = join(split(mention, '@'), directory_of(fake.path("")));
    CAPTURE(wanted);
    CHECK(contains(first, wanted));
  }

  ferry::write_file(fake.path("snapshot"), snapshot_text(facts));
  const Facts replayed = load_snapshot(fake.path("snapshot"));
  const Node again(replayed);
  CHECK(text_report(again, judge(again, fake.expected_gpus)) == report);
}

Strings outcomes(const Capabilities& capabilities) {
  Strings result;
  for (const Cell& cell : capabilities) result.push_back(cell.outcome);
  return result;
}

}  // namespace

TEST_CASE("each fault of a node gives its findings and no others, live and replayed", "[doctor]") {
  for (const Scenario& scenario : node_scenarios()) play(scenario);
}

TEST_CASE("each fault of a binary gives its findings and no others, live and replayed", "[doctor]") {
  for (const Scenario& scenario : binary_scenarios()) play(scenario);
}

TEST_CASE("each fault of Vulkan gives its findings and no others, live and replayed", "[doctor]") {
  for (const Scenario& scenario : vulkan_scenarios()) play(scenario);
}

TEST_CASE("every finding has a scenario that raises it", "[doctor]") {
  Strings raised;
  for (const auto& table : {node_scenarios(), binary_scenarios(), vulkan_scenarios()})
    for (const Scenario& scenario : table)
      for (const std::string& finding : split(scenario.expected, ',')) raised.push_back(words(finding).back());
  for (const std::string_view id : finding_ids) {
    INFO(std::string(id));
    CHECK(is_among(raised, id));
  }
}

TEST_CASE("the capability table goes on after a crash or a hang", "[doctor]") {
  const std::string outcome = GENERATE("crash", "hang");
  FakeNode fake("sm_90 sm_90");
  fake["FAKE_CELL"] = "0 atomics " + outcome;
  if (outcome == "hang") fake.options.seconds = 3;
  const Facts facts = fake.facts();
  const Node node(facts);
  Strings expected(check_names.size(), "pass");
  CHECK(outcomes(node.gpus.at(1).capabilities) == expected);
  expected[2] = outcome;
  CHECK(outcomes(node.gpus.at(0).capabilities) == expected);
}

TEST_CASE("a file that blocks its reader becomes a finding, and the scan goes on", "[doctor]") {
  FakeNode fake("gfx90a");
  fake.options.seconds = 3;
  // A write lease makes another process's open() wait, as a wedged driver does.
  const std::string path = fake.path("root/proc/sys/kernel/osrelease");
  std::signal(SIGIO, SIG_IGN);
  const int holder = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (fcntl(holder, F_SETLEASE, F_WRLCK) != 0) {
    close(holder);
    SKIP("this file system has no leases");
  }
  const Facts facts = fake.facts();
  const Node node(facts);
  const std::vector<Finding> findings = diagnose(node);
  REQUIRE(summary(findings) == "warning file-unreadable");
  CHECK(contains(findings[0].cause, path + " did not answer"));
  CHECK(node.gpus.size() == 1);
  close(holder);
}

TEST_CASE("a child's end is seen while its own child holds the pipe", "[doctor]") {
  const Probe probe = run_child({"/bin/sh", "-c", "sleep 600 & printf 'no newline'; exit 7"}, own_environment(), 300);
  CHECK(probe.fate() == "ended with status 7, saying \"no newline\"");
}

TEST_CASE("published KFD topologies are read rightly", "[doctor]") {
  const std::string samples = own_environment()["FERRY_TEST_DATA"] + "/kfd-topologies";
  if (real_path(samples).empty()) SKIP("FERRY_TEST_DATA has no kfd-topologies folder");
  struct Sample {
    const char *name, *kinds, *first_address, *findings;
    std::size_t gpus;
  };
  const Sample sample =
      GENERATE(Sample{"mi210-8gpu-2hives", "gfx90a 104 64", "0000:63:00.0", "", 8},
               Sample{"mi300x-cpx", "gfx942 38 64", "0000:05:00.0", "note partitioned", 63},
               Sample{"mi308x-partitioned", "gfx942 20 64", "0000:0a:00.0", "note partitioned", 32},
               Sample{"vega10-old-kernel", "gfx900 64 64", "0000:19:00.0", "", 2},
               Sample{"radeon-mixed-3gpu", "gfx906 60 64, gfx1102 28 32, gfx1032 32 32", "0000:63:00.0",
                      "warning mixed-gpus, note rare-arch", 3},
               Sample{"single-nodes", "gfx942 304 64, gfx1201 64 32", "0000:26:00.0", "warning mixed-gpus", 2});
  INFO(sample.name);
  FakeNode fake("");
  fake.link("root/sys/class/kfd/kfd/topology", real_path(cat(samples, "/", sample.name)));
  fake.write("root/dev/kfd", "");
  for (int minor = 128; minor < 200; ++minor) fake.write(cat("root/dev/dri/renderD", minor), "");
  const Facts facts = fake.facts();
  const Node node(facts);
  REQUIRE(node.gpus.size() == sample.gpus);
  Strings kinds;
  for (const Gpu& gpu : node.gpus) add_once(kinds, cat(gpu.arch, " ", gpu.compute_units, " ", gpu.wave_width));
  CHECK(join(kinds) == sample.kinds);
  CHECK(node.gpus[0].pci == sample.first_address);
  CHECK(node.gpus.back().node - node.gpus[0].node >= static_cast<int>(sample.gpus) - 1);  // 9 comes before 10

  std::vector<Finding> findings = diagnose(node);
  std::erase_if(findings, [](const Finding& finding) {  // the samples come with no runtime
    return finding.id == "runtime-lost-gpu" || finding.id == "kernels-not-built";
  });
  CHECK(summary(findings) == sample.findings);
}

TEST_CASE("the real kernels list the architectures they were built for, and pass on the devices here", "[doctor]") {
  const Strings built_for = words(FERRY_DOCTOR_TEST_ARCHS);
  if (built_for.empty()) SKIP("this build has no offload");
  Options options = Options::of_this_process();
  options.doctor = built("bin/ferry-doctor");
  options.seconds = 120;
  const Facts facts = gather(options);
  const Node node(facts);
  CHECK(node.helper_images.size() == built_for.size());
  for (const Image& image : node.helper_images) CHECK(is_among(built_for, image.arch));
  for (const Gpu& gpu : node.gpus)
    for (const Cell& cell : gpu.capabilities) {
      INFO(cell.outcome << " " << (cell.probe ? cell.probe->fate() : ""));
      CHECK(is_among({"", "pass", "not built"}, cell.outcome));
    }
  if (built_for != Strings{"host"}) return;
  REQUIRE(node.stand_ins.size() == 4);
  for (const StandIn& device : node.stand_ins)
    CHECK(join(outcomes(device.capabilities)) == "pass, pass, pass, pass, pass, not built, pass, pass, pass");
}

TEST_CASE("an image fits a GPU by its vendor's rules", "[doctor]") {
  struct Case {
    const char *arch, *format, *isa;
    bool fits;
  };
  for (const Case& c : {Case{"sm_80", "elf", "sm_86", true},
                        {"sm_86", "elf", "sm_80", false},
                        {"sm_80", "elf", "sm_90", false},
                        {"sm_80", "ptx", "sm_120", true},
                        {"sm_90", "ptx", "sm_89", false},
                        {"sm_90a", "ptx", "sm_100", false},
                        {"sm_90a", "elf", "sm_90", true},
                        {"gfx90a", "elf", "sm_90", false},
                        {"gfx90a", "elf", "gfx90a:xnack+", true},
                        {"gfx9-generic", "elf", "gfx90a", false},
                        {"gfx9-4-generic", "elf", "gfx950", true},
                        {"gfx11-generic", "elf", "gfx1151", true},
                        {"", "elf", "", false}}) {
    INFO(c.arch << " on " << c.isa);
    CHECK((fit({"", "", c.arch, c.format}, c.isa) == Fit::yes) == c.fits);
  }
}

TEST_CASE("a mask takes indices and unambiguous UUIDs up to its first bad entry", "[doctor]") {
  struct Case {
    std::string value;
    std::vector<int> chosen;
    bool cut_short;
  };
  for (const Case& c : std::vector<Case>{{"2, 0", {2, 0}, false},
                                         {"0,1,", {0, 1}, false},
                                         {"0,2,-1,1", {0, 2}, true},
                                         {"1,1,0", {1}, true},
                                         {"GPU-AB2,0", {1, 0}, false},
                                         {"2,GPU-ab", {2}, true},
                                         {"MIG-5c89", {0, 1, 2}, false},
                                         {"NoDevFiles", {}, true}}) {
    INFO(c.value);
    const Mask mask = apply_mask("CUDA_VISIBLE_DEVICES", &c.value, {0, 1, 2}, {"GPU-ab1", "GPU-ab2", "GPU-cd3"});
    CHECK(mask.chosen == c.chosen);
    CHECK(mask.problem.empty() != c.cut_short);
  }
}

TEST_CASE("a compressed bundle is unpacked", "[doctor]") {
  // A zlib stream of one stored block, with its Adler-32 sum.
  const std::string plain = hip({code_object(gfx942)}).contents;
  std::uint32_t low = 1, high = 0;
  for (const unsigned char byte : plain) high = (high + (low = (low + byte) % 65521)) % 65521;
  const std::string packed =
      "\x78\x01\x01" + bytes(2, {plain.size(), ~plain.size()}) + plain + bytes(1, {high >> 8, high, low >> 8, low});
  const std::string head = GENERATE_COPY(bytes(2, {2, 0}) + bytes(4, {24 + packed.size(), plain.size(), 0, 0}),
                                         bytes(2, {3, 0}) + bytes(8, {32 + packed.size(), plain.size(), 0}));
  const std::string file = host_elf({{".hip_fatbin", "CCOB" + head + packed}});
  std::vector<Image> images;
  find_images(Elf(file), images);
  REQUIRE(images.size() == 1);
  CHECK(images[0].arch == "gfx942");
}

TEST_CASE("a binary with any byte changed is read or refused, never overrun", "[doctor]") {
  const std::string sound =
      host_elf({openmp({code_object(gfx90a, 5, kernel_in_mode(1))}), cuda({{"sm_90", 0}}), hip({code_object(gfx942)})},
               {"libm.so.6"});
  const auto count_images = [](const std::string& file) {
    const std::vector<char> exact(file.begin(), file.end());  // so that a sanitizer sees one byte too many
    try {
      const Elf elf({exact.data(), exact.size()});
      std::vector<Image> images;
      find_images(elf, images);
      elf.dynamic_strings(DT_NEEDED);
      return static_cast<int>(images.size());
    } catch (const Malformed&) {
      return -1;
    }
  };
  REQUIRE(count_images(sound) == 3);
  int refused = 0;
  for (std::size_t at = 0; at < sound.size(); ++at)
    for (const char value : {'\0', '\xff'})
      refused += sound[at] != value && count_images(std::string(sound).replace(at, 1, 1, value)) < 0;
  CHECK(refused > 100);
}

TEST_CASE("any bytes survive the shell and the snapshot's escapes", "[doctor]") {
  const std::string text = GENERATE("plain", "", "a b", "it's $(true) `x` \\n", "100%41%", "caf\xc3\xa9",
                                    "\xff\xc3(\xed\xa0\x80", "a\tb\x1b[2J");
  CHECK(unescape(escape(text)) == text);
  CHECK(printable(quote(text)) == quote(text));
  CHECK(run_child({"/bin/bash", "-c", "printf '<%s>' " + quote(text)}, {}, 60).log == "<" + text + ">\n");
}

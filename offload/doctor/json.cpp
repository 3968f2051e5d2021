// The doctor's two JSON documents. They share a file because the JSON library is slow to compile.
#include <cerrno>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "offload/doctor/probes/probes.hpp"
#include "offload/doctor/report.hpp"
#include "offload/files/output_file.hpp"

namespace ferry::doctor {
namespace {

using Json = nlohmann::json;

constexpr const char* snapshot_key = "ferry_doctor_snapshot";
constexpr int snapshot_version = 1;
constexpr std::size_t max_snapshot = 1 << 26;
constexpr std::array end_names = {"exit", "signal", "timeout"};

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }
Json number_or_null(std::uint64_t number) { return number ? Json(number) : Json(); }

Json capabilities_json(const Capabilities& capabilities) {
  Json json = Json::object();
  for (std::size_t i = 0; i < capabilities.size(); ++i)
    if (!capabilities[i].outcome.empty()) json[check_names[i]] = capabilities[i].outcome;
  return json;
}

Json gpu_json(const Gpu& gpu) {
  Json json;
  json["vendor"] = gpu.vendor == Vendor::amd ? "amd" : "nvidia";
  json["name"] = text_or_null(gpu.name);
  json["arch"] = text_or_null(gpu.arch);
  json["compute_units"] = number_or_null(gpu.compute_units);
  json["wave_width"] = number_or_null(gpu.vendor == Vendor::nvidia ? 32 : gpu.wave_width);
  json["memory_bytes"] = number_or_null(gpu.memory);
  json["pci"] = gpu.pci;
  json["uuid"] = text_or_null(gpu.uuid);
  for (std::size_t i = 0; i < gpu.layers.size(); ++i)
    json["layers"][layer_names[i]] = state_names[static_cast<int>(gpu.layers[i])];
  json["capabilities"] = capabilities_json(gpu.capabilities);
  return json;
}

// JSON cannot hold a stray byte, and a replay needs every one, so a snapshot's strings are escaped.
Json save_fields(const Fields& fields) {
  Json json = Json::object();
  for (const auto& [key, value] : fields) json[escape(key)] = escape(value);
  return json;
}

std::string load_text(const Json& json) { return unescape(json.get_ref<const std::string&>()); }
const Json::object_t& members(const Json& json) { return json.get_ref<const Json::object_t&>(); }

Fields load_fields(const Json& json) {
  Fields fields;
  for (const auto& [key, value] : members(json)) fields[unescape(key)] = load_text(value);
  return fields;
}

int load_number(const Json& json) { return static_cast<int>(json.get_ref<const Json::number_unsigned_t&>()); }

Probe load_probe(const Json& json) {
  const auto end = std::find(end_names.begin(), end_names.end(), load_text(json.at("end")));
  if (end == end_names.end()) throw std::invalid_argument("a probe ends in an unknown way");
  Probe probe{
      static_cast<Probe::End>(end - end_names.begin()), load_number(json.at("code")), {}, load_text(json.at("log"))};
  for (const Json& record : json.at("records").get_ref<const Json::array_t&>())
    probe.records.push_back({load_text(record.at("kind")), load_fields(record.at("fields"))});
  return probe;
}

Facts load_facts(const Json& json) {
  Facts facts{load_text(json.at("root")), load_text(json.at("binary")), load_fields(json.at("environment")), {}, {}};
  for (const auto& [question, answer] : members(json.at("files")))
    facts.files[unescape(question)] = answer.is_string()
                                          ? File{load_text(answer)}
                                          : File{load_text(answer.at("text")), load_number(answer.at("errno"))};
  for (const auto& [name, probe] : members(json.at("probes"))) facts.probes[unescape(name)] = load_probe(probe);
  return facts;
}

}  // namespace

std::string json_report(const Node& node, const std::vector<Finding>& findings) {
  Json json;
  json["status"] = status_names[static_cast<int>(worst(findings))];
  json["host"] = text_or_null(node.host());
  const auto rank = node.rank();
  json["rank"] = rank ? Json(*rank) : Json();
  for (const char* list : {"gpus", "findings", "runtimes", "images", "vulkan"}) json[list] = Json::array();
  for (const Gpu& gpu : node.gpus) json["gpus"].push_back(gpu_json(gpu));
  for (const Finding& finding : findings) {
    Json& item = json["findings"].emplace_back();
    item["id"] = finding.id;
    item["severity"] = severity_names[static_cast<int>(finding.severity)];
    item["cause"] = finding.cause;
    item["fix"] = finding.fix;
  }
  for (const Library& library : node.libraries) {
    Json& item = json["runtimes"].emplace_back();
    item["kind"] = library.kind;
    item["path"] = library.path();
    item["starts"] = library.started();
  }
  for (const Image& image : node.images) {
    Json& item = json["images"].emplace_back();
    item["file"] = image.file;
    item["model"] = image.model;
    item["arch"] = text_or_null(image.arch);
    item["format"] = image.format;
    item["gpus"] = gpus_for(node, image);
  }
  for (const Record* adapter : node.records("vulkan", "adapter")) {
    Json& item = json["vulkan"].emplace_back();
    for (const char* key : {"name", "kind", "driver", "version", "pci", "lacks", "matrices"})
      item[key] = text_or_null(adapter->text(key));
    for (const char* key : {"memory_bytes", "free_bytes", "largest_allocation"}) item[key] = adapter->number(key);
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string snapshot_text(const Facts& facts) {
  Json json;
  json[snapshot_key] = snapshot_version;
  json["root"] = escape(facts.root);
  json["binary"] = escape(facts.binary);
  json["environment"] = save_fields(facts.environment);
  json["files"] = json["probes"] = Json::object();
  for (const auto& [question, file] : facts.files) {
    Json& answer = json["files"][escape(question)];
    (file.error ? answer["text"] : answer) = escape(file.text);
    if (file.error) answer["errno"] = file.error;
  }
  for (const auto& [name, probe] : facts.probes) {
    Json& item = json["probes"][escape(name)];
    item["end"] = end_names[static_cast<int>(probe.end)];
    item["code"] = probe.code;
    item["log"] = escape(probe.log);
    item["records"] = Json::array();
    for (const Record& record : probe.records) {
      Json& saved = item["records"].emplace_back();
      saved["kind"] = escape(record.kind);
      saved["fields"] = save_fields(record.fields);
    }
  }
  return json.dump(1) + "\n";
}

bool is_snapshot(const std::filesystem::path& path) { return is_marked(path, "{", cat("\"", snapshot_key, "\":")); }

Facts load_snapshot(const std::string& path) {
  const auto refuse = [&](const std::string& why) { return std::runtime_error(cat(quote(path), " ", why)); };
  const File file = read_file(path, max_snapshot + 1);
  if (file.error)
    throw refuse(file.error == ESPIPE ? "is not a regular file" : "cannot be read: " + error_text(file.error));
  if (file.text.size() > max_snapshot) throw refuse("is too large to be a snapshot");
  try {
    const Json json = Json::parse(file.text);
    if (!json.contains(snapshot_key)) throw refuse("is not a snapshot: one is written by --snapshot, not by --json");
    if (const int version = load_number(json.at(snapshot_key)); version != snapshot_version)
      throw refuse(cat("is a snapshot of version ", version, ", and this doctor reads version ", snapshot_version,
                       ": use a newer Ferry"));
    return load_facts(json);
  } catch (const Json::exception& problem) {
    throw refuse(
        cat("is damaged or is not a snapshot in UTF-8: ", printable(std::string_view(problem.what()).substr(0, 200))));
  } catch (const std::invalid_argument& problem) {
    throw refuse(cat("is a damaged snapshot: ", problem.what()));
  }
}

}  // namespace ferry::doctor

#include "offload/doctor/facts.hpp"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <csignal>

namespace ferry::doctor {
namespace {

// Records share a pipe with whatever a runtime prints, so each starts a line of its own with this mark.
constexpr std::string_view record_mark = "@ferry\t";

const char* signal_name(int number) {
  switch (number) {
    case SIGSEGV:
      return " (SIGSEGV)";
    case SIGABRT:
      return " (SIGABRT)";
    case SIGBUS:
      return " (SIGBUS)";
    case SIGILL:
      return " (SIGILL)";
    case SIGFPE:
      return " (SIGFPE)";
    case SIGKILL:
      return " (SIGKILL)";
    default:
      return "";
  }
}

bool is_alphanumeric(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0; }

void replace_name(std::string& text, const std::string& name, std::string_view with, bool whole_word) {
  for (std::size_t at = 0; (at = text.find(name, at)) != std::string::npos;) {
    const bool inside_word = (at > 0 && is_alphanumeric(text[at - 1])) || is_alphanumeric(text[at + name.size()]);
    if (whole_word && inside_word) {
      ++at;
    } else {
      text.replace(at, name.size(), with);
      at += with.size();
    }
  }
}

}  // namespace

const std::string& Record::text(std::string_view key) const {
  static const std::string none;
  const auto found = fields.find(key);
  return found == fields.end() ? none : found->second;
}

std::int64_t Record::number(std::string_view key, std::int64_t otherwise) const {
  const auto value = to_number(text(key));
  return value && *value <= std::uint64_t{1} << 62 ? static_cast<std::int64_t>(*value) : otherwise;
}

std::vector<const Record*> Probe::all(std::string_view kind) const {
  std::vector<const Record*> found;
  for (const Record& record : records)
    if (record.kind == kind) found.push_back(&record);
  return found;
}

const Record* Probe::last(std::string_view kind) const {
  const auto found = all(kind);
  return found.empty() ? nullptr : found.back();
}

bool Probe::broke() const {
  constexpr int cannot_execute = 126, not_found = 127;  // the loader gives the second too, for a missing library
  if (end == End::signal) return code == SIGKILL && !finished();
  return end == End::exit && records.empty() && (code == cannot_execute || code == not_found);
}

std::string Probe::fate() const {
  std::string how = end == End::timeout  ? cat("gave no answer in ", code, " s")
                    : end == End::signal ? cat("was killed by signal ", code, signal_name(code))
                                         : cat("ended with status ", code);
  constexpr std::size_t most = 400;
  const std::string said = join(words(log), " ");
  if (said.empty()) return how;
  return cat(how, ", saying \"", said.size() > most ? "..." + said.substr(said.size() - most) : said, "\"");
}

const std::string* Facts::variable(std::string_view name) const {
  const auto found = environment.find(name);
  return found == environment.end() ? nullptr : &found->second;
}

const Probe* Facts::probe(std::string_view name) const {
  const auto found = probes.find(name);
  return found == probes.end() ? nullptr : &found->second;
}

void anonymise(Facts& facts, const Strings& names, const std::string& home) {
  const auto scrub = [&](std::string& text) {
    if (home.size() > 1) replace_name(text, home, "/home/ANON", true);
    for (const std::string_view parent : {"/home/", "/users/"})
      for (std::size_t at = 0; (at = text.find(parent, at)) != std::string::npos;) {
        at += parent.size();
        text.replace(at, std::min(text.find_first_of("/:\"' \t\n", at), text.size()) - at, "ANON");
      }
    // Folders such as /scratch/ada2 run a name into other characters; a very short name would match everywhere.
    for (const std::string& name : names)
      if (!name.empty() && !to_number(name)) replace_name(text, name, "ANON", name.size() < 4 || !contains(text, "/"));
  };
  scrub(facts.root);
  scrub(facts.binary);
  for (auto& [name, value] : facts.environment) scrub(value);
  for (auto& [question, file] : facts.files)
    if (question.starts_with("access ")) scrub(file.text);
  for (auto& [name, probe] : facts.probes) {
    scrub(probe.log);
    std::erase_if(probe.records, [](const Record& record) { return record.kind == "host"; });
    // Probes put free text in these places alone, so a host called "gfx942" cannot spoil an architecture.
    for (Record& record : probe.records)
      for (auto& [key, value] : record.fields)
        if (key == "path" || key == "other" || key == "text" || record.kind == "library") scrub(value);
  }
}

void emit(std::string_view kind, std::initializer_list<std::pair<std::string_view, Piece>> fields) {
  std::string line = cat("\n", record_mark, kind);
  for (const auto& [key, value] : fields) line += cat("\t", key, "=", escape(value.text, "\t\n"));
  line += '\n';
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t written = write(STDOUT_FILENO, rest.data(), rest.size());
    if (written < 0 && errno != EINTR) _exit(1);
    if (written > 0) rest.remove_prefix(written);
  }
}

std::optional<Record> parse_record(std::string_view line) {
  if (!line.starts_with(record_mark) || line == record_mark) return std::nullopt;
  const Strings parts = split(line.substr(record_mark.size()), '\t');
  Record record{parts[0], {}};
  for (const std::string_view part : parts)
    if (const std::size_t equals = part.find('='); equals != std::string_view::npos)
      record.fields.emplace(part.substr(0, equals), unescape(part.substr(equals + 1)));
  return record;
}

}  // namespace ferry::doctor

// What the probes saw, before any judgement. A snapshot holds exactly this.
#pragma once

#include <map>

#include "offload/doctor/text.hpp"

namespace ferry::doctor {

using Fields = std::map<std::string, std::string, std::less<>>;

/// One line of a probe's answer.
struct Record {
  std::string kind;
  Fields fields;

  /// Empty if absent.
  const std::string& text(std::string_view key) const;
  /// `otherwise` if absent, negative or above 2^62.
  std::int64_t number(std::string_view key, std::int64_t otherwise = 0) const;
};

/// A child process: what it reported, and how it ended.
struct Probe {
  enum class End { exit, signal, timeout };
  End end = End::exit;
  int code = 0;  ///< The exit status, the signal, or the seconds waited.
  std::vector<Record> records;
  std::string log;  ///< Whatever else it printed.

  std::vector<const Record*> all(std::string_view kind) const;
  const Record* last(std::string_view kind) const;
  /// Whether it reached its closing record. A runtime that calls exit(0) half way has not.
  bool finished() const { return last("done") != nullptr; }
  /// Whether it never started, or was killed from outside, as for memory. It then says nothing of what it was to probe.
  bool broke() const;
  /// Such as "was killed by signal 11 (SIGSEGV)", with the end of the log.
  std::string fate() const;
};

/// The answer to one question about the file system.
struct File {
  std::string text;
  int error = 0;  ///< An errno value.
};

struct Facts {
  std::string root;                                ///< The prefix of /sys, /proc and /dev: empty for this machine.
  std::string binary;                              ///< Empty if none was given.
  Fields environment;                              ///< Only the variables that findings read.
  std::map<std::string, File, std::less<>> files;  ///< By "QUESTION PATH". What does not exist is left out.
  std::map<std::string, Probe, std::less<>> probes;

  const std::string* variable(std::string_view name) const;
  const Probe* probe(std::string_view name) const;
};

/// Replaces each of `names`, the home folder, and any user's folder under /home or /users, in all free text.
void anonymise(Facts& facts, const Strings& names, const std::string& home);

/// Sends a record to the parent, from a probe.
void emit(std::string_view kind, std::initializer_list<std::pair<std::string_view, Piece>> fields = {});
/// The record on a line of a child's output, if it holds one.
std::optional<Record> parse_record(std::string_view line);

}  // namespace ferry::doctor

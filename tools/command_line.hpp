// What every program does before it reads its arguments.
#pragma once

#include <fcntl.h>
#include <unistd.h>
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <csignal>

namespace ferry::tools {

/// CLI11 would read 010 as octal.
inline std::string as_decimal(std::string& number) {
  const std::size_t first = number.find_first_not_of(" \t+-");
  if (first == std::string::npos) return "a number is missing";
  while (number[first] == '0' && std::isdigit(static_cast<unsigned char>(number[first + 1]))) number.erase(first, 1);
  return number.find_first_of("xX") == std::string::npos ? "" : number + " is not a decimal number";
}

inline void parse(CLI::App& app, int argc, char** argv) {
  // A closed pipe or a full quota is then an error like any other.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // The next file to be opened would take a closed stream's place. Writing to standard output must still fail.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDERR_FILENO ? O_WRONLY : O_RDONLY);
  for (CLI::Option* option : app.get_options())
    if (const std::string type = option->get_type_name(); type.starts_with("INT") || type.starts_with("UINT"))
      option->transform(CLI::Validator{as_decimal, ""});
  app.parse(argc, argv);
}

}  // namespace ferry::tools

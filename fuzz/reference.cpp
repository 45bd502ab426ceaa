#include "reference.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <spawn.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <string>

#include "bundle.hpp"
#include "checks.hpp"
#include "core/base/text.hpp"
#include "core/platform/system_calls.hpp"
#include "tensorkeep/safetensors.hpp"

namespace tensorkeep::fuzz {
namespace {

std::string with_length(std::string_view text) {
  const std::uint64_t length = text.size();
  return std::string(as_text(std::as_bytes(std::span(&length, 1)))) + std::string(text);
}

/// A socket to reference.py, under the `python` on the path.
int start_reference() {
  std::array<int, 2> ends{};
  require(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0, "no socket");
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  std::string program = "python";
  std::string script = REFERENCE_SCRIPT;
  const std::array<char*, 3> arguments{program.data(), script.data(), nullptr};
  pid_t child = 0;
  require(::posix_spawnp(&child, "python", &actions, nullptr, arguments.data(), environ) == 0,
          "there is no python on the path");
  ::posix_spawn_file_actions_destroy(&actions);
  ::close(ends[1]);
  return ends[0];
}

void receive(int socket, std::span<std::byte> out) {
  while (!out.empty()) {
    const ssize_t got =
        platform::retry_interrupted([&] { return ::read(socket, out.data(), out.size()); });
    require(got > 0, "the reference has ended");
    out = out.subspan(got);
  }
}

std::string verdict_of_reference(const std::string& file) {
  static const int socket = start_reference();
  const std::string message = with_length(file);
  for (std::string_view rest = message; !rest.empty();) {
    const ssize_t sent =
        platform::retry_interrupted([&] { return ::write(socket, rest.data(), rest.size()); });
    require(sent > 0, "the reference has ended");
    rest.remove_prefix(sent);
  }
  std::uint64_t length = 0;
  receive(socket, std::as_writable_bytes(std::span(&length, 1)));
  std::string verdict(length, '\0');
  receive(socket, std::as_writable_bytes(std::span(verdict)));
  return verdict;
}

std::string describe(const SafetensorsFile& file) {
  std::string text;
  for (const std::uint32_t index : file.header().by_name()) {
    const Header::Entry entry = file.header()[index];
    std::string data(entry.range.size, '\0');
    file.tensor_at(index).read_bytes(0, std::as_writable_bytes(std::span(data)));
    text += fmt::format("{} {} [{}] {}\n", entry.name, dtype_name(entry.dtype),
                        fmt::join(entry.shape, ", "), data);
  }
  return text;
}

}  // namespace

void compare_with_reference(std::string_view input) {
  const std::string_view header = input.substr(0, input.find('\x1f'));
  const std::string file =
      with_length(header) + std::string(input.substr(std::min(input.size(), header.size() + 1)));
  std::string ours = "refused";
  try {
    ours = describe(SafetensorsFile(source_of(file)));
  } catch (const Error& error) {
    // The one rule of docs/format.md that is stricter than the reference.
    if (error.cause().find("in conflict") != std::string::npos) return;
  }
  const std::string theirs = verdict_of_reference(file);
  require(ours == theirs,
          fmt::format("we say {}, and the reference {}", quote(ours), quote(theirs)));
}

}  // namespace tensorkeep::fuzz

#include "app/formats.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "containers/npy.hpp"
#include "containers/tar.hpp"
#include "containers/zip.hpp"
#include "tensorkeep/open.hpp"
#include "tensorkeep/safetensors.hpp"

namespace tensorkeep {
namespace {

using namespace std::string_view_literals;

/// Its length field can start like any other format, so it is asked first.
bool probe_safetensors(const SourcePtr& source, std::string_view start) {
  if (start.size() < 10 || start.substr(4, 4) != "\0\0\0\0"sv) return false;
  const std::size_t first = start.find_first_not_of(" \t\r\n", 8);
  if (first == std::string_view::npos || start[first] != '{') return false;
  // A pickle's first frame has a length here too.
  const bool is_framed = start[0] == '\x80' && start[2] == '\x95';
  return !is_framed || Cursor(source).read<std::uint64_t>() < source->size();
}

bool probe_torch(const SourcePtr& source, std::string_view start) {
  return is_zip(start) ? is_torch_zip(source) : is_torch_stream(start) || is_tar(start);
}

bool probe_pickle(const SourcePtr& source, std::string_view start) {
  if (start.size() > 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) return true;
  // Protocols 0 and 1 have no magic number, and start with a container or an import.
  if (start.find_first_of("(c]})") != 0) return false;
  const std::string name = source->name();
  if (name.ends_with(".pkl") || name.ends_with(".pickle")) return true;
  pickle::Imports imports;
  try {
    Cursor cursor(source);
    pickle::read(cursor, imports);
    return true;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::io) throw;
    return false;
  }
}

constexpr auto formats = std::to_array<Format>({
    {"safetensors", probe_safetensors,
     [](const SourcePtr& source, Collector& out) {
       out.checkpoint() = SafetensorsFile(source).checkpoint();
     }},
    {"torch", probe_torch, import_torch, true},
    {"npz", [](const SourcePtr&, std::string_view start) { return is_zip(start); }, import_npz,
     true},
    {"npy", [](const SourcePtr&, std::string_view start) { return is_npy(start); }, import_npy,
     true},
    {"gguf", [](const SourcePtr&, std::string_view start) { return start.starts_with("GGUF"); },
     import_gguf},
    {"ggml", [](const SourcePtr&, std::string_view start) { return is_ggml(start); }, import_ggml},
    {"pickle", probe_pickle, import_pickle, true},
});

}  // namespace

std::vector<std::string> format_names() {
  std::vector<std::string> names;
  names.reserve(formats.size());
  for (const Format& format : formats) names.emplace_back(format.name);
  return names;
}

const Format& find_format(const SourcePtr& source, std::string_view name) {
  const std::string start = name.empty() ? peek(*source, 0, tar_block_bytes) : "";
  for (const Format& format : formats) {
    if (name.empty() ? format.probe(source, start) : format.name == name) return format;
  }
  if (name.empty()) return formats.front();
  fail(ErrorCode::invalid_argument, "there is no format {}. Use one of {}", quote(name),
       fmt::join(format_names(), ", "));
}

}  // namespace tensorkeep

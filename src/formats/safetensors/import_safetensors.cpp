#include "core/base/limits.hpp"
#include "formats/code/in_formats.hpp"
#include "formats/format.hpp"
#include "formats/state/other_names.hpp"
#include "tensorkeep/safetensors.hpp"

namespace tensorkeep {
namespace {

using namespace std::string_view_literals;

/// Its length field can start like any other format, so it is asked first.
bool probe(const Probe& file) {
  const std::string_view start = file.start;
  if (start.size() < 10 || start.substr(4, 4) != "\0\0\0\0"sv) return false;
  const std::size_t first = start.find_first_not_of(" \t\r\n", 8);
  if (first == std::string_view::npos || start[first] != '{') return false;
  // A pickle's first frame has a length here too.
  const bool is_framed = start[0] == '\x80' && start[2] == '\x95';
  return !is_framed || Cursor(file.source).read<std::uint64_t>() < file.source->size();
}

void import_file(const SourcePtr& source, Collector& out) {
  out.checkpoint() = SafetensorsFile(source).verifying(out.options().verify).checkpoint();
  if (!state::is_saved_state(out.checkpoint())) return;
  state::add_other_names(out.checkpoint(),
                         out.options().max_bytes.value_or(expansion_allowance(source->size())));
}

}  // namespace

extern const Format safetensors_format{.name = "safetensors",
                                       .summary = "safetensors files, and sets of shards",
                                       .endings = ".safetensors",
                                       .probe = probe,
                                       .import = import_file,
                                       .find_code = code::find_in_safetensors};

}  // namespace tensorkeep

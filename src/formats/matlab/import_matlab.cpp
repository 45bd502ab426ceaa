#include <optional>

#include "core/base/text.hpp"
#include "formats/code/in_formats.hpp"
#include "formats/containers/cursor.hpp"
#include "formats/matlab/arrays.hpp"
#include "formats/matlab/versions.hpp"

namespace tensorkeep {
namespace matlab {
namespace {

constexpr std::uint16_t version5 = 0x0100;
constexpr std::uint16_t version73 = 0x0200;

struct FileHeader {
  std::uint16_t version;
  std::endian byte_order;

  bool is_known() const { return version == version5 || version == version73; }
};

std::optional<FileHeader> header_of(const SourcePtr& source, std::string_view start) {
  // A zero among the first four bytes marks version 4.
  if (start.size() < header_bytes || start.find('\0') < 4) return std::nullopt;
  const std::string_view mark = start.substr(header_bytes - 2, 2);
  if (mark != "IM" && mark != "MI") return std::nullopt;
  const std::endian order = mark == "IM" ? std::endian::little : std::endian::big;
  return FileHeader{Cursor(source, header_bytes - 4).read<std::uint16_t>(order), order};
}

bool probe(const Probe& file) {
  const auto header = header_of(file.source, file.start);
  return header ? header->is_known() : is_version4(file);
}

void import_file(const SourcePtr& source, Collector& out) {
  const std::string start = peek(*source, 0, header_bytes);
  const auto header = header_of(source, start);
  if (header && !header->is_known())
    fail_damaged("its header gives the unknown version {:#06x}", header->version);
  if (header && header->version == version73) return import_version73(source, out);
  if (header) return import_version5(source, header->byte_order, out);
  if (start.find('\0') < 4) return import_version4(source, out);
  if (start.size() < header_bytes)
    fail_damaged("it is cut off after {} bytes, inside its header", start.size());
  fail(ErrorCode::corrupt,
       "it starts with {}, which is no MAT-file's header. Save it again with `save -v7`",
       quote(start.substr(0, 24)));
}

}  // namespace
}  // namespace matlab

extern const Format matlab_format{.name = "matlab",
                                  .summary = "MATLAB, versions 4 to 7.3",
                                  .endings = ".mat",
                                  .probe = matlab::probe,
                                  .import = matlab::import_file,
                                  .find_code = code::find_in_matlab};

}  // namespace tensorkeep

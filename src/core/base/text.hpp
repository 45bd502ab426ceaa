#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tensorkeep {

bool is_utf8(std::string_view text);
/// Itself if it is UTF-8, and otherwise `printable`.
std::string as_utf8(std::string_view text);
/// Without white space at its ends.
std::string_view trimmed(std::string_view text);
inline std::string_view without_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}
/// Without their line feeds.
std::vector<std::string_view> lines_of(std::string_view text);
/// Empty unless all of `text` is a whole number from 0.
std::optional<std::uint64_t> parse_count(std::string_view text);
/// Changes ASCII letters only.
std::string lower_case(std::string_view text);

/// Escapes what a terminal would act on: controls, bidirectional marks and invalid UTF-8.
std::string printable(std::string_view text);
/// `printable`, cut to about `limit` bytes.
std::string abbreviate(std::string_view text, std::size_t limit = 200);
/// `abbreviate`, in quotes, for messages.
std::string quote(std::string_view text);

/// Appends a JSON string with only the escapes that JSON demands, as safetensors headers have it.
void append_json_string(std::string& out, std::string_view text);
std::string json_string(std::string_view text);

/// "a.b.weight" is "weight" in the module "a.b".
std::pair<std::string_view, std::string_view> split_module(std::string_view name);

/// "548,105,200"
std::string with_commas(std::uint64_t number);
/// "1 tensor", "1,024 tensors"
std::string count_of(std::uint64_t count, std::string_view noun);
/// "548.1 MB"
std::string format_bytes(std::uint64_t bytes);
/// "[768, 2304]"; very long shapes are cut.
std::string format_shape(std::span<const std::uint64_t> shape);

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace tensorkeep

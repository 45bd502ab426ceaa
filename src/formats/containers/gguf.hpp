#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorkeep/shape.hpp"
#include "tensorkeep/source.hpp"

// The header of a GGUF file.
namespace tensorkeep::gguf {

enum class Kind : std::uint8_t {
  u8,
  i8,
  u16,
  i16,
  u32,
  i32,
  f32,
  flag,
  text,
  array,
  u64,
  i64,
  f64
};

struct Value {
  Kind kind = Kind::u8;
  /// As a little-endian file of version 3 has them, whatever file they came from.
  std::string bytes;

  static Value count(std::uint32_t number);
  static Value real(float number);
  static Value flag(bool is_set);
  static Value text(std::string_view text);
  static Value list(std::span<const std::string> texts);
  static Value list(std::span<const float> numbers);
  static Value list(std::span<const std::int32_t> numbers);

  /// Empty unless it is a whole number from 0.
  std::optional<std::uint64_t> as_count() const;
  /// The items of a list; nothing for any other value.
  std::vector<Value> items() const;
  /// Text as it is, and all else as JSON. Bytes that are not UTF-8 are escaped.
  std::string as_text() const;
};

struct TensorEntry {
  std::string name;
  /// Outermost first.
  Shape shape;
  /// ggml's number for it.
  std::uint32_t type = 0;
  /// From the start of the data.
  std::uint64_t offset = 0;
};

struct Header {
  std::vector<std::pair<std::string, Value>> fields;
  std::vector<TensorEntry> tensors;
  /// These two describe a file that was read.
  std::endian byte_order = std::endian::little;
  std::uint64_t data_offset = 0;

  const Value* find(std::string_view key) const;
  void set(std::string_view key, Value value);
  void erase(std::string_view key);
  /// The alignment of the data, and of each tensor in it.
  std::uint64_t alignment() const;
};

inline constexpr std::string_view magic = "GGUF";

/// The size of a number or a flag; 0 for the other kinds.
std::size_t fixed_size(Kind kind);

Header read_header(const std::shared_ptr<const Source>& source);
/// Version 3, little-endian, padded to where the data starts.
std::string header_bytes(const Header& header);
/// The size of those bytes without their padding, and what one more tensor adds to it.
std::uint64_t unpadded_size(const Header& header);
std::uint64_t entry_size(const TensorEntry& tensor);

template <class T>
void append_number(std::string& out, T number) {
  out.append(reinterpret_cast<const char*>(&number), sizeof number);
}

inline void append_text(std::string& out, std::string_view text) {
  append_number<std::uint64_t>(out, text.size());
  out += text;
}

}  // namespace tensorkeep::gguf

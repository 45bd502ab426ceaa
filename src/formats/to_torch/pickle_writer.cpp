#include "formats/to_torch/pickle_writer.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/base/fail.hpp"

namespace tensorkeep::to_torch {

PickleWriter::PickleWriter() {
  add(Op::proto);
  bytes_ += '\2';
}

std::string PickleWriter::finish() {
  add(Op::stop);
  return std::move(bytes_);
}

void PickleWriter::add_little_endian(std::uint64_t value, unsigned size) {
  for (unsigned at = 0; at < size; ++at) bytes_ += static_cast<char>(value >> (8 * at));
}

void PickleWriter::add_integer(std::int64_t value) {
  const auto bits = static_cast<std::uint64_t>(value);
  if (std::in_range<std::uint8_t>(value)) {
    add(Op::binint1);
    add_little_endian(bits, 1);
  } else if (std::in_range<std::int32_t>(value)) {
    add(Op::binint);
    add_little_endian(bits, 4);
  } else {
    add(Op::long1);
    add_little_endian(8, 1);
    add_little_endian(bits, 8);
  }
}

void PickleWriter::add_long(std::string_view bytes) {
  const bool is_short = bytes.size() <= most_integer_bytes;
  add(is_short ? Op::long1 : Op::long4);
  add_little_endian(bytes.size(), is_short ? 1 : 4);
  bytes_ += bytes;
}

void PickleWriter::add_real(double value) {
  add(Op::binfloat);
  add_little_endian(__builtin_bswap64(std::bit_cast<std::uint64_t>(value)), 8);
}

void PickleWriter::start_text(std::uint64_t size) {
  if (!std::in_range<std::uint32_t>(size)) {
    fail(ErrorCode::unsupported,
         "a pickle for torch cannot hold text, bytes or a NumPy array this large. Save a tensor");
  }
  add(Op::binunicode);
  add_little_endian(size, 4);
}

void PickleWriter::add_text(std::string_view text) {
  start_text(text.size());
  bytes_ += text;
}

void PickleWriter::add_latin1(std::string_view bytes) {
  const auto is_high = [](char each) { return static_cast<unsigned char>(each) >= 0x80; };
  start_text(bytes.size() + std::ranges::count_if(bytes, is_high));
  for (const char each : bytes) {
    const auto value = static_cast<unsigned char>(each);
    if (is_high(each)) bytes_ += static_cast<char>(0xC0U | (value >> 6U));
    bytes_ += static_cast<char>(is_high(each) ? value & 0xBFU : value);
  }
}

void PickleWriter::add_sizes(const Shape& sizes) {
  add_tuple([&] {
    for (const std::uint64_t size : sizes) {
      if (!std::in_range<std::int64_t>(size))
        fail(ErrorCode::unsupported, "its shape is too large for torch");
      add_integer(static_cast<std::int64_t>(size));
    }
  });
}

void PickleWriter::add_global(std::string_view name) {
  if (const auto found = globals_.find(name); shares_globals && found != globals_.end())
    return recall(found->second);
  const std::size_t colon = name.find(':');
  add(Op::global);
  bytes_.append(name.substr(0, colon)).append("\n").append(name.substr(colon + 1)).append("\n");
  if (shares_globals) globals_.emplace(name, remember());
}

std::uint32_t PickleWriter::remember() {
  const bool is_short = std::in_range<std::uint8_t>(remembered_);
  add(is_short ? Op::binput : Op::long_binput);
  add_little_endian(remembered_, is_short ? 1 : 4);
  return remembered_++;
}

void PickleWriter::recall(std::uint32_t number) {
  const bool is_short = std::in_range<std::uint8_t>(number);
  add(is_short ? Op::binget : Op::long_binget);
  add_little_endian(number, is_short ? 1 : 4);
}

std::string twos_complement(std::string_view hexadecimal) {
  const bool is_negative = hexadecimal.starts_with('-');
  if (is_negative) hexadecimal.remove_prefix(1);
  // The last byte leaves room for the sign.
  std::string bytes(hexadecimal.size() / 2 + 1, '\0');
  const auto digit = [&](std::size_t position) -> unsigned {
    if (position >= hexadecimal.size()) return 0;
    const char each = hexadecimal[hexadecimal.size() - 1 - position];
    return each <= '9' ? each - '0' : each - 'a' + 10;
  };
  unsigned carry = 1;
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    unsigned value = digit(2 * at) + 16 * digit(2 * at + 1);
    if (is_negative) {
      value = (value ^ 0xFFU) + carry;
      carry = value >> 8U;
    }
    bytes[at] = static_cast<char>(value);
  }
  return bytes;
}

}  // namespace tensorkeep::to_torch

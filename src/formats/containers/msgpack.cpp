#include "formats/containers/msgpack.hpp"

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"

namespace tensorkeep {
namespace {

using Kind = MsgpackHead::Kind;

/// Reads a number of 1, 2, 4 or 8 bytes, for a `scale` of 0 to 3.
std::uint64_t big_endian(Cursor& cursor, unsigned scale) {
  std::uint64_t value = 0;
  for (const char byte : cursor.take(1U << scale))
    value = value << 8 | static_cast<std::uint8_t>(byte);
  return value;
}

MsgpackHead signed_integer(Cursor& cursor, unsigned scale) {
  const unsigned unused = 64 - (8U << scale);
  const auto value = static_cast<std::int64_t>(big_endian(cursor, scale) << unused) >> unused;
  return {value < 0 ? Kind::negative : Kind::natural, magnitude(value)};
}

}  // namespace

MsgpackHead read_msgpack_head(Cursor& cursor) {
  const unsigned tag = cursor.read<std::uint8_t>();
  if (tag <= 0x7F) return {Kind::natural, tag};
  if (tag <= 0x8F) return {Kind::map, tag - 0x80};
  if (tag <= 0x9F) return {Kind::array, tag - 0x90};
  if (tag <= 0xBF) return {Kind::text, tag - 0xA0};
  if (tag == 0xC0) return {Kind::nil};
  if (tag == 0xC1) {
    fail_damaged("no MessagePack value starts at offset {}", with_commas(cursor.position() - 1));
  }
  if (tag <= 0xC3) return {Kind::boolean, tag - 0xC2};
  if (tag <= 0xC6) return {Kind::binary, big_endian(cursor, tag - 0xC4)};
  if (tag <= 0xC9)
    return {Kind::extension, big_endian(cursor, tag - 0xC7), cursor.read<std::int8_t>()};
  if (tag <= 0xCB) {
    cursor.skip(tag == 0xCA ? 4 : 8);
    return {Kind::real};
  }
  if (tag <= 0xCF) return {Kind::natural, big_endian(cursor, tag - 0xCC)};
  if (tag <= 0xD3) return signed_integer(cursor, tag - 0xD0);
  if (tag <= 0xD8) return {Kind::extension, 1U << (tag - 0xD4), cursor.read<std::int8_t>()};
  if (tag <= 0xDB) return {Kind::text, big_endian(cursor, tag - 0xD9)};
  if (tag <= 0xDD) return {Kind::array, big_endian(cursor, tag - 0xDB)};
  if (tag <= 0xDF) return {Kind::map, big_endian(cursor, tag - 0xDD)};
  return {Kind::negative, 0x100 - tag};
}

}  // namespace tensorkeep

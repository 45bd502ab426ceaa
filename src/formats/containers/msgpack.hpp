#pragma once

#include <cstdint>

#include "formats/containers/cursor.hpp"

namespace tensorkeep {

/// The start of a MessagePack value.
struct MsgpackHead {
  enum class Kind : std::uint8_t {
    nil,
    boolean,
    natural,
    negative,
    real,
    text,
    binary,
    extension,
    array,
    map,
  };

  Kind kind = Kind::nil;
  /// An integer's magnitude, or how many bytes, elements or pairs follow.
  std::uint64_t number = 0;
  std::int8_t extension_type = 0;

  std::uint64_t payload_bytes() const {
    return kind == Kind::text || kind == Kind::binary || kind == Kind::extension ? number : 0;
  }
};

/// Leaves the cursor at the payload or the first element. The value of a real is passed over.
MsgpackHead read_msgpack_head(Cursor& cursor);

}  // namespace tensorkeep

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensorkeep/source.hpp"

namespace tensorkeep {

/// One protobuf message in a source. Large fields are not read, so they can become lazy tensors.
/// As in protobuf, a field that is absent reads as its default, and the last of several counts.
class Message {
 public:
  enum class Wire : std::uint8_t { varint = 0, fixed64 = 1, bytes = 2, fixed32 = 5 };

  struct Field {
    std::uint32_t number;
    Wire wire;
    /// Where the payload lies. Neighbouring scalars of one number are one field, with their tags
    /// between.
    Range range;
    std::uint64_t count;
    /// The value of the last scalar.
    std::uint64_t value;
  };

  /// Throws `corrupt` unless the range is a sequence of fields.
  Message(std::shared_ptr<const Source> source, Range range);
  explicit Message(const std::shared_ptr<const Source>& source)
      : Message(source, {0, source->size()}) {}

  const std::shared_ptr<const Source>& source() const { return source_; }
  std::span<const Field> fields() const { return fields_; }
  bool has(std::uint32_t number) const;

  std::uint64_t integer(std::uint32_t number, std::uint64_t absent = 0) const;
  float real(std::uint32_t number, float absent = 0) const;
  /// Where a field of bytes lies.
  std::optional<Range> range(std::uint32_t number) const;
  std::string text(std::uint32_t number) const;
  std::vector<std::string> texts(std::uint32_t number) const;
  /// Repeated varints, packed or not.
  std::vector<std::uint64_t> integers(std::uint32_t number) const;

  Message message(std::uint32_t number) const { return within(range(number).value_or(Range())); }
  Message within(Range range) const;
  template <class Visit>
  void for_each(std::uint32_t number, const Visit& visit) const {
    for (const Field& field : fields_) {
      if (field.number == number && field.wire == Wire::bytes) visit(within(field.range));
    }
  }

 private:
  /// A copy of a small message, which those inside it share.
  struct Copy {
    std::uint64_t offset;
    std::shared_ptr<const Source> bytes;
  };

  Message(std::shared_ptr<const Source> source, Range range, std::optional<Copy> copy);
  std::string read(Range range) const;
  const Field* last(std::uint32_t number, Wire wire) const;

  std::shared_ptr<const Source> source_;
  std::optional<Copy> copy_;
  std::vector<Field> fields_;
};

/// For probes: the first 64 fields of a file, or those up to where it is cut off. Only their
/// numbers and wires are set. Throws `corrupt` at what cannot be a field.
std::vector<Message::Field> leading_fields(const std::shared_ptr<const Source>& source);

}  // namespace tensorkeep

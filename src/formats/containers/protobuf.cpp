#include "formats/containers/protobuf.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "formats/containers/cursor.hpp"

namespace tensorkeep {
namespace {

constexpr std::uint64_t largest_copy = 64 * kib;
constexpr std::uint64_t group_start = 3, group_end = 4;
constexpr std::uint64_t fields_per_tensor = 8;
constexpr std::size_t max_leading_fields = 64;
constexpr std::uint64_t max_text_bytes = 100'000'000;

[[noreturn]] void fail_at(std::uint64_t offset, std::string_view fault) {
  fail(ErrorCode::corrupt, "the protobuf field at offset {} {}. Download or save the file again",
       with_commas(offset), fault);
}

}  // namespace

Message::Message(std::shared_ptr<const Source> source, Range range)
    : Message(std::move(source), range, std::nullopt) {}

Message::Message(std::shared_ptr<const Source> source, Range range, std::optional<Copy> copy)
    : source_(std::move(source)), copy_(std::move(copy)) {
  if (range.size == 0) return;
  if (!copy_ && range.size <= largest_copy) {
    copy_ = {range.offset, memory_source(Bytes::of(read(range)))};
  }
  const std::uint64_t origin = copy_ ? copy_->offset : 0;
  Cursor cursor(copy_ ? copy_->bytes : source_, range.offset - origin);
  const auto position = [&] { return origin + cursor.position(); };
  // No schema here has groups, and protobuf skips those that it does not know.
  std::vector<std::uint64_t> groups;
  std::uint64_t group_offset = 0;
  while (position() < range.exclusive_end()) {
    const std::uint64_t start = position();
    const std::uint64_t tag = cursor.varint();
    if (tag >> 3U == 0 || tag >> 32U != 0) fail_at(start, "has no valid number");
    Field field{
        static_cast<std::uint32_t>(tag >> 3U), static_cast<Wire>(tag & 7U), {position()}, 1};
    if (field.wire == Wire::varint) {
      field.value = cursor.varint();
    } else if (field.wire == Wire::fixed64) {
      field.value = cursor.read<std::uint64_t>();
    } else if (field.wire == Wire::fixed32) {
      field.value = cursor.read<std::uint32_t>();
    } else if (field.wire == Wire::bytes) {
      const std::uint64_t size = cursor.varint();
      field.range.offset = position();
      if (!fits(position(), size, range.exclusive_end())) fail_at(start, "is cut off");
      cursor.skip(size);
    } else if ((tag & 7U) == group_start) {
      if (groups.empty()) group_offset = start;
      groups.push_back(field.number);
      check_limit(Limit::nesting, groups.size());
    } else if ((tag & 7U) == group_end && !groups.empty() && groups.back() == field.number) {
      groups.pop_back();
    } else {
      fail_at(start, "has no valid type");
    }
    if (position() > range.exclusive_end()) fail_at(start, "is cut off");
    if (!groups.empty() || (tag & 7U) == group_end) continue;

    const bool continues =
        field.wire != Wire::bytes && !fields_.empty() && fields_.back().number == field.number &&
        fields_.back().wire == field.wire && fields_.back().range.exclusive_end() == start;
    if (!continues) fields_.push_back(field);
    Field& kept = fields_.back();
    kept.range.size = position() - kept.range.offset;
    kept.count += continues ? 1 : 0;
    kept.value = field.value;
    check_per_tensor(fields_.size(), fields_per_tensor, "fields in one protobuf message");
  }
  if (!groups.empty()) fail_at(group_offset, "has no valid type");
}

std::string Message::read(Range range) const {
  if (range.size > max_text_bytes) fail_at(range.offset, "is too long for a name or a list");
  return copy_ ? peek(*copy_->bytes, range.offset - copy_->offset, range.size)
               : peek(*source_, range.offset, range.size);
}

const Message::Field* Message::last(std::uint32_t number, Wire wire) const {
  const auto found = std::find_if(fields_.rbegin(), fields_.rend(), [&](const Field& field) {
    return field.number == number && field.wire == wire;
  });
  return found == fields_.rend() ? nullptr : &*found;
}

bool Message::has(std::uint32_t number) const {
  return std::ranges::find(fields_, number, &Field::number) != fields_.end();
}

std::uint64_t Message::integer(std::uint32_t number, std::uint64_t absent) const {
  const Field* field = last(number, Wire::varint);
  return field != nullptr ? field->value : absent;
}

float Message::real(std::uint32_t number, float absent) const {
  const Field* field = last(number, Wire::fixed32);
  return field != nullptr ? std::bit_cast<float>(static_cast<std::uint32_t>(field->value)) : absent;
}

std::optional<Range> Message::range(std::uint32_t number) const {
  const Field* field = last(number, Wire::bytes);
  return field != nullptr ? std::optional(field->range) : std::nullopt;
}

std::string Message::text(std::uint32_t number) const {
  const auto found = range(number);
  return found ? read(*found) : std::string();
}

std::vector<std::string> Message::texts(std::uint32_t number) const {
  std::vector<std::string> found;
  for (const Field& field : fields_) {
    if (field.number == number && field.wire == Wire::bytes) found.push_back(read(field.range));
  }
  return found;
}

std::vector<std::uint64_t> Message::integers(std::uint32_t number) const {
  std::vector<std::uint64_t> found;
  for (const Field& field : fields_) {
    if (field.number != number || (field.wire != Wire::varint && field.wire != Wire::bytes))
      continue;
    Cursor cursor(memory_source(Bytes::of(read(field.range))));
    while (cursor.remaining() > 0) {
      found.push_back(cursor.varint());
      if (field.wire == Wire::varint && cursor.remaining() > 0) cursor.varint();  // the next tag
      check_per_tensor(found.size(), 2 * fields_per_tensor, "numbers in one list");
    }
  }
  return found;
}

Message Message::within(Range range) const { return {source_, range, copy_}; }

std::vector<Message::Field> leading_fields(const std::shared_ptr<const Source>& source) {
  using Wire = Message::Wire;
  std::vector<Message::Field> fields;
  for (Cursor cursor(source); cursor.remaining() > 0 && fields.size() < max_leading_fields;) {
    const std::uint64_t start = cursor.position();
    const std::uint64_t tag = cursor.varint();
    if (tag >> 3U == 0 || tag >> 32U != 0) fail_at(start, "has no valid number");
    const auto wire = static_cast<Wire>(tag & 7U);
    std::uint64_t size = 0;
    if (wire == Wire::varint) {
      cursor.varint();
    } else if (wire == Wire::bytes) {
      size = cursor.varint();
    } else if (wire == Wire::fixed32 || wire == Wire::fixed64) {
      size = wire == Wire::fixed32 ? 4 : 8;
    } else {
      fail_at(start, "has no valid type");
    }
    fields.push_back({static_cast<std::uint32_t>(tag >> 3U), wire, {}, 1, 0});
    cursor.skip(std::min(size, cursor.remaining()));
  }
  return fields;
}

}  // namespace tensorkeep

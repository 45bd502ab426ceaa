#include "formats/containers/sorted_table.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "formats/containers/cursor.hpp"
#include "formats/containers/decompress.hpp"
#include "formats/containers/window.hpp"

namespace tensorkeep {
namespace {

constexpr std::uint64_t footer_bytes = 48;
constexpr std::string_view magic = "\x57\xfb\x80\x8b\x24\x75\x47\xdb";
/// A block is followed by a byte that names its compression, and the CRC of both.
constexpr std::uint64_t trailer_bytes = 5;
constexpr std::uint8_t plain = 0;
constexpr std::uint8_t snappy = 1;
/// Neither Snappy nor the sharing of keys' starts saves more than this factor.
constexpr std::uint64_t max_growth = 32;

[[noreturn]] void fail_block(Range range, std::string_view fault) {
  fail_damaged("the table's block at offset {} {}", with_commas(range.offset), fault);
}

Range read_handle(Cursor& cursor, std::uint64_t file_size) {
  const Range range{cursor.varint(), cursor.varint()};
  if (!fits(range.offset, range.size, file_size - footer_bytes) ||
      !fits(range.exclusive_end(), trailer_bytes, file_size - footer_bytes))
    fail_block(range, "lies outside the file");
  return range;
}

/// The entries are followed by a list of those whose keys are whole, and its length.
void read_entries(SortedTable::Block& block, std::uint64_t size, Range place) {
  if (size < 4) fail_block(place, "is too short");
  const std::uint64_t restarts = Cursor(block.content, size - 4).read<std::uint32_t>();
  if (restarts >= size / 4) fail_block(place, "is damaged");
  const std::uint64_t end = size - 4 * (restarts + 1);
  std::string key;
  std::uint64_t key_bytes = 0;
  for (Cursor cursor(block.content); cursor.position() < end;) {
    const std::uint64_t shared = cursor.varint();
    const std::uint64_t own = cursor.varint();
    const std::uint64_t value = cursor.varint();
    if (shared > key.size() || !fits(cursor.position(), own, end) ||
        !fits(cursor.position() + own, value, end))
      fail_block(place, "has a damaged entry");
    key.resize(shared);
    key += cursor.take(own);
    key_bytes += key.size();
    if (key_bytes / max_growth > size) fail_block(place, "has keys that are far too long");
    if (!block.values.empty() && key <= block.values.rbegin()->first)
      fail_block(place, "has keys that are out of order");
    block.values.emplace_hint(block.values.end(), key, cursor.skip(value));
  }
}

}  // namespace

bool is_sorted_table(const Source& source) {
  return source.size() >= footer_bytes &&
         peek(source, source.size() - magic.size(), magic.size()) == magic;
}

std::uint32_t unmasked_crc(std::uint32_t stored) { return std::rotl(stored - 0xa282ead8U, 15); }

void SortedTable::Block::verify() const {
  if (unchecked) unchecked->verify();
}

SortedTable::SortedTable(std::shared_ptr<const Source> source) : source_(std::move(source)) {
  if (!is_sorted_table(*source_)) {
    fail_damaged("it is cut off or damaged: no table ends at offset {}",
                 with_commas(source_->size()));
  }
  Cursor footer(source_, source_->size() - footer_bytes);
  read_handle(footer, source_->size());  // of the filters
  const Block index = read_block(read_handle(footer, source_->size()));
  index.verify();
  for (const auto& [bound, handle] : index.values) {
    Cursor cursor(index.content, handle.offset);
    const Range range = read_handle(cursor, source_->size());
    if (!ranges_.empty() && range.offset < ranges_.back().exclusive_end() + trailer_bytes)
      fail_block(range, "overlaps the one before");
    ranges_.push_back(range);
    bounds_.push_back(bound);
  }
}

std::size_t SortedTable::block_for(const std::string& key) const {
  const auto found = std::ranges::lower_bound(bounds_, key);
  if (found == bounds_.end()) fail_damaged("the table lacks the key {}", quote(key));
  return static_cast<std::size_t>(found - bounds_.begin());
}

bool SortedTable::is_compressed(std::size_t index) const {
  return Cursor(source_, ranges_.at(index).exclusive_end()).read<std::uint8_t>() != plain;
}

std::shared_ptr<const SortedTable::Block> SortedTable::block(std::size_t index) const {
  const std::scoped_lock lock(mutex_);
  if (!last_ || last_index_ != index) {
    last_ = std::make_shared<const Block>(read_block(ranges_.at(index)));
    last_index_ = index;
  }
  return last_;
}

SortedTable::Block SortedTable::read_block(Range range) const {
  Cursor trailer(source_, range.exclusive_end());
  const auto compression = trailer.read<std::uint8_t>();
  const auto stored =
      crc32c_member(window(source_, {range.offset, range.size + 1}, source_->name()),
                    unmasked_crc(trailer.read<std::uint32_t>()));
  if (compression == plain) {
    Block block{stored, stored};
    read_entries(block, range.size, range);
    return block;
  }
  if (compression != snappy) fail_block(range, "has an unknown compression");
  const Buffer packed = allocate(stored->size());
  stored->read_at(0, packed.span);
  Block block{memory_source(
      Bytes::of(decompress(Codec::snappy, packed.span.first(range.size), range.size * max_growth)),
      source_->name())};
  read_entries(block, block.content->size(), range);
  return block;
}

}  // namespace tensorkeep

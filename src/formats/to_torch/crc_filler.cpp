#include "formats/to_torch/crc_filler.hpp"

#include <algorithm>

#include "core/base/fail.hpp"
#include "core/base/memory.hpp"

namespace tensorkeep::to_torch {
namespace {

constexpr std::uint64_t slot_bytes = 4;

}  // namespace

CrcFiller::CrcFiller(std::vector<Range> records, std::vector<CrcSlot> slots, Output& output)
    : records_(std::move(records)), slots_(std::move(slots)), output_(output) {
  for (const Range record : records_) crcs_.emplace_back(Crc::crc32, record.size);
}

void CrcFiller::add_to_crcs(std::uint64_t offset, std::span<const std::byte> bytes) {
  const std::uint64_t end = offset + bytes.size();
  auto record = std::ranges::upper_bound(records_, offset, {}, &Range::exclusive_end);
  for (; record != records_.end() && record->offset < end; ++record) {
    const std::uint64_t start = std::max(offset, record->offset);
    const std::uint64_t count = std::min(end, record->exclusive_end()) - start;
    crcs_[record - records_.begin()].add(start - record->offset,
                                         bytes.subspan(start - offset, count));
  }
}

std::span<const CrcSlot> CrcFiller::slots_in(std::uint64_t offset, std::uint64_t size) const {
  const auto end_of = [](const CrcSlot& slot) { return slot.offset + slot_bytes; };
  return {std::ranges::upper_bound(slots_, offset, {}, end_of),
          std::ranges::lower_bound(slots_, offset + size, {}, &CrcSlot::offset)};
}

bool CrcFiller::is_ready(std::uint64_t offset, std::uint64_t size) const {
  return std::ranges::all_of(slots_in(offset, size), [&](const CrcSlot& slot) {
    return crcs_[slot.record].whole().has_value();
  });
}

void CrcFiller::write_filled(std::uint64_t offset, std::span<const std::byte> bytes) {
  const std::span<const CrcSlot> slots = slots_in(offset, bytes.size());
  if (slots.empty()) return output_.write(offset, bytes);
  const Scratch filled(bytes.size());
  std::ranges::copy(bytes, filled.data());
  for (const CrcSlot& slot : slots) {
    const std::uint64_t crc = crcs_[slot.record].whole().value();
    const std::uint64_t end = std::min(slot.offset + slot_bytes, offset + bytes.size());
    for (std::uint64_t at = std::max(slot.offset, offset); at < end; ++at)
      filled.span()[at - offset] = static_cast<std::byte>(crc >> (8 * (at - slot.offset)));
  }
  output_.write(offset, filled.span());
}

bool CrcFiller::write_one_held() {
  std::unique_lock lock(mutex_);
  const auto ready = std::ranges::find_if(
      held_, [&](const auto& tile) { return is_ready(tile.first, tile.second.size()); });
  if (ready == held_.end()) return false;
  const auto tile = held_.extract(ready);
  lock.unlock();
  write_filled(tile.key(), tile.mapped());
  return true;
}

void CrcFiller::write(std::uint64_t offset, std::span<const std::byte> bytes) {
  add_to_crcs(offset, bytes);
  if (is_ready(offset, bytes.size())) {
    write_filled(offset, bytes);
  } else {
    std::vector<std::byte> copy(bytes.begin(), bytes.end());
    const std::scoped_lock lock(mutex_);
    held_.emplace(offset, std::move(copy));
  }
  while (write_one_held()) {
  }
}

void CrcFiller::check_finished() const {
  if (!held_.empty()) fail(ErrorCode::io, "a part of the file was not written. Save it again");
}

}  // namespace tensorkeep::to_torch

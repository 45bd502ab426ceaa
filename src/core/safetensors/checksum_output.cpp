#include "core/safetensors/checksum_output.hpp"

#include <algorithm>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/memory.hpp"
#include "core/safetensors/checksum_text.hpp"
#include "core/tensor/passing_sink.hpp"

namespace tensorkeep {

ChecksumOutput::ChecksumOutput(const FilePlan& plan, Output& output)
    : output_(output), header_(plan.placements.front().tensor), slots_(plan.checksums) {
  start_checksums();
}

void ChecksumOutput::start_checksums() {
  crcs_.clear();
  for (const ChecksumSlot& slot : slots_) crcs_.emplace_back(Crc::crc64, slot.covered.size);
}

WriteHints ChecksumOutput::prepare(std::uint64_t size) {
  hints_ = output_.prepare(size);
  if (!slots_.empty())
    held_.resize(std::min(size, round_up(header_.bytes(), hints_.aligned ? page_size() : 1)));
  return hints_;
}

unsigned ChecksumOutput::read_ahead_if_in_order(const FilePlan& plan,
                                                const TransferOptions& options) {
  if (slots_.empty() || !hints_.in_order) return 1;
  PassingSink sink({plan.placements},
                   [&](std::uint64_t offset, auto bytes) { add_to_checksums(offset, bytes); });
  // Nothing is written yet, but the caller may want to cancel.
  const auto progress = [&](std::uint64_t /*done*/, std::uint64_t total) {
    if (options.progress) options.progress(0, total);
  };
  transfer({}, sink, {options.threads, progress});
  fill_slots();
  start_checksums();
  held_.clear();
  return 2;
}

void ChecksumOutput::add_to_checksums(std::uint64_t offset, std::span<const std::byte> bytes) {
  const std::uint64_t end = offset + bytes.size();
  auto slot = std::ranges::upper_bound(
      slots_, offset, {}, [](const ChecksumSlot& each) { return each.covered.exclusive_end(); });
  for (; slot != slots_.end() && slot->covered.offset < end; ++slot) {
    const std::uint64_t start = std::max(offset, slot->covered.offset);
    const std::uint64_t count = std::min(end, slot->covered.exclusive_end()) - start;
    crcs_[slot - slots_.begin()].add(start - slot->covered.offset,
                                     bytes.subspan(start - offset, count));
  }
}

void ChecksumOutput::write(std::uint64_t offset, std::span<const std::byte> bytes) {
  add_to_checksums(offset, bytes);
  if (offset < held_.size()) {
    const std::size_t count = std::min<std::uint64_t>(held_.size() - offset, bytes.size());
    std::ranges::copy(bytes.first(count), &held_[offset]);
    offset += count;
    bytes = bytes.subspan(count);
  }
  if (!bytes.empty()) output_.write(offset, bytes);
}

bool ChecksumOutput::fill_slots() {
  bool has_changed = false;
  for (std::size_t at = 0; at < slots_.size(); ++at) {
    const std::string hex = checksum_hex(crcs_[at].whole().value());
    const auto digits = std::as_bytes(std::span(hex));
    has_changed |= !std::ranges::equal(digits, slots_[at].digits);
    std::ranges::copy(digits, slots_[at].digits.begin());
  }
  return has_changed;
}

void ChecksumOutput::write_header() {
  if (fill_slots() && held_.empty()) {
    fail(ErrorCode::invalid_argument,
         "a tensor changed during the save, so its checksum is wrong. Save it again");
  }
  if (held_.empty()) return;
  header_.read_bytes(0, std::span(held_).first(header_.bytes()));
  for (std::uint64_t offset = 0; offset < held_.size(); offset += tile_bytes) {
    const Scratch aligned(std::min(tile_bytes, held_.size() - offset));
    std::copy_n(&held_[offset], aligned.span().size(), aligned.data());
    output_.write(offset, aligned.span());
  }
}

void ChecksumOutput::prepare_commit() {
  write_header();
  output_.prepare_commit();
  is_prepared_to_commit_ = true;
}

void ChecksumOutput::commit() {
  if (!is_prepared_to_commit_) prepare_commit();
  output_.commit();
}

}  // namespace tensorkeep

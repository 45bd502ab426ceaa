#include "formats/containers/flatbuffer.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"

namespace tensorkeep::flatbuffer {
namespace {

constexpr std::uint64_t max_copied_bytes = 64 * mib;

[[noreturn]] void fail_at(std::string_view what, std::uint64_t offset) {
  fail(ErrorCode::corrupt, "the {} at offset {} is damaged. Download or export it again", what,
       with_commas(offset));
}

}  // namespace

/// The parts of the source that were read last.
class Pages {
 public:
  explicit Pages(std::shared_ptr<const Source> source)
      : source_(std::move(source)), allowance_(64 * std::min(source_->size(), 16 * mib) + mib) {}

  const Source& source() const { return *source_; }

  void copy(std::uint64_t offset, std::span<std::byte> out) {
    expect_inside(*source_, {offset, out.size()});
    spend(out.size());
    while (!out.empty()) {
      const std::string_view part =
          page(offset / page_bytes).substr(offset % page_bytes, out.size());
      std::memcpy(out.data(), part.data(), part.size());
      offset += part.size();
      out = out.subspan(part.size());
    }
  }

  template <class T>
  T read(std::uint64_t offset) {
    T value{};
    copy(offset, std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

  std::uint64_t follow(std::uint64_t reference) {
    const auto distance = read<std::uint32_t>(reference);
    if (distance == 0) fail_at("reference", reference);
    return reference + distance;
  }

 private:
  static constexpr std::uint64_t page_bytes = 4 * kib;
  static constexpr std::uint64_t cost_of_a_miss = 64;

  struct Page {
    std::uint64_t number = 0;
    std::string bytes;
  };

  std::string_view page(std::uint64_t number) {
    Page& held = pages_[number % pages_.size()];
    if (held.bytes.empty() || held.number != number) {
      spend(cost_of_a_miss);
      held = {number, peek(*source_, number * page_bytes, page_bytes)};
    }
    return held.bytes;
  }

  /// Tables can share their children, so a small file can describe a huge tree.
  void spend(std::uint64_t bytes) {
    if (bytes > allowance_) {
      fail(ErrorCode::limit_exceeded,
           "its tables describe far more than a model of its size has. Export it again");
    }
    allowance_ -= bytes;
  }

  std::shared_ptr<const Source> source_;
  std::uint64_t allowance_;
  std::array<Page, 251> pages_;
};

Table::Table(std::shared_ptr<Pages> pages, std::uint64_t reference)
    : pages_(std::move(pages)), start_(pages_->follow(reference)) {
  const std::int64_t vtable =
      static_cast<std::int64_t>(start_) - pages_->read<std::int32_t>(start_);
  if (vtable < 0) fail_at("table", start_);
  vtable_ = static_cast<std::uint64_t>(vtable);
  vtable_bytes_ = pages_->read<std::uint16_t>(vtable_);
  if (vtable_bytes_ < 4 || vtable_bytes_ % 2 != 0) fail_at("table", start_);
  expect_inside(pages_->source(), {vtable_, vtable_bytes_});
}

std::uint64_t Table::place_of(Slot slot) const {
  const std::uint64_t entry = 4 + 2 * std::uint64_t{slot};
  const unsigned offset = entry < vtable_bytes_ ? pages_->read<std::uint16_t>(vtable_ + entry) : 0;
  if (offset == 0) return 0;
  if (offset < 4) fail_at("table", start_);
  return start_ + offset;
}

std::uint64_t Table::place_in(Range array, std::uint64_t width, std::uint64_t index) {
  if (index < array.size / width) return array.offset + index * width;
  fail(ErrorCode::corrupt,
       "it refers to entry {} of the list at offset {}, which has {}. Download or export it again",
       index, with_commas(array.offset), array.size / width);
}

void Table::copy(std::uint64_t offset, std::span<std::byte> out) const {
  pages_->copy(offset, out);
}

Range Table::array(Slot slot, std::uint64_t width) const {
  const std::uint64_t place = place_of(slot);
  if (place == 0) return {};
  const std::uint64_t start = pages_->follow(place);
  const Range range{start + 4, pages_->read<std::uint32_t>(start) * width};
  expect_inside(pages_->source(), range);
  return range;
}

Range Table::short_array(Slot slot, std::uint64_t width) const {
  const Range range = array(slot, width);
  if (range.size > max_copied_bytes) {
    fail(ErrorCode::limit_exceeded,
         "the name or list at offset {} has {}, and the limit is {}. Export it again",
         with_commas(range.offset), format_bytes(range.size), format_bytes(max_copied_bytes));
  }
  return range;
}

std::string Table::text(Slot slot, std::uint64_t width) const {
  const Range range = short_array(slot, width);
  std::string bytes(range.size, '\0');
  copy(range.offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

Shape Table::shape(Slot slot) const {
  const auto sizes = numbers<std::int32_t>(slot);
  check_limit(Limit::rank, sizes.size());
  if (std::ranges::any_of(sizes, [](auto size) { return size < 0; }))
    fail_at("shape", array(slot, 4).offset);
  return {sizes.begin(), sizes.end()};
}

std::optional<Table> Table::table(Slot slot) const {
  const std::uint64_t place = place_of(slot);
  if (place == 0) return std::nullopt;
  return Table(pages_, place);
}

Table Table::required(Slot slot) const {
  if (auto found = table(slot)) return std::move(*found);
  fail_at("table", start_);
}

Tables Table::tables(Slot slot) const { return {pages_, array(slot, 4)}; }

Tables::Tables(std::shared_ptr<Pages> pages, Range references)
    : pages_(std::move(pages)), references_(references) {}

Table Tables::at(std::uint64_t index) const {
  return {pages_, Table::place_in(references_, 4, index)};
}

Table root(std::shared_ptr<const Source> source) {
  return {std::make_shared<Pages>(std::move(source)), 0};
}

std::string identifier(const std::string& start) {
  // Builders put the root near the start, so the top byte of its offset tells it from text.
  return start.size() >= 8 && start[3] == '\0' ? start.substr(4, 4) : "";
}

void expect_inside(const Source& source, Range range) {
  if (fits(range.offset, range.size, source.size())) return;
  fail_damaged("it is cut off or damaged: it needs {} bytes at offset {}, and has {} in all",
               with_commas(range.size), with_commas(range.offset), with_commas(source.size()));
}

}  // namespace tensorkeep::flatbuffer

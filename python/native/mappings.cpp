#include "mappings.hpp"

#include <atomic>
#include <utility>

#include "core/base/arithmetic.hpp"

namespace tensorkeep::python {
namespace {

// Less than this is quicker to copy than to map.
constexpr std::uint64_t own_mapping_from = 64 * kib;
// A process gets about 65,000 mappings, and its allocator needs some too.
constexpr int most_own_mappings = 16384;

std::atomic<int> own_mappings{0};

class CountedMapping {
 public:
  explicit CountedMapping(std::shared_ptr<const void> pages) : pages_(std::move(pages)) {
    ++own_mappings;
  }
  CountedMapping(const CountedMapping&) = delete;
  CountedMapping& operator=(const CountedMapping&) = delete;
  ~CountedMapping() { --own_mappings; }

 private:
  std::shared_ptr<const void> pages_;
};

}  // namespace

Mappings::Mappings(std::shared_ptr<const FileSource> file, std::size_t tensor_count)
    : file_(std::move(file)),
      whole_(file_->map_private({0, file_->size()})),
      viewed_(tensor_count) {}

std::optional<Buffer> Mappings::view(std::size_t tensor, Range range) {
  if (range.size == 0) return std::nullopt;
  if (whole_ && !viewed_[tensor]) {
    viewed_[tensor] = true;
    return Buffer{whole_->span.subspan(range.offset, range.size), whole_->owner};
  }
  if (range.size < own_mapping_from || own_mappings >= most_own_mappings) return std::nullopt;
  auto mapping = file_->map_private(range);
  if (mapping) mapping->owner = std::make_shared<CountedMapping>(std::move(mapping->owner));
  return mapping;
}

const std::shared_ptr<const Source>& Mappings::pristine() {
  // On a network, reads are longer than page faults, and more of them are in flight.
  if (!pristine_ && file_->is_local()) pristine_ = file_->map_shared();
  if (!pristine_) pristine_ = file_;
  return pristine_;
}

}  // namespace tensorkeep::python

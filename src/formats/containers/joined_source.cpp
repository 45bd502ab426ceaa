#include "formats/containers/joined_source.hpp"

#include <algorithm>
#include <utility>

#include "core/base/arithmetic.hpp"

namespace tensorkeep {
namespace {

class JoinedSource final : public Source {
 public:
  explicit JoinedSource(std::vector<std::shared_ptr<const Source>> parts)
      : parts_(std::move(parts)) {
    for (const auto& part : parts_)
      ends_.push_back(checked_add(ends_.empty() ? 0 : ends_.back(), part->size()));
  }

  std::string name() const override { return parts_.front()->name(); }
  std::uint64_t size() const override { return ends_.back(); }
  void read(std::span<const ReadRequest> requests) const override {
    for (auto [offset, out] : requests) {
      check_range({offset, out.size()});
      while (!out.empty()) {
        const auto end = std::ranges::upper_bound(ends_, offset);
        const Source& part = *parts_[end - ends_.begin()];
        const std::uint64_t count = std::min<std::uint64_t>(out.size(), *end - offset);
        part.read_at(offset - (*end - part.size()), out.first(count));
        offset += count;
        out = out.subspan(count);
      }
    }
  }
  ReadHints hints() const override { return {.request_bytes = parts_[0]->hints().request_bytes}; }

 private:
  std::vector<std::shared_ptr<const Source>> parts_;
  std::vector<std::uint64_t> ends_;
};

}  // namespace

std::shared_ptr<const Source> joined_source(std::vector<std::shared_ptr<const Source>> parts) {
  return std::make_shared<JoinedSource>(std::move(parts));
}

}  // namespace tensorkeep

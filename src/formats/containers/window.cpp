#include "formats/containers/window.hpp"

#include <utility>
#include <vector>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "formats/containers/zip_member.hpp"

namespace tensorkeep {
namespace {

class Window final : public Source {
 public:
  Window(std::shared_ptr<const Source> whole, Range range, std::string name)
      : whole_(std::move(whole)), range_(range), name_(std::move(name)) {}

  std::string name() const override { return name_; }
  std::uint64_t size() const override { return range_.size; }
  void read(std::span<const ReadRequest> requests) const override {
    std::vector<ReadRequest> moved(requests.begin(), requests.end());
    for (ReadRequest& each : moved) each.offset = in_whole({each.offset, each.out.size()}).offset;
    whole_->read(moved);
  }
  void scan(Range range, const Visitor& visit) const override {
    whole_->scan(in_whole(range), visit);
  }
  std::optional<Bytes> view(Range range) const override { return whole_->view(in_whole(range)); }
  ReadHints hints() const override { return whole_->hints(); }
  unsigned depth(Range range) const override { return whole_->depth(in_whole(range)); }

  const Source& whole() const { return *whole_; }
  std::uint64_t start() const { return range_.offset; }

 private:
  Range in_whole(Range range) const {
    check_range(range);
    return {range_.offset + range.offset, range.size};
  }

  std::shared_ptr<const Source> whole_;
  Range range_;
  std::string name_;
};

}  // namespace

std::shared_ptr<const Source> window(std::shared_ptr<const Source> whole, Range range,
                                     std::string name) {
  if (!fits(range.offset, range.size, whole->size())) {
    throw make_error(ErrorCode::corrupt,
                     "it is cut off: {} bytes should lie at offset {}, and the end is at {}. "
                     "Download or save it again",
                     with_commas(range.size), with_commas(range.offset), with_commas(whole->size()))
        .in_file(name);
  }
  return std::make_shared<Window>(std::move(whole), range, std::move(name));
}

std::pair<const Source*, std::uint64_t> in_outermost(const Source& source, std::uint64_t offset) {
  if (const auto* part = dynamic_cast<const Window*>(&source))
    return in_outermost(part->whole(), part->start() + offset);
  const auto* member = dynamic_cast<const ZipMember*>(&source);
  if (const auto data = member != nullptr ? member->unchecked() : nullptr)
    return in_outermost(*data, offset);
  return {&source, offset};
}

std::string member_name(const Source& archive, std::string_view member) {
  const std::string outer = archive.name();
  return fmt::format("{}{}member {}", outer, outer.empty() ? "" : ", ", quote(member));
}

}  // namespace tensorkeep

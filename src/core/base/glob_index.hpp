#pragma once

#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace tensorkeep {

/// Many globs, indexed by the plain text that each starts or ends with. A name is then tried only
/// against those that could match it, so a glob for each tensor takes linear time.
class GlobIndex {
 public:
  explicit GlobIndex(std::vector<std::string> globs);

  const std::vector<std::string>& globs() const { return globs_; }
  /// The positions of the globs that match the whole name, in ascending order.
  std::vector<std::size_t> matches(const std::string& name) const;

 private:
  struct End {
    std::unordered_multimap<std::string, std::size_t> positions;
    std::set<std::size_t> lengths;
  };

  std::vector<std::string> globs_;
  End starts_;
  End endings_;
};

}  // namespace tensorkeep

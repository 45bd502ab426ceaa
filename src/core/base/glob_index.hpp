#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "core/base/text_index.hpp"

namespace tensorkeep {

/// Many globs, indexed by a piece of plain text that each has. A name is then tried only
/// against those that could match it, so a glob for each tensor takes linear time.
class GlobIndex {
 public:
  explicit GlobIndex(std::vector<std::string> globs);

  const std::vector<std::string>& globs() const { return globs_; }
  /// The positions of the globs that match the whole name, in ascending order.
  std::vector<std::size_t> matches(const std::string& name) const;

 private:
  std::vector<std::string> globs_;
  TextIndex index_;
};

}  // namespace tensorkeep

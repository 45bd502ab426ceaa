#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "tensorkeep/source.hpp"

// A PyTorch distributed checkpoint hands ranges of other files to `torch.load`.
namespace tensorkeep::scanning {

inline constexpr std::string_view rank_file_ending = ".distcp";

/// Offsets and lengths.
using Pieces = std::set<std::pair<std::uint64_t, std::uint64_t>>;

/// ".metadata", or that of one rank, such as "__0.metadata".
bool is_distributed_index(std::string_view path);

/// The ranges that an index lists, by the paths of their files. `path` is the index's own. Throws
/// unless the index is just as torch writes it, since torch might then find other ranges.
std::map<std::string, Pieces> pieces_listed_in(const std::shared_ptr<const Source>& index,
                                               std::string_view path);

}  // namespace tensorkeep::scanning

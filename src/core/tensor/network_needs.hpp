#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "core/tensor/held_bytes.hpp"
#include "core/tensor/strip_reader.hpp"

namespace tensorkeep {

/// What reading a part of a group will fetch from networks, as far as its `inputs` tell.
struct NetworkNeeds {
  GroupPart part;
  std::vector<WantedBytes> wanted;
  /// The sum of their sizes.
  std::uint64_t bytes = 0;
  /// False if it may also make requests that cannot be foreseen, as a slice of a cast does.
  bool is_complete = true;
};

class NeedsFinder {
 public:
  explicit NeedsFinder(std::span<const StripGroup> groups) : groups_(groups) {}

  NetworkNeeds needs_of(const GroupPart& part);
  /// Sorts by where the first wanted bytes lie, so that neighbours share requests.
  void sort_by_place(std::vector<NetworkNeeds>& all) const;

 private:
  struct KnownSource {
    std::size_t rank;
    ReadProfile profile;
  };

  void add(const Tensor& tensor, NetworkNeeds& needs);
  void want(Extent extent, NetworkNeeds& needs);

  std::span<const StripGroup> groups_;
  std::map<std::shared_ptr<const Source>, KnownSource> sources_;
};

}  // namespace tensorkeep

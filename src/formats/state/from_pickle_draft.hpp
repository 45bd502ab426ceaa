#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/collector.hpp"
#include "formats/state/from_pickle_layouts.hpp"

namespace tensorkeep::state::unpickling {

/// A structure's JSON while it is written. A tensor's node depends on the tensors after it, and an
/// instance has an `id` only if it comes again, so those are filled in at the end.
class Draft {
 public:
  /// The graph's size decides how long the text may get.
  Draft(const pickle::Graph& graph, Collector& out);

  std::string& text() { return text_; }
  /// Counts work that adds no text. Throws once that and the text are out of proportion to the
  /// pickle, as a memo can make a tiny one describe an endless tree.
  void spend(std::uint64_t bytes);

  /// These two give the tensor a name that is like `path` and unique.
  std::size_t add_leaf(std::string path, Leaf leaf);
  std::string add_array(std::string path, Tensor values);
  /// Every node of one leaf is one object.
  void write_leaf(std::size_t leaf);

  /// Leaves room for an `id`, and returns the instance's number.
  std::size_t begin_instance();
  void write_same(std::size_t instance);

  /// Gives the collector the tensors that must be stored, and returns the whole text.
  std::string finish();

 private:
  struct Gap {
    std::size_t position;
    std::uint32_t index;
    bool is_leaf;
  };
  struct Uses {
    bool is_written = false;
    std::optional<std::size_t> object;
  };

  std::string unique_name(std::string path);
  std::string leaf_node(std::size_t index, const LeafLayout& layout) const;
  void warn_of_parted(const std::vector<LeafLayout>& layouts);
  void check_size(std::uint64_t bytes) const;

  Collector& out_;
  std::uint64_t allowance_;
  std::uint64_t spent_ = 0;
  std::string text_;
  std::vector<Gap> gaps_;
  std::map<std::string, std::uint64_t> name_uses_{{"__metadata__", 1}};
  /// Arrays too, so that all are stored in the order of the pickle.
  std::vector<NamedLeaf> leaves_;
  std::vector<Uses> uses_;
  std::size_t objects_ = 0;
  std::size_t instances_ = 0;
  std::map<std::size_t, std::size_t> ids_;
};

}  // namespace tensorkeep::state::unpickling

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/checkpoint.hpp"

// Who gets which part of a checkpoint. Nothing here reads values. docs/ranks.md describes plans.
namespace tensorkeep {

/// A stretch of a dimension that is split by itself, as Q, K and V are in a fused weight.
struct Section {
  /// 0 for an equal share of the dimension.
  std::uint64_t size = 0;
  /// If not 0, it is made of this many heads, which stay whole.
  std::uint64_t heads = 0;
  /// Ranks that outnumber the heads share them, as with KV heads.
  bool shares_heads = false;
};

struct Rule {
  enum class Split : std::uint8_t { unspecified, replicate, even, chunk, experts };
  enum class Stage : std::uint8_t { unspecified, every, first, last, ends, layers };

  /// A glob for whole names. For experts and layers, `{}` stands for the number.
  std::string pattern;
  Split split = Split::unspecified;
  /// Negative counts from the last.
  int dimension = 0;
  /// With `even`. Empty for one section.
  std::vector<Section> sections;
  Stage stage = Stage::unspecified;
  /// Whether the pattern may match nothing.
  bool optional = false;
};

/// A tensor follows the first matching rule that specifies a split, and the first that specifies
/// a stage. With none, it is on every rank, or on every stage.
using Plan = std::vector<Rule>;

Plan parse_plan(std::string_view json);
/// The built-in plan, as JSON, for the text of a `config.json`.
std::string builtin_plan(std::string_view config);

struct Rank {
  /// For tensor parallelism, within one stage.
  unsigned rank = 0;
  unsigned world_size = 1;
  unsigned stage = 0;
  unsigned stages = 1;
};

/// A rank's part of one tensor.
struct Cut {
  /// Empty for the whole tensor.
  std::optional<std::size_t> dimension;
  /// Ranges of indices, to be joined in this order.
  std::vector<Range> ranges;
  /// Other ranks of the stage do not have the tensor.
  bool is_exclusive = false;
  /// For a flat part of a quantized weight: the shape of which this is a cut. The result is flat.
  Shape view;
  /// The rank's tensor is made anew, as the one that holds a quantized weight's shape is.
  bool is_rewritten = false;
};

struct PartSplit;

/// A plan applied to a checkpoint. A quantized weight goes by its name and shape in the float
/// model, and its parts follow it.
class Partition {
 public:
  /// Throws, naming the tensor or the pattern, unless the plan fits every rank.
  Partition(Checkpoint checkpoint, Plan plan, unsigned world_size, unsigned stages = 1);

  const Checkpoint& checkpoint() const { return checkpoint_; }
  /// The cut of the tensor at `index`; empty if the rank has none of it.
  std::optional<Cut> cut(std::size_t index, unsigned rank, unsigned stage = 0) const;
  /// The rank's tensors, lazily.
  Checkpoint share(unsigned rank, unsigned stage = 0) const;
  /// In how many separate stretches of the stored tensors the share lies.
  std::uint64_t stretches(unsigned rank, unsigned stage = 0) const;

 private:
  struct Assignment {
    std::optional<std::size_t> split_rule;
    Rule::Stage stage_kind = Rule::Stage::every;
    unsigned owner = 0;
    unsigned stage = 0;
    /// For a part of a quantized weight: its index, and how the part follows a cut.
    std::optional<std::size_t> weight;
    std::shared_ptr<const PartSplit> part;
    /// For such a part: the first rules that match its own name, unless they match its weight.
    std::optional<std::size_t> own_split_rule;
    std::optional<std::size_t> own_stage_rule;
  };

  /// For each weight that is cut, by the names of its parts.
  using Splits = std::map<std::size_t, std::map<std::string, std::shared_ptr<const PartSplit>>>;

  /// The tensors of each expert or layer, by its number.
  using Numbered = std::map<std::uint64_t, std::vector<std::size_t>>;

  void match();
  void check_splits();
  /// Null unless the rule at `position` cuts a dimension.
  const Rule* cutting_rule(std::optional<std::size_t> position) const;
  bool is_expert(const Assignment& assignment) const;
  /// Works out how a part follows the cut of its weight, or throws.
  void follow_weight(Assignment& assignment, const NamedTensor& part, Splits& splits) const;
  /// What a rank that has the weight takes of this part.
  std::optional<Cut> cut_as(const Assignment& assignment, const Tensor& part, unsigned rank) const;
  void check_own_rules(std::size_t index) const;
  /// Puts a part of several weights wherever any of them is.
  void share_parts(Splits& splits);
  void check_other_scales() const;
  /// For a part, the cut of its weight.
  std::optional<Cut> planned_cut(std::size_t index, unsigned rank, unsigned stage) const;
  void assign_experts(const Numbered& experts);
  void assign_layers(const std::map<std::size_t, Numbered>& stacks,
                     const std::vector<std::uint64_t>& fixed);
  void check_rank(unsigned rank, unsigned stage) const;
  bool is_on_stage(const Assignment& assignment, unsigned stage) const;

  Checkpoint checkpoint_;
  Plan plan_;
  unsigned world_size_;
  unsigned stages_;
  std::vector<Assignment> assignments_;
};

}  // namespace tensorkeep

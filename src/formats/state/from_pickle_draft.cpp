#include "formats/state/from_pickle_draft.hpp"

#include <algorithm>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "formats/state/from_pickle_scalars.hpp"
#include "formats/state/saved_state.hpp"

namespace tensorkeep::state::unpickling {
namespace {

// At the usual limit, a string may then grow eightfold, which is more than escaping it can.
constexpr std::uint64_t string_bytes_in_a_step = 8;

std::uint64_t text_allowance(const pickle::Graph& graph) {
  std::uint64_t steps = graph.steps;
  for (const pickle::Graph::Node& node : graph.nodes) {
    if (node.kind != Kind::bytes || node.form == Form::python2_string)
      steps += node.size / string_bytes_in_a_step;
  }
  std::uint64_t bytes = 0;
  const bool is_endless = __builtin_mul_overflow(steps, get_limit(Limit::expansion), &bytes) ||
                          __builtin_add_overflow(bytes, max_header_structure_bytes, &bytes);
  return is_endless ? ~std::uint64_t{0} : bytes;
}

}  // namespace

Draft::Draft(const pickle::Graph& graph, Collector& out)
    : out_(out), allowance_(text_allowance(graph)) {}

void Draft::check_size(std::uint64_t bytes) const {
  if (bytes <= allowance_) return;
  fail_limit(Limit::expansion,
             fmt::format("the pickle repeats its containers or strings so often that they unfold "
                         "to more than {}",
                         format_bytes(allowance_)));
}

void Draft::spend(std::uint64_t bytes) { check_size((spent_ += bytes) + text_.size()); }

std::string Draft::unique_name(std::string path) {
  check_limit(Limit::tensors, name_uses_.size());
  spend(path.size());
  if (path.empty()) path = "state";
  std::string name = path;
  while (!name_uses_.emplace(name, 1).second) name = fmt::format("{}#{}", path, ++name_uses_[path]);
  return name;
}

std::size_t Draft::add_leaf(std::string path, Leaf leaf) {
  leaves_.push_back({unique_name(std::move(path)), std::move(leaf)});
  uses_.emplace_back();
  return leaves_.size() - 1;
}

std::string Draft::add_array(std::string path, Tensor values) {
  return leaves_[add_leaf(std::move(path), {std::move(values)})].name;
}

void Draft::write_leaf(std::size_t leaf) {
  spend(sizeof(Gap));
  Uses& uses = uses_[leaf];
  if (std::exchange(uses.is_written, true) && !uses.object) uses.object = objects_++;
  gaps_.push_back({text_.size(), static_cast<std::uint32_t>(leaf), true});
}

std::size_t Draft::begin_instance() {
  gaps_.push_back({text_.size(), static_cast<std::uint32_t>(instances_), false});
  return instances_++;
}

void Draft::write_same(std::size_t instance) {
  text_ += fmt::format(R"({{"same":{}}})", ids_.emplace(instance, ids_.size()).first->second);
}

std::string Draft::leaf_node(std::size_t index, const LeafLayout& layout) const {
  const Leaf& leaf = leaves_[index].leaf;
  std::string node = R"({"tensor":)";
  append_json_string(node, leaves_[layout.stored].name);
  node += layout.fields;
  if (leaf.is_parameter) node += R"(,"parameter":true)";
  if (leaf.requires_grad) node += R"(,"requires_grad":true)";
  if (leaf.has_weak_type) node += R"(,"weak_type":true)";
  if (!leaf.device.empty()) node += R"(,"device":)" + json_string(leaf.device);
  if (!leaf.storage_dtype.empty()) node += R"(,"storage":)" + json_string(leaf.storage_dtype);
  if (const auto object = uses_[index].object) node += fmt::format(R"(,"object":{})", *object);
  return node + '}';
}

void Draft::warn_of_parted(const std::vector<LeafLayout>& layouts) {
  const auto is_parted = [](const LeafLayout& each) { return each.parted_from.has_value(); };
  const auto first = std::ranges::find_if(layouts, is_parted);
  if (first == layouts.end()) return;
  out_.warn(
      leaves_[first->stored].name,
      fmt::format("this tensor shared memory with {}, and now has a copy of its own ({} in all)",
                  quote(leaves_[first->parted_from.value()].name),
                  count_of(std::ranges::count_if(layouts, is_parted), "such tensor")));
}

std::string Draft::finish() {
  const std::vector<LeafLayout> layouts =
      describe_layouts(leaves_, [&](std::string name) { return unique_name(std::move(name)); });
  for (std::size_t index = 0; index < leaves_.size(); ++index) {
    if (layouts[index].stored == index)
      out_.add(leaves_[index].name, [&] { return leaves_[index].leaf.values; });
  }
  warn_of_parted(layouts);
  if (gaps_.empty()) return std::move(text_);

  std::string whole;
  whole.reserve(text_.size() + 64 * leaves_.size());
  std::size_t copied = 0;
  for (const Gap& gap : gaps_) {
    whole.append(text_, copied, gap.position - copied);
    copied = gap.position;
    if (gap.is_leaf) {
      whole += leaf_node(gap.index, layouts[gap.index]);
    } else if (const auto id = ids_.find(gap.index); id != ids_.end()) {
      whole += fmt::format(R"(,"id":{})", id->second);
    }
    check_size(whole.size());
  }
  return std::move(whole.append(text_, copied));
}

}  // namespace tensorkeep::state::unpickling

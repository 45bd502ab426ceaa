#include "models/derive/layer_stacks.hpp"

#include <algorithm>
#include <set>

#include "core/base/text.hpp"
#include "models/config/words.hpp"

namespace tensorkeep {
namespace {

constexpr Words stack_words =
    "layers layer h blocks block blk transformer_blocks single_transformer_blocks";
// Names come from a file, and a config gets a list as long as the highest number.
constexpr std::uint64_t most_layers = 10'000;

/// What is seen of one stack's weights.
struct StackTally {
  /// By a layer's old number: the names within it, and the new numbers of its weights.
  std::map<std::size_t, std::set<std::string_view>> contents;
  std::map<std::size_t, std::set<std::optional<std::size_t>>> destinations;
  /// By a layer's new number: the old numbers of its weights, and of the originals of its copies.
  std::map<std::size_t, std::set<std::size_t>> sources;
  std::map<std::size_t, std::set<std::size_t>> originals;
  std::string_view new_name;
  /// By a layer's old number: its weights that are left out, or differ only in their number.
  std::map<std::size_t, std::size_t> moved;

  void add(const LayerName& before, const std::optional<std::string>& after_text) {
    contents[before.number].insert(before.rest);
    const auto after = after_text ? as_layer_name(*after_text) : std::nullopt;
    destinations[before.number].insert(after ? std::optional(after->number) : std::nullopt);
    if (!after_text) ++moved[before.number];
    if (!after) return;
    new_name = after->stack;
    sources[after->number].insert(before.number);
    if (after->stack == before.stack && after->rest == before.rest &&
        after->number != before.number)
      ++moved[before.number];
  }
};

LayerStack stack_of(std::string_view name, const StackTally& tally) {
  LayerStack stack{std::string(name), std::string(tally.new_name.empty() ? name : tally.new_name),
                   tally.contents.rbegin()->first + 1};
  for (const auto& [number, originals] : tally.originals) {
    stack.origins[number] =
        originals.size() == 1 ? std::optional(*originals.begin()) : std::nullopt;
  }
  // A layer that keeps any weight of its own is still that layer.
  for (const auto& [number, sources] : tally.sources)
    stack.origins[number] = sources.contains(number) ? number : *sources.begin();

  stack.is_changed = stack.origins.size() != tally.contents.size() ||
                     std::ranges::any_of(
                         stack.origins, [](const auto& pair) { return pair.second != pair.first; });
  for (const auto& [number, contents] : tally.contents)
    stack.has_kinds |= contents != tally.contents.begin()->second;
  for (const auto& [number, count] : tally.moved)
    stack.moved_with_layers += tally.destinations.at(number).size() == 1 ? count : 0;
  return stack;
}

}  // namespace

std::optional<LayerName> as_layer_name(std::string_view name) {
  std::string_view previous;
  for (std::size_t start = 0, end = name.find('.'); end != std::string_view::npos;
       start = end + 1, end = name.find('.', start)) {
    const std::string_view word = name.substr(start, end - start);
    if (const auto number = parse_count(word)) {
      if (!stack_words.contains(previous) || *number >= most_layers) return std::nullopt;
      return LayerName{name.substr(0, start - 1), *number, name.substr(end + 1)};
    }
    previous = word;
  }
  return std::nullopt;
}

std::vector<LayerStack> layer_stacks(const std::vector<Move>& moves,
                                     const std::vector<Addition>& additions) {
  std::map<std::string_view, StackTally> tallies;
  for (const Move& move : moves) {
    if (const auto before = as_layer_name(move.before))
      tallies[before->stack].add(*before, move.after);
  }
  for (const Addition& addition : additions) {
    const auto added = as_layer_name(addition.name);
    const auto tally = added ? tallies.find(added->stack) : tallies.end();
    if (!added || tally == tallies.end()) continue;
    std::set<std::size_t>& originals = tally->second.originals[added->number];
    const auto original = addition.original ? as_layer_name(*addition.original) : std::nullopt;
    if (original && original->stack == added->stack) originals.insert(original->number);
  }
  std::vector<LayerStack> stacks;
  stacks.reserve(tallies.size());
  for (const auto& [name, tally] : tallies) stacks.push_back(stack_of(name, tally));
  return stacks;
}

}  // namespace tensorkeep

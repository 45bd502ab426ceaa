#include "formats/state/other_names.hpp"

#include <algorithm>
#include <set>

#include "core/base/content_fault.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "formats/state/parsed.hpp"
#include "transforms/measure/same_bytes.hpp"

namespace tensorkeep::state {
namespace {

constexpr std::size_t longest_key = 4096;
constexpr std::size_t most_key_parts = 8;

struct Mention {
  std::string path;
  Value value;
  /// The stored tensor.
  std::string_view name;
  bool is_view = false;
};

/// Finds every place of a tensor or an array. As in a pickle, an object is entered once.
class MentionFinder {
 public:
  std::vector<Mention> run(const Value& root) {
    visit(root);
    return std::move(mentions_);
  }

 private:
  static bool may_hold_tensors(const Value& value) {
    return value.kind() > Kind::bytes && value.kind() != Kind::global &&
           value.kind() != Kind::numpy_scalar;
  }

  void visit(const Value& value) {
    if (!may_hold_tensors(value)) return;
    // `same` nodes can lead deeper than the structure itself does.
    check_limit(Limit::nesting, depth_++);
    enter(value);
    --depth_;
  }

  void enter(const Value& value) {
    const auto id = value.id();
    if (const auto node = value.tensor_node()) {
      std::string place = path();
      check_limit(Limit::tensors, mentions_.size());
      check_limit(Limit::header_bytes, name_bytes_ += place.size() + (id ? node->name.size() : 0));
      if (node->storage.empty())
        mentions_.push_back({std::move(place), value, node->name, node->is_view});
    }
    if (id && !entered_.insert(*id).second) return;
    visit_items(value.each_argument(), value.each_argument_name());
    visit_pairs(value.each_keyword());
    visit_items(value.each_item(), {});
    visit_pairs(value.each_pair());
    visit(value.state());
  }

  std::string path() const {
    std::string text;
    for (const auto& [key, position] : steps_) {
      if (!text.empty()) text += '.';
      text += key ? key_text(*key, position, longest_key) : std::to_string(position);
    }
    return text;
  }

  void visit_at(const std::optional<Value>& key, std::size_t position, const Value& value) {
    if (!may_hold_tensors(value)) return;
    steps_.emplace_back(key, position);
    visit(value);
    steps_.pop_back();
  }

  void visit_items(const Nodes<Value>& items, const Nodes<Value>& names) {
    std::size_t position = 0;
    auto name = names.begin();
    for (const Value& item : items) {
      const bool is_named = name != names.end();
      visit_at(is_named ? std::optional(*name) : std::nullopt, position++, item);
      if (is_named) ++name;
    }
  }

  void visit_pairs(const Nodes<std::pair<Value, Value>>& pairs) {
    std::size_t position = 0;
    for (const auto& [key, value] : pairs) visit_at(key, position++, value);
  }

  std::vector<Mention> mentions_;
  /// Keys and positions, which become text only at a tensor.
  std::vector<std::pair<std::optional<Value>, std::size_t>> steps_;
  std::size_t depth_ = 0;
  std::uint64_t name_bytes_ = 0;
  std::set<std::int64_t> entered_;
};

/// The mentions other than those that the stored tensors are named for, under names of their own.
std::vector<Mention> other_mentions(const SavedState& state) {
  std::vector<Mention> mentions = MentionFinder().run(state.root());
  std::map<std::string_view, const Mention*> owners;
  for (const Mention& each : mentions) {
    if (each.is_view) continue;
    const Mention*& owner = owners.emplace(each.name, &each).first->second;
    if (each.path == each.name && owner->path != each.name) owner = &each;
  }
  if (owners.size() == mentions.size()) return {};
  std::map<std::string, std::uint64_t> uses{{"__metadata__", 1}};
  for (const NamedTensor& each : state.checkpoint().tensors) uses.emplace(each.name, 1);
  for (const std::string& name : state.unnamed_tensors()) uses.erase(name);
  std::vector<Mention> others;
  for (const Mention& each : mentions) {
    if (!each.is_view && owners.at(each.name) == &each) continue;
    const std::string wanted = each.path.empty() ? "state" : as_utf8(each.path);
    Mention& other = others.emplace_back(each);
    for (other.path = wanted; !uses.emplace(other.path, 1).second;)
      other.path = fmt::format("{}#{}", wanted, ++uses[wanted]);
  }
  return others;
}

void add_mentioned(Checkpoint& checkpoint, std::uint64_t most_bytes) {
  const SavedState state(checkpoint);
  for (const Mention& other : other_mentions(state)) {
    // A folder stores each name.
    if (checkpoint.tensors.find(other.path) != nullptr) continue;
    Tensor tensor = other.value.tensor().value();
    if (tensor.bytes() > most_bytes) {
      checkpoint.skipped.push_back(
          {other.path, fmt::format("it repeats the values of {}, far beyond the file's size. If "
                                   "you trust the file, raise the limit with --max-bytes",
                                   quote(other.name))});
      continue;
    }
    most_bytes -= tensor.bytes();
    checkpoint.tensors.add(other.path, std::move(tensor));
  }
}

const std::string* structure_of(const Checkpoint& checkpoint) {
  if (!checkpoint.metadata) return nullptr;
  const auto found = checkpoint.metadata->find(std::string(structure_key));
  return found != checkpoint.metadata->end() ? &found->second : nullptr;
}

}  // namespace

std::string key_text(const Value& key, std::size_t position, std::size_t limit) {
  if (const auto text = key.text())
    return text->size() <= limit ? std::string(*text) : abbreviate(*text, limit);
  if (key.is_none()) return "None";
  if (key.kind() == Kind::boolean) return key.integer() == 0 ? "False" : "True";
  if (const auto number = key.integer()) return std::to_string(*number);
  // Such as an enum.
  const Nodes<Value> all = key.kind() == Kind::tuple ? key.each_item() : key.each_argument();
  const std::vector<Value> parts = all.size() <= most_key_parts ? all.all() : std::vector<Value>();
  const auto is_scalar = [](const Value& part) { return part.kind() <= Kind::text; };
  if (parts.empty() || !std::ranges::all_of(parts, is_scalar)) return std::to_string(position);
  std::string joined;
  for (const Value& part : parts)
    joined.append(&part == parts.data() ? "" : ".").append(key_text(part, position, limit));
  return joined;
}

void add_other_names(Checkpoint& checkpoint, std::uint64_t most_bytes) {
  try {
    add_mentioned(checkpoint, most_bytes);
  } catch (const Error& error) {
    if (!is_fault_of_content(error)) throw;
    checkpoint.skipped.push_back(
        {std::string(structure_key),
         "the other names of tied tensors are not known, as " + error.cause()});
  }
}

std::vector<std::string> remove_other_names(Checkpoint& checkpoint) {
  std::set<std::string> names;
  try {
    if (!is_saved_state(checkpoint)) return {};
    const SavedState state(checkpoint);
    for (const Mention& other : other_mentions(state)) {
      const Tensor* tensor = checkpoint.tensors.find(other.path);
      if (tensor != nullptr && is_same_view(*tensor, other.value.tensor().value()))
        names.insert(other.path);
    }
  } catch (const Error& error) {
    if (!is_fault_of_content(error)) throw;
    return {};
  }
  if (names.empty()) return {};
  TensorMap stored;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (!names.contains(name)) stored.add(name, tensor);
  }
  checkpoint.tensors = std::move(stored);
  return {names.begin(), names.end()};
}

std::vector<std::string> stray_tensors(const SavedState& state) {
  std::vector<std::string> names = state.unnamed_tensors();
  if (names.empty()) return names;
  std::set<std::string> copies;
  for (const Mention& other : other_mentions(state)) {
    const Tensor* stored = state.checkpoint().tensors.find(other.path);
    const Tensor named = other.value.tensor().value();
    if (stored != nullptr && stored->type() == named.type() && have_same_bytes(*stored, named))
      copies.insert(other.path);
  }
  std::erase_if(names, [&](const std::string& name) { return copies.contains(name); });
  return names;
}

void settle_structure(Checkpoint& joined, const std::vector<const Checkpoint*>& shards,
                      std::optional<std::uint64_t> most_bytes) {
  const std::string* whole = structure_of(joined);
  if (whole == nullptr) return;
  // No shard of one state fits the structure by itself.
  std::erase_if(joined.skipped, [](const Skipped& each) { return each.name == structure_key; });
  const auto has_whole = [&](const Checkpoint* shard) {
    const std::string* own = structure_of(*shard);
    return own != nullptr && *own == *whole;
  };
  if (!std::ranges::all_of(shards, has_whole)) {
    joined.metadata->erase(std::string(structure_key));
    joined.metadata->erase(std::string(version_key));
    joined.skipped.push_back(
        {std::string(structure_key),
         "each shard has a structure of its own, and only tensors are joined"});
    return;
  }
  std::uint64_t bytes = 0;
  for (const NamedTensor& each : joined.tensors) bytes += each.tensor.bytes();
  add_other_names(joined, most_bytes.value_or(expansion_allowance(bytes)));
  // A shard that has all the stored tensors has given names that the index lacks.
  std::erase_if(joined.skipped, [&](const Skipped& each) {
    return each.reason.ends_with("not in the index") && joined.tensors.find(each.name) != nullptr;
  });
}

}  // namespace tensorkeep::state

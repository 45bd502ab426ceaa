#include "formats/state/other_names.hpp"

#include <algorithm>
#include <set>

#include "core/base/content_fault.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "formats/state/parsed.hpp"

namespace tensorkeep::state {
namespace {

constexpr std::size_t longest_key = 4096;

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
    if (const auto node = value.tensor_node()) {
      check_limit(Limit::tensors, mentions_.size());
      check_limit(Limit::header_bytes, name_bytes_ += path_.size());
      if (node->storage.empty()) mentions_.push_back({path_, value, node->name, node->is_view});
    }
    if (const auto id = value.id(); id && !entered_.insert(*id).second) return;
    visit_items(value.arguments(), value.argument_names());
    visit_pairs(value.keywords());
    visit_items(value.items(), {});
    visit_pairs(value.pairs());
    visit(value.state());
  }

  void visit_at(std::string_view step, const Value& value) {
    const std::size_t length = path_.size();
    path_.append(length > 0 ? "." : "").append(step);
    visit(value);
    path_.resize(length);
  }

  void visit_items(const std::vector<Value>& items, const std::vector<std::string_view>& names) {
    for (std::size_t index = 0; index < items.size(); ++index) {
      if (!may_hold_tensors(items[index])) continue;
      visit_at(names.empty() ? std::to_string(index) : std::string(names[index]), items[index]);
    }
  }

  void visit_pairs(const std::vector<std::pair<Value, Value>>& pairs) {
    for (std::size_t index = 0; index < pairs.size(); ++index) {
      const auto& [key, value] = pairs[index];
      if (may_hold_tensors(value)) visit_at(key_text(key, index, longest_key), value);
    }
  }

  std::vector<Mention> mentions_;
  std::string path_;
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
  const std::vector<Value> parts = key.kind() == Kind::tuple ? key.items() : key.arguments();
  const auto is_scalar = [](const Value& part) { return part.kind() <= Kind::text; };
  if (parts.empty() || parts.size() > 8 || !std::ranges::all_of(parts, is_scalar))
    return std::to_string(position);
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

void settle_structure(Checkpoint& joined, const Checkpoint& shard) {
  const std::string* whole = structure_of(joined);
  if (whole == nullptr) return;
  // No shard of one state fits the structure by itself.
  std::erase_if(joined.skipped, [](const Skipped& each) { return each.name == structure_key; });
  if (const std::string* own = structure_of(shard); own != nullptr && *own == *whole) return;
  joined.metadata->erase(std::string(structure_key));
  joined.metadata->erase(std::string(version_key));
  joined.skipped.push_back({std::string(structure_key),
                            "each shard has a structure of its own, and only tensors are joined"});
}

}  // namespace tensorkeep::state

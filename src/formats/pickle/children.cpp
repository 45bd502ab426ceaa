#include "formats/pickle/children.hpp"

#include <map>
#include <set>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "formats/numpy/pickled_arrays.hpp"
#include "formats/pickle/tensors.hpp"
#include "formats/pickle/wrappers.hpp"

namespace tensorkeep::pickle {
namespace {

constexpr std::size_t max_key_bytes = 4 * kib;
constexpr std::size_t listed_items = 100;
constexpr std::string_view compiled_module = "torch._dynamo.eval_frame.OptimizedModule";
constexpr std::string_view not_state = "its module holds it outside the state dict";

/// As Python's `str`, for the keys that people use; empty for any other.
std::optional<std::string> scalar_text(Value key) {
  if (key.kind() == Kind::none) return "None";
  if (key.kind() == Kind::boolean) return key.integer() == 0 ? "False" : "True";
  if (const auto number = key.integer()) return std::to_string(*number);
  if (key.kind() == Kind::number) return key.number_text().substr(0, max_key_bytes);
  if (!key.is_string()) return std::nullopt;
  if (!key.text().empty() && key.text().size() <= max_key_bytes) return std::string(key.text());
  std::string text = peek(*key.as_source(), 0, max_key_bytes + 1);
  return text.size() <= max_key_bytes ? text : abbreviate(text, max_key_bytes - 4);
}

std::string key_text(Value key, std::size_t position) {
  if (key.arguments().size() == 1) key = key.arguments()[0];  // such as an enum
  if (auto text = scalar_text(key)) return std::move(*text);
  if (key.kind() != Kind::tuple || key.size() == 0 || key.size() > 8)
    return std::to_string(position);
  std::string joined;
  for (std::size_t index = 0; index < key.size(); ++index) {
    if (index > 0) joined += '.';
    joined += scalar_text(key[index]).value_or(std::to_string(position));
  }
  return joined;
}

bool is_mapping_class(Value value) {
  const std::string maker = maker_of(value);
  return maker == "collections.OrderedDict" || maker == "collections.defaultdict" ||
         maker == "collections.Counter" || maker == "builtins.dict" ||
         maker == "torch.fx.immutable_collections.immutable_dict";
}

class ChildList {
 public:
  std::vector<Child> take() { return std::move(children_); }

  void add_named(std::string_view name, Value value) {
    if (name.empty()) return add_unnamed(value);
    children_.push_back({std::string(name), value});
  }

  void add_unnamed(Value value) {
    if (value.kind() != Kind::none) children_.push_back({std::nullopt, value});
  }

  void add_items(Value value, const std::set<Id>& passed_over = {}) {
    bool has_unlisted = false;
    for (std::size_t index = 0; index < value.size(); ++index) {
      if (passed_over.contains(value[index].id())) continue;
      if (index < listed_items || value[index].has_content()) {
        children_.push_back({std::to_string(index), value[index]});
      } else if (!std::exchange(has_unlisted, true)) {
        children_.push_back({"*", value, "more numbers or strings"});
      }
    }
  }

  void add_pairs(Value value) {
    // Python 2 gives an OrderedDict its pairs as an argument.
    const Value given = value.arguments()[0];
    for (std::size_t index = 0; is_mapping_class(value) && index < given.size(); ++index) {
      add_pair(given[index][0], given[index][1]);
    }
    if (is_mapping_class(value) && given.kind() == Kind::dict) add_pairs(given);
    for (std::size_t index = 0; index < value.pair_count(); ++index) {
      add_pair(value.key(index), value.value(index));
    }
  }

 private:
  void add_pair(Value key, Value value) {
    std::string name = key_text(key, children_.size());
    if (is_tensor(key)) children_.push_back({name + ".key", key, "a tensor that is a dict's key"});
    const bool is_whole_string =
        !key.text().empty() && key.text().size() <= max_key_bytes && key.is_string();
    if (is_whole_string || key.kind() == Kind::integer) {
      // As in Python, a key that is set twice keeps the later value.
      const auto [earlier, is_new] =
          positions_.emplace(std::pair(key.kind(), name), children_.size());
      if (!is_new) {
        children_[earlier->second].value = value;
        return;
      }
    }
    children_.push_back({std::move(name), value});
  }

  std::vector<Child> children_;
  std::map<std::pair<Kind, std::string>, std::size_t> positions_;
};

std::vector<Child> pairs_of(Value value) {
  ChildList list;
  list.add_pairs(value);
  return list.take();
}

std::set<std::string_view> names_in(Value set) {
  const Value items = set.kind() == Kind::object ? set.arguments()[0] : set;
  std::set<std::string_view> names;
  for (std::size_t index = 0; index < items.size(); ++index) names.insert(items[index].text());
  return names;
}

Value attributes_of(Value object) {
  return maker_of(object).starts_with("torch.fx.graph_module.reduce_") ? object.arguments()[0]
                                                                       : object.state();
}

std::vector<Child> module_children(Value module) {
  if (maker_of(module) == compiled_module) return {{"_orig_mod", module.arguments()[0]}};
  const std::vector<Child> attributes = pairs_of(attributes_of(module));
  std::set<std::string_view> transient;
  for (const Child& each : attributes) {
    if (each.name == "_non_persistent_buffers_set") transient = names_in(each.value);
  }
  std::vector<Child> children;
  for (const Child& each : attributes) {
    if (each.name == "_parameters" || each.name == "_buffers" || each.name == "_modules") {
      for (Child& inner : pairs_of(each.value)) {
        if (each.name == "_buffers" && transient.contains(inner.name.value_or("")))
          inner.left_out = not_state;
        if (inner.value.kind() != Kind::none) children.push_back(std::move(inner));
      }
    } else {
      // Quantized modules put their packed weights into the state dict themselves.
      const bool is_packed =
          each.name == "_packed_params" || maker_of(each.value).ends_with(".ScriptObject");
      children.push_back({each.name, each.value, is_packed ? "" : not_state});
    }
  }
  return children;
}

/// Transformers' `ModelOutput` gives each of its items three times: as an argument, as an item and
/// as an attribute.
std::set<Id> items_among_arguments(Value object) {
  std::set<Id> items;
  for (std::size_t index = 0; index < object.pair_count(); ++index) {
    if (object.value(index).has_content()) items.insert(object.value(index).id());
  }
  std::set<Id> both;
  const Value arguments = object.arguments();
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    if (items.contains(arguments[index].id())) both.insert(arguments[index].id());
  }
  return both;
}

std::vector<Child> object_children(Value object) {
  ChildList list;
  const std::set<Id> repeated = items_among_arguments(object);
  const std::string maker = maker_of(object);
  const Value arguments = object.arguments();
  if (maker == "copyreg._reconstructor") {
    list.add_unnamed(arguments[2]);
  } else if (const auto known = content_argument(maker)) {
    list.add_named(known->name, arguments[known->position]);
  } else if (!is_mapping_class(object)) {
    list.add_items(arguments, repeated);
  }
  list.add_pairs(object.keywords());
  list.add_items(object);
  list.add_pairs(object);

  const Value state = object.state();
  const bool has_slots = state.kind() == Kind::tuple && state.size() == 2 &&
                         state[1].kind() == Kind::dict &&
                         (state[0].kind() == Kind::dict || state[0].kind() == Kind::none);
  if (has_slots) list.add_unnamed(state[1]);
  const Value attributes = has_slots ? state[0] : state;
  if (attributes.kind() != Kind::dict || repeated.empty()) {
    list.add_unnamed(attributes);
    return list.take();
  }
  std::vector<Child> children = list.take();
  std::set<std::pair<std::optional<std::string>, Id>> listed;
  for (const Child& child : children) listed.emplace(child.name, child.value.id());
  for (Child& child : pairs_of(attributes)) {
    if (!listed.contains({child.name, child.value.id()})) children.push_back(std::move(child));
  }
  return children;
}

}  // namespace

bool is_container(Value value) {
  return value.is_sequence() || value.kind() == Kind::dict || value.kind() == Kind::set ||
         is_mapping_class(value);
}

bool is_module(Value value) {
  if (value.callable().text() == compiled_module) return true;
  const Value state = attributes_of(value);
  // A module sets these before any attribute of its own.
  unsigned found = 0;
  for (std::size_t index = 0; index < std::min<std::size_t>(state.pair_count(), 4096); ++index) {
    const std::string_view key = state.key(index).text();
    found += key == "_parameters" || key == "_buffers" || key == "_modules" ? 1 : 0;
  }
  return found == 3;
}

std::uint64_t cost_of(Value value) {
  const auto own = [](Value each) {
    return each.size() + each.pair_count() + each.arguments()[0].size();
  };
  std::uint64_t cost = own(value) + own(value.arguments()) + own(value.keywords());
  if (!is_module(value)) return cost + value.state().pair_count();
  const Value attributes = attributes_of(value);
  for (std::size_t index = 0; index < attributes.pair_count(); ++index) {
    const std::string_view key = attributes.key(index).text();
    const bool is_opened =
        key == "_parameters" || key == "_modules" || key.find("_buffers") != std::string_view::npos;
    cost += 1 + (is_opened ? own(attributes.value(index)) : 0);
  }
  return cost;
}

std::vector<Child> children_of(Value value) {
  if (is_module(value)) return module_children(value);
  ChildList list;
  if (const auto array = numpy::as_object_array(value)) {
    list.add_unnamed(array->is_scalar ? array->items[0] : array->items);
  } else if (value.kind() == Kind::object) {
    return object_children(value);
  } else {
    list.add_items(value);
    list.add_pairs(value);
  }
  return list.take();
}

std::string describe(Value value) {
  const auto of = [](std::string_view kind, std::size_t count) {
    return fmt::format("a {} of {} item{}", kind, with_commas(count), count == 1 ? "" : "s");
  };
  switch (value.kind()) {
    case Kind::none:
    case Kind::boolean:
    case Kind::integer:
      return "the value " + scalar_text(value).value_or("");
    case Kind::number:
      return "the value " + abbreviate(value.number_text(), 40);
    case Kind::text:
      return "a string";
    case Kind::bytes:
      return "a string of bytes";
    case Kind::tuple:
      return of("tuple", value.size());
    case Kind::list:
      return of("list", value.size());
    case Kind::set:
      return of("set", value.size());
    case Kind::dict:
      return of("dict", value.pair_count());
    case Kind::global:
      return "a reference to " + abbreviate(value.text(), 80);
    default:
      break;
  }
  const std::string maker = maker_of(value);
  if (maker == "numpy._core.multiarray.scalar") return "a NumPy scalar";
  if (const auto array = numpy::describe_array(value); !array.empty()) return std::string(array);
  if (maker == "_codecs.encode") return "a string of bytes";
  return maker.empty() ? "an object" : "an object made by " + abbreviate(maker, 80);
}

}  // namespace tensorkeep::pickle

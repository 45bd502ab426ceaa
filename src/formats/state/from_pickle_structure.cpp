#include "formats/state/from_pickle_structure.hpp"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "formats/containers/pickle/builder.hpp"
#include "formats/numpy/pickled_arrays.hpp"
#include "formats/state/from_pickle_calls.hpp"
#include "formats/state/from_pickle_draft.hpp"
#include "formats/state/from_pickle_names.hpp"
#include "formats/state/from_pickle_scalars.hpp"
#include "formats/state/from_pickle_trail.hpp"
#include "formats/state/saved_state.hpp"

namespace tensorkeep::state::unpickling {
namespace {

// A value costs more time than its shortest text does, and a longer number is worth remembering.
constexpr std::uint64_t bytes_for_a_value = 2;
constexpr std::uint64_t short_number_bytes = 64;

class Translator {
 public:
  Translator(const pickle::Graph& graph, const torch::FindStorage& find_storage, Collector& out)
      : reader_(find_storage, out.imports()), draft_(graph, out), text_(draft_.text()) {}

  Structure run(Value root) {
    try {
      write(root);
    } catch (const Error& error) {
      // An error leaves the trail where it arose.
      if (error.system_error() != 0 || error.code() == ErrorCode::cancelled) throw;
      throw make_error(error.code(), "at {}, {}", trail_.place(), error.cause())
          .in_file(error.file());
    }
    result_.text = draft_.finish();
    return std::move(result_);
  }

 private:
  struct Instance {
    std::size_t number;
    /// False while its arguments are written.
    bool exists = false;
  };
  struct Level {
    pickle::Id id;
    bool is_instance;
    bool was_in_key;
  };

  void write(Value value) {
    draft_.spend(bytes_for_a_value);
    switch (value.kind()) {
      case Kind::none:
        text_ += "null";
        return;
      case Kind::boolean:
        text_ += value.integer() == 0 ? "false" : "true";
        return;
      case Kind::integer:
        return append_integer_node(text_, value.integer().value_or(0));
      case Kind::text:
        if (value.text().size() == value.length()) return append_text_node(text_, value.text());
        return append_text_node(text_, value.whole_text());
      case Kind::list:
        check_not_in_key();
        return write_sequence(value, value, "", "");
      case Kind::tuple:
        return write_sequence(value, value, R"({"tuple":)", "}");
      default:
        if (!write_again(value)) write_first(value);
    }
  }

  /// For a value that was written before, unless that is a container.
  bool write_again(Value value) {
    if (const auto node = nodes_.find(value.id()); node != nodes_.end()) {
      if (node->second.starts_with(R"({"ndarray")")) check_not_in_key();
      text_ += node->second;
    } else if (const auto leaf = leaves_.find(value.id()); leaf != leaves_.end()) {
      write_leaf(leaf->second);
    } else if (const auto instance = instances_.find(value.id()); instance != instances_.end()) {
      if (!instance->second.exists) refuse("an object is among its own arguments");
      draft_.write_same(instance->second.number);
    } else {
      return false;
    }
    return true;
  }

  void write_first(Value value) {
    if (value.kind() == Kind::number) return write_number(value);
    if (value.kind() == Kind::bytes) return write_byte_string(value);
    if (value.kind() == Kind::set) return write_set(value);
    if (const auto mapping = as_mapping(value)) return write_mapping(value, *mapping);
    if (const auto name = imported_name(value)) {
      note_name(*name);
      return remember(value, fmt::format(R"({{"global":{}}})", json_string(*name)));
    }
    if (auto found = find_tensor(value, reader_)) return write_tensor(value, std::move(*found));
    if (value.kind() != Kind::object) refuse("a tensor has a dtype that safetensors lacks");
    const bool is_bare = value.size() + value.pair_count() == 0;
    if (is_bare && write_numpy(value)) return;
    if (is_bare && value.state().kind() == Kind::none && write_builtin(value)) return;
    write_instance(value, recipe_of(value));
  }

  [[noreturn]] static void refuse(std::string_view fault) {
    fail(ErrorCode::unsupported,
         "{}, which a saved state cannot hold. `tensorkeep.open` gives the file's tensors", fault);
  }

  void remember(Value value, std::string node) { text_ += nodes_[value.id()] = std::move(node); }

  void note_name(const std::string& name) {
    result_.version = 2;
    result_.names.insert(name);
  }

  // Scalars and arrays

  void write_number(Value number) {
    if (number.length() <= short_number_bytes) return append_number_node(text_, number);
    std::string node;
    append_number_node(node, number);
    remember(number, std::move(node));
  }

  void write_byte_string(Value string) {
    if (string.form() == Form::bytearray) return write_bytearray(string);
    if (string.form() == Form::python2_string) {
      if (const std::string text = string.whole_text(); is_utf8(text))
        return append_json_string(text_, text);
    }
    remember(string, bytes_node(string));
  }

  std::string array_node(std::string_view kind, Tensor values) {
    const std::string name = draft_.add_array(trail_.dotted(), std::move(values));
    return fmt::format(R"({{"{}":{}}})", kind, json_string(name));
  }

  std::string bytes_node(Value value) {
    SourcePtr bytes = reader_.strings().of(value);
    const TensorType type{DType::u8, {bytes->size()}};
    return array_node("bytes", stored_tensor(type, std::move(bytes), 0));
  }

  bool write_numpy(Value value) {
    if (auto array = numpy::plain_array(value, reader_.strings())) {
      check_not_in_key();
      remember(value, array_node("ndarray", std::move(*array)));
    } else if (auto scalar = numpy::plain_scalar(value, reader_.strings())) {
      remember(value, array_node("numpy_scalar", std::move(*scalar)));
    } else {
      return false;
    }
    return true;
  }

  /// The calls that stand for what has a node of its own.
  bool write_builtin(Value call) {
    const std::string maker = pickle::maker_of(call);
    const Value given = call.arguments();
    // Protocols before 3 store bytes as text.
    const bool is_latin1 = given.size() == 2 && given[0].kind() == Kind::text &&
                           (given[1].text() == "latin1" || given[1].text() == "latin-1");
    if ((maker == "_codecs.encode" && is_latin1) ||
        (maker == "builtins.bytes" && given.size() == 0)) {
      remember(call, bytes_node(call));
    } else if (maker == "builtins.bytearray" &&
               (is_latin1 || given.size() == 0 ||
                (given.size() == 1 && given[0].kind() == Kind::bytes))) {
      write_bytearray(call);
    } else if (maker == "builtins.complex" && given.size() == 2 && given[0].real() &&
               given[1].real()) {
      text_ += R"({"complex":[)";
      write(given[0]);
      text_ += ',';
      write(given[1]);
      text_ += "]}";
    } else if (maker == "torch.Size" && given.size() == 1 && holds_integers(given[0])) {
      write_sequence(call, given[0], R"({"size":)", "}");
    } else {
      return false;
    }
    return true;
  }

  bool holds_integers(Value sequence) {
    draft_.spend(sequence.size());
    return sequence.is_sequence() && std::ranges::all_of(items_in(sequence), [](Value item) {
             return item.kind() == Kind::integer;
           });
  }

  // Containers

  void enter(Value value, bool is_instance) {
    // A cycle that passes through an instance ends there, with `same`.
    for (auto level = levels_.rbegin(); level != levels_.rend() && !level->is_instance; ++level) {
      if (level->id == value.id()) refuse("a container holds itself");
    }
    if (levels_.size() == max_depth)
      refuse(fmt::format("containers and objects nest more than {} deep", max_depth));
    levels_.push_back({value.id(), is_instance, is_in_key_});
    is_in_key_ = is_in_key_ && !is_instance;
  }

  void leave() {
    is_in_key_ = levels_.back().was_in_key;
    levels_.pop_back();
  }

  void check_not_in_key() const {
    if (is_in_key_) pickle::fail_pickle("a key is a list, a dict or an array");
  }

  void write_at(Trail::Step step, Value value) {
    trail_.push(step);
    write(value);
    trail_.pop();
  }

  template <class Items>
  void write_items(const Items& items) {
    text_ += '[';
    for (std::size_t index = 0; index < items.size(); ++index) {
      if (index > 0) text_ += ',';
      write_at(index, items[index]);
    }
    text_ += ']';
  }

  void write_pairs(const Pairs& pairs) {
    text_ += '[';
    for (const auto& pair : pairs) {
      text_ += &pair == pairs.data() ? "[" : ",[";
      const bool was_in_key = std::exchange(is_in_key_, true);
      write_at("<key>", pair.first);
      is_in_key_ = was_in_key;
      text_ += ',';
      write_at(pair.first, pair.second);
      text_ += ']';
    }
    text_ += ']';
  }

  void write_sequence(Value value, Value items, std::string_view before, std::string_view after) {
    enter(value, false);
    text_ += before;
    write_items(items);
    text_ += after;
    leave();
  }

  /// Keys that were set twice cost time and leave no text.
  void spend_on_pairs(Value value) {
    const Value given = value.arguments();
    std::uint64_t count = value.pair_count() + value.keywords().pair_count();
    for (std::size_t index = 0; index < 3; ++index) count += given[index].pair_count();
    draft_.spend(4 * (count + given[0].size()));
  }

  void write_mapping(Value value, const Mapping& mapping) {
    check_not_in_key();
    spend_on_pairs(value);
    enter(value, false);
    text_.append("{\"").append(mapping.kind).append("\":");
    write_pairs(mapping.pairs);
    if (mapping.metadata) {
      text_ += R"(,"metadata":)";
      write_at("_metadata", *mapping.metadata);
    }
    text_ += '}';
    leave();
  }

  // Tensors

  void write_leaf(std::size_t leaf) {
    if (is_in_key_) result_.version = 2;
    draft_.write_leaf(leaf);
  }

  std::size_t add_leaf(Leaf leaf) {
    if (!leaf.device.empty() || !leaf.storage_dtype.empty()) result_.version = 2;
    if (leaf.storage_dtype.empty() || !leaf.placement)
      return draft_.add_leaf(trail_.dotted(), std::move(leaf));
    // Each mention of a storage is a value of its own in the pickle.
    const StorageKey key{leaf.placement->storage, leaf.placement->start, leaf.values.bytes(),
                         leaf.storage_dtype};
    if (const auto found = storages_.find(key); found != storages_.end()) return found->second;
    return storages_[key] = draft_.add_leaf(trail_.dotted(), std::move(leaf));
  }

  void write_tensor(Value value, FoundTensor found) {
    const std::size_t leaf = add_leaf(std::move(found.leaf));
    if (found.class_name.empty()) return write_leaf(leaves_[value.id()] = leaf);
    begin_instance(value, found.class_name).exists = true;
    text_ += R"(,"data":)";
    write_leaf(leaf);
    end_instance(found.state);
  }

  // Instances

  Instance& begin_instance(Value value, const std::string& name) {
    enter(value, true);
    note_name(name);
    text_ += R"({"instance":)";
    append_json_string(text_, name);
    return instances_[value.id()] = {draft_.begin_instance()};
  }

  void end_instance(std::optional<Value> state = {}) {
    if (state && state->kind() != Kind::none) {
      text_ += R"(,"state":)";
      write(*state);
    }
    text_ += '}';
    leave();
  }

  void write_set(Value set) {
    Instance& instance =
        begin_instance(set, set.form() == Form::frozenset ? "builtins:frozenset" : "builtins:set");
    write_sequence(set, set, R"(,"args":[)", "]");
    instance.exists = true;
    end_instance();
  }

  void write_bytearray(Value value) {
    begin_instance(value, "builtins:bytearray").exists = true;
    text_ += fmt::format(R"(,"args":[{}])", bytes_node(value));
    end_instance();
  }

  void write_instance(Value object, const Recipe& recipe) {
    spend_on_pairs(object);
    Instance& instance = begin_instance(object, recipe.name);
    const auto has = [&](std::string_view field, const auto& content) {
      if (!content.empty()) text_.append(",\"").append(field).append("\":");
      return !content.empty();
    };
    if (recipe.is_new) text_ += R"(,"new":true)";
    if (has("args", recipe.arguments)) write_items(recipe.arguments);
    if (has("keywords", recipe.keywords)) write_pairs(recipe.keywords);
    instance.exists = true;
    if (has("items", recipe.items)) write_items(recipe.items);
    if (has("pairs", recipe.pairs)) write_pairs(recipe.pairs);
    end_instance(object.state());
  }

  using StorageKey = std::tuple<const Source*, std::uint64_t, std::uint64_t, std::string_view>;

  pickle::TensorReader reader_;
  Draft draft_;
  std::string& text_;
  Structure result_;
  Trail trail_;
  std::vector<Level> levels_;
  /// Whether the value is a key, or in a tuple that is one.
  bool is_in_key_ = false;
  /// What has been written, by the pickle's values.
  std::map<pickle::Id, std::string> nodes_;
  std::map<pickle::Id, std::size_t> leaves_;
  std::map<pickle::Id, Instance> instances_;
  std::map<StorageKey, std::size_t> storages_;
};

}  // namespace

Structure translate(const pickle::Graph& graph, const torch::FindStorage& find_storage,
                    Collector& out) {
  return Translator(graph, find_storage, out).run({graph, graph.root});
}

}  // namespace tensorkeep::state::unpickling

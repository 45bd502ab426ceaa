#include <algorithm>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "core/io/read_text.hpp"
#include "formats/code/in_formats.hpp"
#include "formats/code/known_names.hpp"
#include "formats/code/searches.hpp"
#include "formats/containers/archive.hpp"
#include "formats/containers/sorted_table.hpp"
#include "formats/tensorflow/assets.hpp"
#include "formats/tensorflow/saver.hpp"

// Protobuf merges a message that is given twice, so every copy of one is visited.
namespace tensorkeep::code {
namespace {

using tensorflow::SaverPaths;

/// For what protobuf takes as plain bytes. A fault in them leaves the file a graph that loads.
template <class Read>
void read_inner(const Read& read) {
  try {
    read();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::corrupt) throw;
    fail(ErrorCode::unsupported, "the graph has an asset or a Keras config that cannot be read");
  }
}

/// One GraphDef with its functions, or a MetaGraphDef.
class GraphSearch {
 public:
  explicit GraphSearch(Findings& out) : out_(out) {}

  void add_graph(const Message& graph) {
    graph.for_each(1, [&](const Message& node) { keep(nodes_, node); });
    graph.for_each(2, [&](const Message& library) {
      library.for_each(1, [&](const Message& function) { add_function(function); });
      for (const std::uint32_t gradients : {2, 3}) {
        library.for_each(gradients, [&](const Message& pair) {
          called_elsewhere_.insert({pair.text(1), pair.text(2)});
        });
      }
    });
  }

  void add_meta_graph(const Message& meta) {
    assets_.add_meta_graph(meta);
    meta.for_each(2, [&](const Message& graph) { add_graph(graph); });
    meta.for_each(3, [&](const Message& saver) {
      has_saver_ = true;
      if (saver.has(1)) fed_ = saver.text(1).substr(0, saver.text(1).find(':'));
    });
    meta.for_each(6, [&](const Message& asset) { judge_asset(asset); });
    meta.for_each(4, [&](const Message& collection) {
      if (collection.text(1) != "saved_model_assets") return;
      collection.for_each(2, [&](const Message& value) {
        value.for_each(5, [&](const Message& list) {
          list.for_each(
              1, [&](const Message& any) { read_inner([&] { judge_asset(any.message(2)); }); });
        });
      });
    });
    meta.for_each(7, [&](const Message& objects) {
      objects.for_each(1, [&](const Message& object) { search_object(object); });
      objects.for_each(2, [&](const Message& entry) { called_plainly_.insert(entry.text(1)); });
    });
  }

  void judge() {
    SaverPaths paths(nodes_, fed_);
    for (const Message& node : nodes_) {
      if (tensorflow::plainly_called(node).empty()) {
        note_calls(node, called_elsewhere_);
      } else {
        const bool passes_path = node.has(3) && paths.is_path(node.texts(3).at(0));
        note_calls(node, passes_path ? called_with_path_ : called_plainly_);
      }
    }
    for (const Function& function : functions_) {
      for (const Message& node : function.nodes) note_calls(node, called_elsewhere_);
    }
    for (const Message& node : nodes_) judge_node(node, has_saver_ ? &paths : nullptr, {});
    for (const Function& function : functions_) {
      std::optional<SaverPaths> inner;
      if (has_saver_ && called_with_path_.contains(function.name) &&
          !called_plainly_.contains(function.name) && !called_elsewhere_.contains(function.name))
        inner.emplace(function.nodes, function.arguments.empty() ? "" : function.arguments[0]);
      for (const Message& node : function.nodes) {
        if (!reads_own_vocabulary(function, node))
          judge_node(node, inner ? &*inner : nullptr, function.name);
      }
    }
  }

 private:
  struct Function {
    std::string name;
    std::vector<std::string> arguments;
    /// Whether an argument can stand for several tensors.
    bool has_lists = false;
    std::vector<Message> nodes;
  };

  void keep(std::vector<Message>& nodes, const Message& node) {
    check_per_tensor(++node_count_, 8, "nodes in one graph");
    nodes.push_back(node);
    assets_.add_node(node, &nodes != &nodes_);
  }

  bool reads_own_vocabulary(const Function& function, const Message& node) {
    // Following a path takes a pass over the calls, so a graph gets only so many.
    constexpr unsigned most_vocabularies = 4096;
    if (node.text(2) != "InitializeTableFromTextFileV2" || function.has_lists ||
        called_elsewhere_.contains(function.name) || ++vocabularies_ > most_vocabularies)
      return false;
    const std::vector<std::string> inputs = node.texts(3);
    return inputs.size() >= 2 && inputs[1].find(':') == std::string::npos &&
           assets_.is_always_asset(function.name, function.arguments, inputs[1]);
  }

  void add_function(const Message& definition) {
    check_per_tensor(functions_.size(), 1, "functions in one graph");
    Function& function = functions_.emplace_back();
    definition.for_each(1, [&](const Message& signature) {
      if (signature.has(1)) function.name = signature.text(1);
      signature.for_each(2, [&](const Message& argument) {
        function.arguments.push_back(argument.text(1));
        function.has_lists |= argument.has(5) || argument.has(6);
      });
    });
    definition.for_each(3, [&](const Message& node) { keep(function.nodes, node); });
    definition.for_each(5, [&](const Message& attribute) {
      // The optimizer may call such a function in the place of another.
      if (attribute.text(1) == "api_implements") called_elsewhere_.insert(function.name);
    });
    function_names_.insert(function.name);
  }

  /// The functions in the attributes of a node, or of a function that an attribute names.
  static void note_functions(const Message& owner, std::uint32_t attributes, unsigned depth,
                             std::set<std::string>& names) {
    check_limit(Limit::nesting, depth);
    const auto note = [&](const Message& function) {
      names.insert(function.text(1));
      note_functions(function, 2, depth + 1, names);
    };
    owner.for_each(attributes, [&](const Message& entry) {
      entry.for_each(2, [&](const Message& value) {
        value.for_each(10, note);
        value.for_each(1, [&](const Message& list) { list.for_each(9, note); });
      });
    });
  }

  void note_calls(const Message& node, std::set<std::string>& names) {
    called_elsewhere_.insert(node.text(2));
    note_functions(node, 5, 0, names);
  }

  static bool prints_to_console(const Message& node) {
    static const Words consoles("stdout stderr log(info) log(warning) log(error)");
    bool is_console = true;
    node.for_each(5, [&](const Message& entry) {
      if (entry.text(1) != "output_stream") return;
      entry.for_each(2, [&](const Message& value) {
        is_console &= value.fields().size() == 1 && consoles.has(value.text(2));
      });
    });
    return is_console;
  }

  void judge_node(const Message& node, SaverPaths* paths, std::string_view function) {
    const std::string operation = node.text(2);
    if (tensorflow_operations().has(operation)) return;
    if (operation.empty())
      fail_damaged("the graph's node {} has no operation", quote(node.text(1)));
    // No operation of TensorFlow has an underscore inside, so a function cannot pose as one.
    if (function_names_.contains(operation) && operation.find('_', 1) != std::string::npos) return;
    if (operation == "PrintV2" && prints_to_console(node)) return;
    if (paths != nullptr && paths->is_part_of_saver(node)) return;
    std::string place = fmt::format("the node '{}'", node.text(1).substr(0, 200));
    if (!function.empty()) place += fmt::format(" of the function '{}'", function.substr(0, 200));
    judge_tensorflow_operation(operation, tensorflow_loader, place, out_);
  }

  void judge_asset(const Message& asset) {
    if (const std::string name = asset.text(2); leaves_archive(name))
      out_.add({"outside_file", name, std::string(tensorflow_loader), "an asset"});
  }

  void search_object(const Message& object) {
    // Until TensorFlow 2.4, Keras kept its configs here.
    object.for_each(4, [&](const Message& own) {
      const std::string json = own.text(3);
      if (!trimmed(json).starts_with('{')) return;
      read_inner([&] { find_in_keras_json(json, KerasHome::saved_model, out_); });
    });
    object.for_each(6, [&](const Message& function) {
      for (std::string& name : function.texts(1)) called_plainly_.insert(std::move(name));
    });
    object.for_each(8, [&](const Message& bare) { called_plainly_.insert(bare.text(1)); });
  }

  Findings& out_;
  std::vector<Message> nodes_;
  std::vector<Function> functions_;
  std::set<std::string> function_names_;
  /// Functions that the main graph calls with the saver's path; that it calls otherwise, or that an
  /// object has; and that anything else names.
  std::set<std::string> called_with_path_, called_plainly_, called_elsewhere_;
  tensorflow::AssetPaths assets_;
  unsigned vocabularies_ = 0;
  std::uint64_t node_count_ = 0;
  bool has_saver_ = false;
  std::string fed_;
};

void search_meta_graph(const Message& meta, Findings& out) {
  GraphSearch search(out);
  search.add_meta_graph(meta);
  search.judge();
}

/// The files of a checkpoint have values, and no graph.
bool is_of_checkpoint(const Source& source, std::string_view name) {
  if (name.ends_with(".pb") || name.ends_with(".meta")) return false;
  return name.ends_with(".index") || name.find(".data-") != std::string_view::npos ||
         is_sorted_table(source) || peek(source, 0, 22) == "model_checkpoint_path:";
}

}  // namespace

void find_in_tensorflow(const SourcePtr& source, Findings& out) {
  const std::string name = lower_case(out.file_name());
  if (name == "keras_metadata.pb") return find_in_keras_metadata(source, out);
  if (is_of_checkpoint(*source, name)) return;
  const Message file(source);
  out.checked("TensorFlow's operations");
  // The name decides how TensorFlow reads the file, and a graph never starts with a number.
  const bool has_version = std::ranges::any_of(file.fields(), [](const Message::Field& field) {
    return field.number == 1 && field.wire == Message::Wire::varint;
  });
  const bool is_meta = name.ends_with(".meta");
  if (is_meta) search_meta_graph(file, out);
  if (!is_meta && name != "saved_model.pb" && (!has_version || file.range(1))) {
    GraphSearch search(out);
    search.add_graph(file);
    search.judge();
  }
  if (name == "saved_model.pb" || has_version)
    file.for_each(2, [&](const Message& meta) { search_meta_graph(meta, out); });
}

}  // namespace tensorkeep::code

#include <fmt/format.h>

#include <algorithm>

#include "core/base/text.hpp"
#include "core/digests/sha.hpp"
#include "formats/code/known_names.hpp"
#include "formats/code/searches.hpp"
#include "formats/containers/protobuf.hpp"

// Keras rebuilds every map that has a `class_name`, wherever in a config it lies.
namespace tensorkeep::code {
namespace {

constexpr std::string_view bytecode_loader =
    "Keras's load_model with safe_mode=False; older releases, and tf_keras for .h5 files and "
    "SavedModels, need no argument";
constexpr std::string_view import_loader =
    "Keras's load_model with custom_objects or a registered class; tf_keras and older releases "
    "import the module themselves";

/// Allowing one function must not allow another, so its name has a digest of all that makes it.
std::string digest_of(const Node& function) {
  Sha digest(Sha::Kind::sha256);
  for_each_node(function, [&](const Node& node) {
    const std::string part =
        fmt::format("{} {} {} {}:{}{}", static_cast<int>(node.kind), node.items.size(),
                    node.key.size(), node.text.size(), node.key, node.text);
    digest.add(std::as_bytes(std::span(part)));
  });
  return digest.finish().substr(0, 24);
}

/// Keras takes a name from the module that the config states, if that is one of its own.
bool is_keras_module(std::string_view module) {
  static const Words packages(
      "keras tf_keras tensorflow.keras tensorflow.python.keras tensorflow.python.framework "
      "tensorflow.python.ops");
  return module.empty() || packages.has_package_of(module);
}

/// The layers and models of Keras's own model libraries.
bool is_keras_hub_class(std::string_view module, std::string_view name) {
  static const Words libraries("keras_hub keras_nlp keras_cv");
  static const Words parts("models layers tokenizers samplers");
  if (!libraries.has_package_of(module) || !is_class_name(name)) return false;
  module.remove_prefix(std::min(module.find('.'), module.size() - 1) + 1);
  return parts.has_package_of(module.substr(module.starts_with("src.") ? 4 : 0));
}

/// The part of TensorFlow's interface that only computes, by its names after "tf.".
bool is_computation(std::string_view symbol) {
  static const Words names(R"(
      __operators__ math nn linalg image signal strings random bitwise sparse ragged dtypes
      quantization abs add argmax argmin argsort batch_to_space batch_to_space_nd boolean_mask
      broadcast_to cast clip_by_norm clip_by_value complex concat constant convert_to_tensor cumsum
      depth_to_space divide einsum ensure_shape equal exp expand_dims eye fill floor gather gather_nd
      identity linspace matmul maximum meshgrid minimum multiply norm one_hot ones ones_like pad pow
      range rank realdiv reduce_all reduce_any reduce_max reduce_mean reduce_min reduce_prod
      reduce_sum repeat reshape reverse reverse_sequence roll round scatter_nd searchsorted
      sequence_mask shape sigmoid size slice sort space_to_batch space_to_batch_nd space_to_depth
      split sqrt square squeeze stack stop_gradient strided_slice subtract tanh tensordot
      tensor_scatter_nd_add tensor_scatter_nd_update tile transpose truncatediv unique unstack where
      zeros zeros_like)");
  for (const std::string_view prefix : {"compat.v1.", "compat.v2."}) {
    if (symbol.starts_with(prefix)) symbol.remove_prefix(prefix.size());
  }
  constexpr std::string_view raw = "raw_ops.", operators = "__operators__.";
  if (symbol.starts_with(raw)) return tensorflow_operations().has(symbol.substr(raw.size()));
  if (symbol.starts_with(operators)) return is_dotted_name(symbol.substr(operators.size()));
  return names.has_package_of(symbol);
}

class KerasSearch {
 public:
  KerasSearch(KerasHome home, Findings& out) : home_(home), out_(out) {}

  void search(const Node& node) {
    if (node.is_alias) return;
    const std::string_view outer = layer_;
    if (node.is_map()) {
      if (node.has("class_name") && node["config"]["name"].is_text())
        layer_ = node["config"].text_of("name");
      if (node["class_name"].is_text()) judge_object(node);
      search_settings(node);
    }
    for (const Node& item : node.items) search(item);
    layer_ = outer;
  }

 private:
  std::string place() const {
    return layer_.empty() ? "" : fmt::format("the layer '{}'", layer_.substr(0, 200));
  }
  void add(std::string_view kind, std::string name, std::string_view loader) {
    out_.add({std::string(kind), std::move(name), std::string(loader), place()});
  }
  void add_bytecode(const Node& function) {
    add("keras_lambda", "keras.Lambda." + digest_of(function), bytecode_loader);
  }
  void add_import(std::string_view module, std::string_view name) {
    add("keras_import", module.empty() ? std::string(name) : fmt::format("{}.{}", module, name),
        import_loader);
  }

  /// Keras 2 stores a function as `X`, with `X_type` and a module beside it.
  void search_settings(const Node& config) {
    static const Words functions(
        "function output_shape mask dropout_fn dropout_state_filter_visitor");
    for (const Node& member : config.items) {
      if (!member.is_text()) continue;
      if (member.key == "vocabulary" || member.key == "vocabulary_file") {
        add("keras_file", std::string(member.text),
            "Keras's load_model with safe_mode=False, and its older releases without, which read "
            "the file");
      }
      const std::string_view key = member.key.substr(0, member.key.rfind('_'));
      if (!member.key.ends_with("_type") || !functions.has(key)) continue;
      if (!judged_.emplace(&config, member.key).second) continue;
      const std::string_view type = config.text_of(member.key);
      if (type == "lambda") add_bytecode(config[key]);
      if (type != "function") continue;
      add_import(config.text_of(key == "function" ? "module" : fmt::format("{}_module", key)),
                 config.text_of(key));
    }
  }

  void judge_function(const Node& object) {
    const std::string_view module = object.text_of("module"), name = object.text_of("config");
    const std::string_view registered = object.text_of("registered_name");
    const bool is_own = is_keras_module(module) || module == "builtins";
    if (!is_own || !keras_functions().has(name)) add_import(module, name);
    // Where Keras has a table of names, it looks this one up instead.
    if (!registered.empty() && registered != "function" && registered != name &&
        !keras_functions().has(registered))
      add_import({}, registered);
  }

  /// A function's bytecode, or its module, is a finding of its own.
  void judge_lambda(const Node& config) {
    const Node& function = config["function"];
    const std::string_view type = config.text_of("function_type");
    if (type == "lambda" || type == "function" || function.text_of("class_name") == "__lambda__")
      return;
    if (function.text_of("class_name") != "function") return add_bytecode(function);
    add("keras_lambda", fmt::format("keras.Lambda.{}", function.text_of("config")),
        "Keras's load_model, which calls the function with the config's arguments");
  }

  /// False if `name` is none of the layers that call what their config names.
  bool judge_calling_layer(std::string_view name, const Node& config) {
    constexpr std::string_view loader = "tf_keras's load_model, with no argument";
    if (name == "Lambda") {
      judge_lambda(config);
    } else if (name == "TFOpLambda" || name == "SlicingOpLambda") {
      if (!is_computation(config.text_of("function")))
        add("keras_function", fmt::format("tf.{}", config.text_of("function")), loader);
    } else if (name == "ClassMethod" || name == "InstanceMethod" || name == "InstanceProperty") {
      static const Words tensors("RaggedTensor SparseTensor sparse.SparseTensor");
      const std::string_view owner =
          name == "ClassMethod" ? config.text_of("cls_symbol") : "RaggedTensor";
      const std::string_view member = config.text_of(
          name == "InstanceProperty" || name == "InstanceMethod" ? "attr_name" : "method_name");
      if (!tensors.has(owner) || member.starts_with('_'))
        add("keras_function", fmt::format("tf.{}.{}", owner, member), loader);
    } else if (name == "TensorFlowOpLayer") {
      judge_tensorflow_operation(config["node_def"].text_of("op"), loader, place(), out_);
    } else if (name == "TFSMLayer") {
      add("keras_file", std::string(config.text_of("filepath")),
          "Keras's load_model with safe_mode=False, and its older releases without, which load "
          "that "
          "SavedModel");
    } else if (name == "TorchModuleWrapper") {
      add("keras_torch_module", "keras.layers.TorchModuleWrapper",
          "Keras's load_model with safe_mode=False, and its older releases without");
      const Node& module = config["module"];
      const std::string_view pickle =
          module.is_text() ? module.text : module["config"].text_of("value");
      if (!pickle.empty()) scan_base64_pickle(pickle, out_);
    } else {
      return false;
    }
    return true;
  }

  void judge_object(const Node& object) {
    std::string_view name = object.text_of("class_name");
    const std::string_view module = object.text_of("module");
    const std::string_view registered = object.text_of("registered_name");
    if (name == "__lambda__") return add_bytecode(object["config"]);
    if (name == "function") return judge_function(object);
    // Keras 2 registers its own optimizers so.
    constexpr std::string_view registry = "Custom>";
    if (name.starts_with(registry) && keras_classes().has(name.substr(registry.size())))
      name.remove_prefix(registry.size());
    if (name == "__typespec__") name = object.text_of("spec_name");
    // Keras prefers a registered class to the one that `class_name` says.
    const bool is_registered = !registered.empty() && registered != name &&
                               registered != fmt::format("{}{}", registry, name);
    if (is_keras_hub_class(module, name)) return;
    const bool is_own = judge_calling_layer(name, object["config"]) || keras_classes().has(name);
    if (!is_keras_module(module) || (!is_own && !module.empty())) return add_import(module, name);
    if (is_own ? !is_registered : home_ == KerasHome::saved_model) return;
    add("keras_custom_class", std::string(is_registered ? registered : name),
        "Keras's load_model with custom_objects, or once the class is registered");
  }

  KerasHome home_;
  Findings& out_;
  std::string_view layer_;
  /// A key can be repeated any number of times.
  std::set<std::pair<const Node*, std::string_view>> judged_;
};

}  // namespace

void find_in_keras_config(const Node& root, KerasHome home, Findings& out) {
  out.checked("Keras's layers and functions");
  KerasSearch(home, out).search(root);
}

void find_in_keras_json(std::string_view json, KerasHome home, Findings& out) {
  Tree tree;
  parse_json(json, tree);
  for (const Node& root : tree.roots) find_in_keras_config(root, home, out);
}

void find_in_keras_metadata(const std::shared_ptr<const Source>& source, Findings& out) {
  out.checked("Keras's layers and functions");
  Message(source).for_each(1, [&](const Message& object) {
    find_in_keras_json(object.text(5), KerasHome::saved_model, out);
  });
}

void judge_tensorflow_operation(std::string_view operation, std::string_view loader,
                                const std::string& place, Findings& out) {
  if (tensorflow_operations().has(operation)) return;
  out.add({"tensorflow_operation", fmt::format("tf.raw_ops.{}", operation), std::string(loader),
           place});
}

}  // namespace tensorkeep::code

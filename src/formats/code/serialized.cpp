#include <fmt/format.h>

#include <algorithm>

#include "core/base/limits.hpp"
#include "formats/code/escapes.hpp"
#include "formats/code/searches.hpp"
#include "formats/code/words.hpp"

namespace tensorkeep::code {
namespace {

bool is_plain_type(std::string_view name) {
  static const Words types(R"(
      builtins.dict builtins.list builtins.set builtins.frozenset builtins.tuple builtins.str
      builtins.int builtins.float builtins.bool builtins.complex builtins.bytes builtins.bytearray
      builtins.slice builtins.NoneType collections.OrderedDict collections.defaultdict
      collections.deque datetime.datetime datetime.date datetime.timedelta numpy.ndarray numpy.dtype
      numpy.bool numpy.bool_ numpy.str_ numpy.int8 numpy.int16 numpy.int32 numpy.int64 numpy.uint8
      numpy.uint16 numpy.uint32 numpy.uint64 numpy.float16 numpy.float32 numpy.float64
      numpy.ma.MaskedArray numpy.ma.core.MaskedArray numpy.random.mtrand.RandomState
      numpy.random._generator.Generator scipy.sparse._csr.csr_matrix scipy.sparse._csc.csc_matrix)");
  return types.has(name);
}

/// The packages of scikit-learn's estimators. Its utilities and data sets are not among them.
bool is_estimator(std::string_view name) {
  static const Words packages(R"(
      _loss calibration cluster compose covariance cross_decomposition decomposition
      discriminant_analysis dummy ensemble feature_extraction feature_selection gaussian_process
      impute isotonic kernel_approximation kernel_ridge linear_model manifold metrics mixture
      model_selection multiclass multioutput naive_bayes neighbors neural_network pipeline
      preprocessing random_projection semi_supervised svm tree utils._bunch)");
  constexpr std::string_view library = "sklearn.";
  return name.starts_with(library) && is_class_name(name) &&
         packages.has_package_of(name.substr(library.size()));
}

void find_in_skops_node(const Node& node, Findings& out) {
  // The others call a function or a method that their content names.
  static const Words plain_loaders(R"(
      DictNode DefaultDictNode ListNode SetNode TupleNode SliceNode TypeNode ObjectNode JsonNode
      BytesNode BytearrayNode NdArrayNode MaskedArrayNode DTypeNode RandomStateNode
      RandomGeneratorNode SparseMatrixNode TreeNode LossNode CachedNode ConstructorFromReduceNode
      _DictWithDeprecatedKeysNode)");
  const auto add = [&](std::string name) {
    out.add({"skops_type", std::move(name), "skops.io.load, if `trusted` lists the type",
             fmt::format("a node of the kind '{}'", node.text_of("__loader__").substr(0, 100))});
  };
  const std::string name =
      fmt::format("{}.{}", node.text_of("__module__"), node.text_of("__class__"));
  const Node& content = node["content"];
  if (plain_loaders.has(node.text_of("__loader__"))) {
    if (!is_plain_type(name) && !is_estimator(name)) add(name);
  } else if (content.has("module_path")) {
    add(fmt::format("{}.{}", content.text_of("module_path"), content.text_of("function")));
  } else if (content.has("func") && content["func"].is_text()) {
    add(fmt::format("{}.{}", name, content.text_of("func")));
  } else {
    // An OperatorFuncNode takes its class from `operator`, whatever module it states.
    const bool is_operator = node.text_of("__loader__") == "OperatorFuncNode";
    add(is_operator ? fmt::format("operator.{}", node.text_of("__class__")) : name);
  }
}

void find_serialized_within(const Node& root, unsigned depth, Findings& out) {
  static const Words import_keys("py/object py/type py/function py/repr py/module py/mod");
  constexpr std::string_view key_mark = "json://";
  check_limit(Limit::nesting, depth);
  for_each_node(root, [&](const Node& node) {
    if (node.key.starts_with(key_mark)) {  // jsonpickle's form for a key that is no string
      Tree key;
      parse_json(node.key.substr(key_mark.size()), key);
      for (const Node& inner : key.roots) find_serialized_within(inner, depth + 1, out);
    }
    if (node.is_map() && !node.is_alias) {
      for (const Node& member : node.items) {
        if (member.key == ":serialized:" && member.is_text())
          scan_base64_pickle(member.text, out, node.key);
      }
      if (node["__loader__"].is_text()) find_in_skops_node(node, out);
      if (node["@module"].is_text()) {
        const std::string_view member = node.text_of(node.has("@class") ? "@class" : "@callable");
        out.add({"json_object", fmt::format("{}.{}", node.text_of("@module"), member),
                 "monty's MontyDecoder"});
      }
    }
    if (!node.is_text() || node.key == ":serialized:") return;
    if (node.key.starts_with("py/") && import_keys.has(node.key) && !is_plain_type(node.text)) {
      out.add({"json_object", std::string(node.text), "jsonpickle.decode",
               fmt::format("the key '{}'", node.key)});
    }
    find_in_base64(node.text, out);
  });
}

/// As a pickle of protocol 0 or 1 starts that imports: "cmodule\nname\n".
bool starts_with_import(std::string_view bytes) {
  bytes.remove_prefix(std::min(bytes.find_first_not_of('('), bytes.size()));
  const std::size_t first = bytes.find('\n');
  if (first == std::string_view::npos || (bytes[0] != 'c' && bytes[0] != 'i')) return false;
  const std::size_t second = bytes.find('\n', first + 1);
  const auto is_name = [](std::string_view name) {
    return !name.empty() &&
           std::ranges::all_of(name, [](char each) { return each == '.' || is_name_letter(each); });
  };
  return second != std::string_view::npos && is_name(bytes.substr(1, first - 1)) &&
         is_name(bytes.substr(first + 1, second - first - 1)) && second + 1 < bytes.size() &&
         std::string_view("()pq").find(bytes[second + 1]) != std::string_view::npos;
}

}  // namespace

void scan_base64_pickle(std::string_view text, Findings& out, std::string_view key) {
  const std::string_view stem = is_dotted_name(key) ? key.substr(0, 100) : "base64";
  out.scan_inner(memory_source(Bytes::of(lenient_base64(text)), fmt::format("{}.pkl", stem)));
}

void find_in_base64(std::string_view text, Findings& out) {
  constexpr std::size_t shortest = 16;
  if (text.size() < shortest || std::string_view("gUYKa").find(text[0]) == std::string_view::npos)
    return;
  const bool is_base64 = std::ranges::all_of(text, [](char each) {
    return is_name_letter(each) ||
           std::string_view("+/=-\r\n").find(each) != std::string_view::npos;
  });
  if (!is_base64) return;
  std::string standard(text);
  std::ranges::replace(standard, '-', '+');
  std::ranges::replace(standard, '_', '/');
  std::string bytes = lenient_base64(standard);
  const bool has_protocol =
      bytes.size() > 2 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5;
  const bool is_pickle = bytes.ends_with('.') && (has_protocol || starts_with_import(bytes));
  if (!is_pickle && !bytes.starts_with("PK\x03\x04")) return;
  out.scan_inner(
      memory_source(Bytes::of(std::move(bytes)), is_pickle ? "base64.pkl" : "base64.zip"));
}

void find_serialized(const Node& root, Findings& out) {
  out.checked("serialized objects");
  find_serialized_within(root, 0, out);
}

}  // namespace tensorkeep::code

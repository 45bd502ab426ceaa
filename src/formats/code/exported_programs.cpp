// A program of `torch.export` is JSON, but torch evaluates some of its texts, and pastes others
// into the Python source that it generates.

#include <algorithm>

#include "core/base/fail.hpp"
#include "formats/code/searches.hpp"
#include "formats/code/size_expressions.hpp"
#include "formats/code/words.hpp"

namespace tensorkeep::code {
namespace {

constexpr const char* export_loader = "torch.export.load, with no argument";
constexpr const char* module_loader =
    "torch.export.load, when it builds or runs the program's module";

/// Whether it could end a string or make a call, in the source that it is pasted into.
bool can_escape(std::string_view text) {
  return text.find_first_of("\"'\\([=;\n\r") != std::string_view::npos;
}

bool is_known_operator(std::string_view target) {
  static const Words functions(R"(
      _operator.getitem _operator.add _operator.mul _operator.sub _operator.truediv _operator.ge
      _operator.le _operator.gt _operator.lt _operator.eq _operator.ne _operator.floordiv
      _operator.mod _operator.and_ _operator.or_ _operator.not_ _operator.pow _operator.neg
      _operator.pos _operator.abs _operator.lshift _operator.rshift math.ceil math.floor math.trunc
      torch.sym_int torch.sym_float torch.sym_ite torch.sym_max torch.sym_min torch.sym_not
      torch.sym_sqrt torch._sym_sqrt torch.sym_sum torch._C._set_grad_enabled
      torch.amp.autocast_mode._enter_autocast torch.amp.autocast_mode._exit_autocast
      torch._functorch.predispatch._add_batch_dim torch._functorch.predispatch._remove_batch_dim
      torch._functorch.predispatch._vmap_increment_nesting
      torch._functorch.predispatch._vmap_decrement_nesting
      torch._functorch.predispatch.lazy_load_decompositions)");
  static const Words control_flow(R"(
      cond while_loop map_impl scan associative_scan wrap_with_set_grad_enabled wrap_with_autocast
      flex_attention auto_functionalized auto_functionalized_v2 with_effects invoke_subgraph)");
  static const Words libraries("aten prims quantized quantized_decomposed torchao torchvision");
  static const Words with_files("from_file save read_file write_file");
  constexpr std::string_view operators = "torch.ops.";
  if (!target.starts_with(operators)) return functions.has(target);

  target.remove_prefix(operators.size());
  const std::string_view library = target.substr(0, target.find('.'));
  const std::string_view rest = target.substr(std::min(target.size(), library.size() + 1));
  if (library == "higher_order") return control_flow.has(rest);
  return libraries.has(library) && !with_files.has(rest.substr(0, rest.find('.'))) &&
         std::ranges::count(rest, '.') <= 1 &&
         std::ranges::all_of(rest, [](char each) { return each == '.' || is_name_letter(each); });
}

class ExportedProgramSearch {
 public:
  explicit ExportedProgramSearch(Findings& out) : out_(out) {}

  void search(const Node& root) {
    static const Words name_keys(R"(
        name as_name fqn parameter_name buffer_name tensor_constant_name custom_obj_name
        user_input_name)");
    for (const Node& guard : root["guards_code"].items) {
      if (!is_size_expression(guard.text)) add_code(guard.text, "guards_code", module_loader);
    }
    for_each_node(root, [&](const Node& node) {
      if (node.key == "forward_arg_names" || node.key == "constant_input") judge_pasted(node);
      if (node.key == "graph") judge_pasted(node["inputs"]);
      if (!node.is_text()) return;
      if (name_keys.has(node.key)) judge_pasted(node);
      if (node.key == "expr_str" && !is_size_expression(node.text))
        add_code(node.text, node.key, export_loader);
      if (node.key == "in_spec" || node.key == "out_spec") search_structure(node);
      if ((node.key == "target" || node.key == "as_operator") && !is_known_operator(node.text))
        out_.add({"export_operator", std::string(node.text), module_loader});
    });
  }

 private:
  void add_code(std::string_view text, std::string_view key, const char* loader) {
    out_.add({"export_code", std::string(text), loader, fmt::format("the field '{}'", key)});
  }

  void judge_pasted(const Node& names) {
    for_each_node(names, [&](const Node& node) {
      if (node.is_text() && node.key != "expr_str" && can_escape(node.text))
        add_code(node.text, names.key, module_loader);
    });
  }

  /// The structure of the inputs or the outputs is JSON in a text, and so is each part's context.
  void search_structure(const Node& text) {
    Tree structure;
    parse_json(text.text, structure);
    for (const Node& root : structure.roots) {
      for_each_node(root, [&](const Node& node) {
        if (node.key != "context") return;
        if (!node.is_text() || is_dotted_name(node.text)) return search_context(node);
        Tree context;
        parse_json(node.text, context);
        for (const Node& inner : context.roots) search_context(inner);
      });
    }
  }

  void search_context(const Node& context) {
    static const Words factories("builtins.list builtins.dict builtins.set builtins.int");
    for_each_node(context, [&](const Node& node) {
      if (node.is_text() && can_escape(node.text)) add_code(node.text, "context", module_loader);
      if (node.has("__enum__")) add_code(node.text_of("fqn"), "__enum__", export_loader);
      if (!node.has("default_factory_module")) return;
      const std::string factory = fmt::format("{}.{}", node.text_of("default_factory_module"),
                                              node.text_of("default_factory_name"));
      if (!factories.has(factory)) add_code(factory, "default_factory_module", export_loader);
    });
  }

  Findings& out_;
};

}  // namespace

void find_in_exported_program(const Node& root, Findings& out) {
  out.checked("an exported program's expressions, names and operators");
  ExportedProgramSearch(out).search(root);
}

}  // namespace tensorkeep::code

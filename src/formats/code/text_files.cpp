#include "formats/code/text_files.hpp"

#include <algorithm>
#include <initializer_list>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"
#include "formats/code/searches.hpp"
#include "formats/code/words.hpp"

namespace tensorkeep {
namespace {

/// Keras also rebuilds what it finds inside lists and other maps.
void search_keras_objects(const code::Node& node, Findings& out) {
  if (node.is_alias) return;
  if (node["class_name"].is_text() && node.has("config"))
    return code::find_in_keras_config(node, code::KerasHome::config, out);
  for (const code::Node& item : node.items) search_keras_objects(item, out);
}

void search_tree(const code::Tree& tree, std::string_view file_name, Findings& out) {
  for (const code::Node& root : tree.roots) {
    code::find_in_config(root, file_name, out);
    code::find_serialized(root, out);
    search_keras_objects(root, out);
    if (root["graph_module"].is_map()) code::find_in_exported_program(root, out);
  }
}

/// Whether it may be a JSON object, by its first bytes.
bool starts_object(std::string_view start) {
  start = trimmed(without_byte_order_mark(start));
  if (!start.starts_with('{')) return false;
  start = trimmed(start.substr(1));
  return start.empty() || start[0] == '"' || start[0] == '}';
}

/// False if it is no JSON, which nothing said that it would be.
bool search_if_json(std::string_view text, std::string_view file_name, Findings& out) {
  code::Tree tree;
  try {
    code::parse_json(text, tree);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::corrupt) throw;
    return false;
  }
  search_tree(tree, file_name, out);
  return true;
}

/// Only the `tokenizers` library reads these, and they are nearly all of its file.
bool holds_tokens(std::string_view key) { return key == "vocab" || key == "merges"; }

bool has_any(std::string_view text, std::initializer_list<std::string_view> pieces) {
  return std::ranges::any_of(
      pieces, [&](std::string_view each) { return text.find(each) != std::string_view::npos; });
}

/// For text that we cannot parse. Another parser may be more lenient, so it is passed over only if
/// no loader asks for its name, and if it has nothing that a finding needs.
bool may_ask_for_code(std::string_view name, std::string_view text) {
  using namespace std::string_view_literals;
  return has_any(name, {"config", "index", "params", "modules", "token", "template", "schema",
                        "model", "manifest", "zarr"}) ||
         has_any(text,
                 {"\0"sv,    "!!",      "!<",           "%TAG",     "!new",        "!name",
                  "!module", "!apply",  "!include",     "\\u002",   "\\u003",      "\\u004",
                  "\\u005",  "\\u006",  "\\u007",       "\\U00",    "\\x",         "\\\n",
                  "\\\r",    "target",  "class_",       "auto_map", "remote_code", "template",
                  "py/",     "@module", ":serialized:", "eval:",    "oc.create",   "oc.decode"});
}

/// False if it is malformed, and of no concern.
bool search_config(std::string_view text, std::string_view name, bool is_json, Findings& out) {
  code::Tree tree;
  try {
    if (is_json) {
      const bool is_tokenizer = name == "tokenizer.json" || name == "tekken.json";
      code::parse_json(text, tree, is_tokenizer ? holds_tokens : nullptr);
    } else {
      code::parse_yaml(text, tree, [&](std::string_view tag) { code::find_in_yaml_tag(tag, out); });
      out.checked("YAML tags");
    }
  } catch (const Error& error) {
    if (error.code() != ErrorCode::corrupt || may_ask_for_code(name, text)) throw;
    return false;
  }
  if (tree.roots.empty()) tree.roots.emplace_back();
  search_tree(tree, name, out);
  return true;
}

}  // namespace

bool find_code_in_text(const std::shared_ptr<const Source>& source, std::string_view path,
                       Findings& out) {
  static const code::Words templates("jinja jinja2 j2");
  static const code::Words rows("jsonl ndjson");
  const std::string name = lower_case(path.substr(path.rfind('/') + 1));
  const std::string_view ending = code::last_part(name);
  const bool is_json = ending == "json";
  const bool is_yaml = ending == "yaml" || ending == "yml" || name == "mlmodel";
  return with_file(source->name(), [&] {
    if (templates.has(ending)) {
      code::find_in_template(read_text(*source), {}, out);
    } else if (name == "keras_metadata.pb") {
      code::find_in_keras_metadata(source, out);
    } else if (ending == "pbtxt" || ending == "prototxt") {
      code::find_in_text_protobuf(read_text(*source), out);
    } else if (ending == "pdmodel") {
      code::find_in_paddle_program(source, out);
    } else if (is_json || is_yaml) {
      return search_config(read_text(*source), name, is_json, out);
    } else {
      // Stable-Baselines3 calls its JSON "data", and `torch.export` reads any file in "models".
      // Rows of data are no config, and can be huge.
      const std::string start = peek(*source, 0, 512);
      const bool is_program = path.find("models/") != std::string_view::npos;
      const bool is_padded =
          (name == "data" || is_program) && !start.empty() && trimmed(start).empty();
      if (rows.has(ending) || !(is_padded || starts_object(start))) return false;
      return search_if_json(read_text(*source), name, out);
    }
    return true;
  });
}

void find_code_in_metadata(std::string_view key, std::string_view value, Findings& out) {
  const bool is_json = starts_object(value) || trimmed(value).starts_with('[');
  if (is_json) search_if_json(value, {}, out);
  const code::Node member{.kind = code::Node::Kind::text, .key = key, .text = value};
  const code::Node root{.kind = code::Node::Kind::map, .items = std::span(&member, 1)};
  // Metadata is all text, so there a setting such as "false" says nothing by being present.
  if (key == "_target_" || key.find("chat_template") != std::string_view::npos)
    code::find_in_config(root, {}, out);
  code::find_serialized(root, out);
}

}  // namespace tensorkeep

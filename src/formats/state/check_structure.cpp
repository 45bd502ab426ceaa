#include <algorithm>
#include <array>
#include <set>

#include "core/base/text.hpp"
#include "formats/state/parsed.hpp"

namespace tensorkeep::state {
namespace {

using simdjson::dom::element_type;

struct FieldRule {
  /// The field that gives a node its kind.
  std::string_view node;
  std::string_view name;
  /// Empty for any node.
  std::optional<element_type> type;
};

struct KindRule {
  std::string_view name;
  Kind kind;
  element_type type;
};

constexpr auto kind_rules = std::to_array<KindRule>({
    {"tensor", Kind::tensor, element_type::STRING},
    {"dict", Kind::dict, element_type::ARRAY},
    {"tuple", Kind::tuple, element_type::ARRAY},
    {"ordered_dict", Kind::ordered_dict, element_type::ARRAY},
    {"instance", Kind::instance, element_type::STRING},
    {"global", Kind::global, element_type::STRING},
    {"same", Kind::instance, element_type::INT64},
    {"int", Kind::integer, element_type::STRING},
    {"float", Kind::real, element_type::STRING},
    {"complex", Kind::complex, element_type::ARRAY},
    {"str", Kind::text, element_type::STRING},
    {"size", Kind::size, element_type::ARRAY},
    {"counter", Kind::counter, element_type::ARRAY},
    {"bytes", Kind::bytes, element_type::STRING},
    {"ndarray", Kind::ndarray, element_type::STRING},
    {"numpy_scalar", Kind::numpy_scalar, element_type::STRING},
});

constexpr auto field_rules = std::to_array<FieldRule>({
    {"tensor", "object", element_type::INT64},
    {"tensor", "parameter", element_type::BOOL},
    {"tensor", "requires_grad", element_type::BOOL},
    {"tensor", "strides", element_type::ARRAY},
    {"tensor", "view", element_type::OBJECT},
    {"tensor", "prng", element_type::STRING},
    {"tensor", "weak_type", element_type::BOOL},
    {"tensor", "device", element_type::STRING},
    {"tensor", "storage", element_type::STRING},
    {"ordered_dict", "metadata", std::nullopt},
    {"instance", "id", element_type::INT64},
    {"instance", "new", element_type::BOOL},
    {"instance", "args", element_type::ARRAY},
    {"instance", "keywords", element_type::ARRAY},
    {"instance", "names", element_type::ARRAY},
    {"instance", "data", element_type::OBJECT},
    {"instance", "items", element_type::ARRAY},
    {"instance", "pairs", element_type::ARRAY},
    {"instance", "state", std::nullopt},
});

void check_fields(simdjson::dom::object node, std::string_view kind) {
  std::array<bool, field_rules.size()> is_seen{};
  bool has_kind = false;
  for (const auto field : node) {
    const auto* rule = std::ranges::find_if(field_rules, [&](const FieldRule& each) {
      return each.node == kind && each.name == field.key;
    });
    const bool is_right = field.key == kind
                              ? !std::exchange(has_kind, true)
                              : rule != field_rules.end() &&
                                    rule->type.value_or(field.value.type()) == field.value.type() &&
                                    !std::exchange(is_seen[rule - field_rules.begin()], true);
    if (!is_right) fail_malformed("a {} node has a wrong field, {}", kind, quote(field.key));
  }
}

void check_digits(std::string_view digits, std::string_view kind) {
  if (digits.empty() || digits.find_first_not_of("0123456789abcdef") != std::string_view::npos)
    fail_malformed("a {} node must hold hexadecimal digits", kind);
}

std::string text_with_surrogates(std::string_view digits) {
  check_digits(digits, "str");
  const auto value_of = [](char digit) { return digit <= '9' ? digit - '0' : digit - 'a' + 10; };
  std::string text;
  for (std::size_t at = 0; at + 1 < digits.size(); at += 2)
    text += static_cast<char>(value_of(digits[at]) * 16 + value_of(digits[at + 1]));
  // After this byte, UTF-8 allows what it would allow after the other, except surrogates.
  std::string plain = text;
  std::ranges::replace(plain, '\xED', '\xEE');
  if (digits.size() % 2 != 0 || !is_utf8(plain)) fail_malformed("a str node is not UTF-8");
  return text;
}

class StructureCheck {
 public:
  explicit StructureCheck(Parsed& parsed) : parsed_(parsed) {}

  Kind visit(Json node, std::size_t depth, bool is_key = false) {
    if (node.is_array()) {
      if (is_key) fail_malformed("a key is a list");
      visit_items(node, deeper(depth), false);
      return Kind::list;
    }
    if (node.type() == element_type::DOUBLE) return Kind::real;
    if (node.is_number()) return Kind::integer;
    if (!node.is_object()) return Kind::none;
    const auto [kind, field] = kind_of(node.get_object().value_unsafe());
    check_fields(node.get_object().value_unsafe(), field.key);
    const bool is_mapping =
        kind == Kind::dict || kind == Kind::ordered_dict || kind == Kind::counter;
    if (is_key && (is_mapping || kind == Kind::ndarray))
      fail_malformed("a key is a {} node", field.key);
    if (is_mapping) {
      visit_pairs(field.value, deeper(depth));
      if (const auto metadata = member(node, "metadata")) visit(*metadata, depth + 1);
    } else if (field.key == "same") {
      visit_same(field.value.get_int64().value_unsafe());
    } else if (field.value.is_array()) {
      visit_sequence(kind, field.value, depth, is_key);
    } else {
      visit_named(kind, node, field.value.get_string().value_unsafe(), depth);
    }
    return kind;
  }

 private:
  static std::size_t deeper(std::size_t depth) {
    if (depth >= max_depth) fail_malformed("it is nested more than {} deep", max_depth);
    return depth + 1;
  }

  void visit_items(simdjson::dom::array items, std::size_t depth, bool is_key) {
    for (const Json item : items) visit(item, depth, is_key);
  }

  void visit_pairs(simdjson::dom::array pairs, std::size_t depth) {
    std::vector<std::pair<std::string_view, std::optional<std::int64_t>>> keys;
    for (const Json pair : pairs) {
      if (!pair.is_array() || pair.get_array().size() != 2)
        fail_malformed("an item must be a key and a value");
      const Json key = pair.at(0);
      visit(key, depth, true);
      if (key.is_string()) keys.emplace_back(key.get_string().value_unsafe(), std::nullopt);
      if (key.is_int64()) keys.emplace_back("", key.get_int64().value_unsafe());
      visit(pair.at(1), depth);
    }
    std::ranges::sort(keys);
    if (std::ranges::adjacent_find(keys) != keys.end()) fail_malformed("a dict has a key twice");
  }

  void visit_sequence(Kind kind, simdjson::dom::array items, std::size_t depth, bool is_key) {
    if (kind == Kind::tuple) return visit_items(items, deeper(depth), is_key);
    const bool is_size = kind == Kind::size;
    const std::size_t inner = is_size ? deeper(depth) : max_depth;
    bool is_right = is_size || items.size() == 2;
    for (const Json item : items) {
      is_right = is_right && !member(item, "complex") &&
                 visit(item, inner) == (is_size ? Kind::integer : Kind::real);
    }
    if (!is_right && is_size) fail_malformed("a size node must hold integers");
    if (!is_right) fail_malformed("a complex node must hold two floats");
  }

  void visit_named(Kind kind, Json node, std::string_view text, std::size_t depth) {
    if (kind == Kind::integer) {
      check_digits(text.substr(text.starts_with('-') ? 1 : 0), "int");
    } else if (kind == Kind::real) {
      check_digits(text.size() == 16 ? text : "", "float");
    } else if (kind == Kind::text) {
      parsed_.texts[text.data()] = text_with_surrogates(text);
    } else if (kind == Kind::global || kind == Kind::instance) {
      const std::size_t colon = text.find(':');
      if (colon == 0 || colon == std::string_view::npos || colon + 1 == text.size())
        fail_malformed("the name {} is not a module, a colon and a name", quote(text));
      if (kind == Kind::instance) visit_instance(node, deeper(depth));
    } else {
      with_tensor(text, [&] { check_tensor_node(parsed_, kind, node, text); });
      if (const auto object = member(node, "object")) check_object(*object, node);
    }
  }

  void check_object(std::int64_t number, Json node) {
    const auto [first, is_new] = objects_.emplace(number, node);
    if (is_new) return;
    const simdjson::dom::object fields = node;
    const auto is_equal = [&](const simdjson::dom::key_value_pair& field) {
      const auto other = member(first->second, field.key);
      return other && simdjson::minify(*other) == simdjson::minify(field.value);
    };
    if (fields.size() != first->second.get_object().size() ||
        !std::all_of(fields.begin(), fields.end(), is_equal))
      fail_malformed("two different nodes claim to be one object");
  }

  void visit_same(std::int64_t id) {
    if (!parsed_.instances.contains(id) || unmade_.contains(id))
      fail_malformed("a same node names {}, which is no instance that has been made", id);
  }

  void visit_instance(Json node, std::size_t depth) {
    const auto id = member(node, "id");
    if (id && !parsed_.instances.emplace(*id, node).second)
      fail_malformed("two instances have the id {}", std::int64_t(*id));
    if (id) unmade_.insert(*id);
    const auto arguments = member(node, "args");
    const auto keywords = member(node, "keywords");
    if (arguments) visit_items(*arguments, depth, false);
    if (keywords) visit_pairs(*keywords, depth);
    if (const auto names = member(node, "names")) check_names(*names, arguments);
    if (const auto data = member(node, "data");
        data && (arguments || keywords || visit(*data, depth) != Kind::tensor))
      fail_malformed("an instance's data must be a tensor, in the place of arguments");
    if (id) unmade_.erase(*id);
    if (const auto items = member(node, "items")) visit_items(*items, depth, false);
    if (const auto pairs = member(node, "pairs")) visit_pairs(*pairs, depth);
    if (const auto state = member(node, "state")) visit(*state, depth);
  }

  static void check_names(simdjson::dom::array names, const std::optional<Json>& arguments) {
    bool is_right = names.size() == (arguments ? arguments->get_array().size() : 0);
    for (const Json name : names) is_right = is_right && name.is_string();
    if (!is_right) fail_malformed("an instance's names must be one text for each argument");
  }

  Parsed& parsed_;
  std::map<std::int64_t, Json> objects_;
  /// The instances whose arguments are being read.
  std::set<std::int64_t> unmade_;
};

}  // namespace

std::pair<Kind, simdjson::dom::key_value_pair> kind_of(simdjson::dom::object node) {
  for (const auto field : node) {
    const auto* rule = std::ranges::find(kind_rules, field.key, &KindRule::name);
    if (rule == kind_rules.end()) continue;
    if (field.value.type() != rule->type)
      fail_malformed("a {0} node has a wrong field, '{0}'", rule->name);
    return {rule->kind, field};
  }
  fail_malformed("a node is of no known kind: {}",
                 quote(node.size() == 0 ? "" : (*node.begin()).key));
}

void check_structure(Parsed& parsed) { StructureCheck(parsed).visit(parsed.root, 0); }

}  // namespace tensorkeep::state

#include "formats/state/saved_state.hpp"

#include <bit>
#include <charconv>

#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "formats/state/parsed.hpp"

namespace tensorkeep::state {
namespace {

constexpr std::size_t most_keys_without_index = 32;
constexpr std::size_t most_digits_that_fit = 64;  // leading zeros are allowed

void check_version(const Metadata& metadata) {
  const auto found = metadata.find(std::string(version_key));
  const auto version = found == metadata.end() ? std::nullopt : parse_count(found->second);
  if (!version || found->second.starts_with('0'))
    fail_malformed("its version is not a number from 1 up");
  if (*version > newest_version) {
    fail(ErrorCode::unsupported,
         "its state has format version {}, and this tensorkeep reads up to version {}. Upgrade "
         "tensorkeep",
         *version, newest_version);
  }
}

void parse_structure(Parsed& parsed, const std::string& text) {
  simdjson::dom::parser parser;
  const auto status = parser.parse_into_document(parsed.document, text).get(parsed.root);
  if (status == simdjson::MEMALLOC) throw std::bad_alloc();
  if (status != simdjson::SUCCESS) fail_malformed("its JSON cannot be read");
}

std::string long_structure(const Tensor* tensor) {
  if (tensor == nullptr || tensor->dtype() != DType::u8 || tensor->shape().size() != 1)
    fail_malformed("a text node must name a tensor of bytes");
  check_limit(Limit::header_bytes, tensor->bytes());
  std::string text(tensor->bytes(), '\0');
  tensor->read_bytes(0, std::as_writable_bytes(std::span(text)));
  return text;
}

std::optional<std::uint64_t> from_digits(std::string_view digits) {
  std::uint64_t number = 0;
  const auto result = std::from_chars(digits.data(), digits.data() + digits.size(), number, 16);
  return result.ec == std::errc() ? std::optional(number) : std::nullopt;
}

Kind kind_of_plain(Json node) {
  if (node.is_null()) return Kind::none;
  if (node.is_bool()) return Kind::boolean;
  if (node.is_string()) return Kind::text;
  if (node.is_array()) return Kind::list;
  return node.type() == simdjson::dom::element_type::DOUBLE ? Kind::real : Kind::integer;
}

}  // namespace

bool is_saved_state(const Checkpoint& checkpoint) {
  return checkpoint.metadata && (checkpoint.metadata->contains(std::string(structure_key)) ||
                                 checkpoint.metadata->contains(std::string(version_key)));
}

template <class Item>
Nodes<Item>::Nodes(const Parsed* parsed, const std::optional<Json>& list) {
  if (!list) return;
  const simdjson::dom::array nodes = *list;
  begin_.parsed_ = end_.parsed_ = parsed;
  begin_.at_ = nodes.begin();
  end_.at_ = nodes.end();
  size_ = nodes.size();
}

template <class Item>
Item Nodes<Item>::Iterator::operator*() const {
  if constexpr (std::is_same_v<Item, Value>) {
    return Value(*parsed_, *at_);
  } else {
    return {Value(*parsed_, (*at_).at(0)), Value(*parsed_, (*at_).at(1))};
  }
}

template <class Item>
Item Nodes<Item>::operator[](std::size_t position) const {
  for (Iterator at = begin_; at != end_; ++at) {
    if (position-- == 0) return *at;
  }
  return {};
}

template <class Item>
std::vector<Item> Nodes<Item>::all() const {
  std::vector<Item> items;
  items.reserve(size_);
  for (const Item& item : *this) items.push_back(item);
  return items;
}

template class Nodes<Value>;
template class Nodes<std::pair<Value, Value>>;

Value::Value(const Parsed& parsed, Json node) : parsed_(&parsed), node_(node), content_(node) {
  if (!node.is_object()) {
    kind_ = kind_of_plain(node);
    return;
  }
  const auto [kind, field] = kind_of(node);
  kind_ = kind;
  content_ = field.value;
  if (field.key == "same") *this = Value(parsed, parsed.instances.at(field.value));
}

std::optional<Json> Value::field(std::string_view name) const {
  return is_none() ? std::nullopt : member(node_, name);
}

Value Value::find(std::string_view key, const std::optional<Json>& list,
                  const std::optional<Json>& values) const {
  const auto visit = [&](const auto& take) {
    if (!values) {
      for (const auto& [name, value] : Nodes<std::pair<Value, Value>>(parsed_, list))
        take(name, value);
      return;
    }
    const Nodes<Value> names(parsed_, list);
    auto name = names.begin();
    for (const Value& value : Nodes<Value>(parsed_, values)) {
      if (!(name != names.end())) return;
      take(*name, value);
      ++name;
    }
  };
  if (!list) return {};
  if (list->get_array().size() <= most_keys_without_index) {
    Value found;
    visit([&](const Value& name, const Value& value) {
      if (found.is_none() && name.text() == key) found = value;
    });
    return found;
  }
  const std::scoped_lock lock(parsed_->indexes_mutex);
  const auto place = simdjson::dom::array(*list).begin();
  auto index = parsed_->indexes.find(place);
  if (index == parsed_->indexes.end()) {
    std::map<std::string_view, Value> made;
    visit([&](const Value& name, const Value& value) {
      if (const auto text = name.text()) made.emplace(*text, value);
    });
    index = parsed_->indexes.emplace(place, std::move(made)).first;
  }
  const auto found = index->second.find(key);
  return found != index->second.end() ? found->second : Value();
}

std::optional<std::int64_t> Value::integer() const {
  if (kind_ == Kind::boolean) return bool(content_) ? 1 : 0;
  if (kind_ != Kind::integer) return std::nullopt;
  if (content_.is_int64()) return std::int64_t(content_);
  if (content_.is_string() && std::string_view(content_).size() > most_digits_that_fit)
    return std::nullopt;
  const std::string digits = hexadecimal();
  std::int64_t number = 0;
  const auto result = std::from_chars(digits.data(), digits.data() + digits.size(), number, 16);
  return result.ec == std::errc() ? std::optional(number) : std::nullopt;
}

std::string Value::hexadecimal() const {
  if (kind_ != Kind::integer) return {};
  if (content_.is_string()) return std::string(std::string_view(content_));
  return content_.is_int64() ? fmt::format("{:x}", std::int64_t(content_))
                             : fmt::format("{:x}", std::uint64_t(content_));
}

std::optional<double> Value::real() const {
  if (kind_ != Kind::real) return std::nullopt;
  if (!content_.is_string()) return double(content_);
  return std::bit_cast<double>(from_digits(content_).value_or(0));
}

std::optional<std::complex<double>> Value::complex() const {
  if (kind_ != Kind::complex) return std::nullopt;
  const Nodes<Value> parts(parsed_, content_);
  return std::complex(parts[0].real().value_or(0), parts[1].real().value_or(0));
}

std::optional<std::string_view> Value::text() const {
  if (kind_ != Kind::text) return std::nullopt;
  const std::string_view text = content_;
  return node_.is_object() ? std::string_view(parsed_->texts.at(text.data())) : text;
}

std::string_view Value::name() const {
  return kind_ == Kind::global || kind_ == Kind::instance ? content_ : std::string_view();
}

Nodes<Value> Value::each_item() const {
  const bool is_sequence = kind_ == Kind::list || kind_ == Kind::tuple || kind_ == Kind::size;
  return {parsed_, is_sequence ? content_ : field("items")};
}

std::optional<Json> Value::pairs_node() const {
  const bool is_dict = kind_ == Kind::dict || kind_ == Kind::ordered_dict || kind_ == Kind::counter;
  return is_dict ? content_ : field("pairs");
}

Nodes<std::pair<Value, Value>> Value::each_pair() const { return {parsed_, pairs_node()}; }

std::vector<Value> Value::items() const { return each_item().all(); }

std::vector<std::pair<Value, Value>> Value::pairs() const { return each_pair().all(); }

Value Value::operator[](std::string_view key) const { return find(key, pairs_node()); }

std::optional<Value> Value::metadata() const {
  const auto node = field("metadata");
  return node ? std::optional(Value(*parsed_, *node)) : std::nullopt;
}

std::optional<std::int64_t> Value::id() const {
  const auto node = field("id");
  return node ? std::optional(std::int64_t(*node)) : std::nullopt;
}

bool Value::is_new() const {
  const auto node = field("new");
  return node && bool(*node);
}

std::vector<Value> Value::arguments() const { return each_argument().all(); }

std::vector<std::string_view> Value::argument_names() const {
  std::vector<std::string_view> names;
  for (const Value& each : each_argument_name()) names.push_back(each.text().value_or(""));
  return names;
}

std::vector<std::pair<Value, Value>> Value::keywords() const { return each_keyword().all(); }

Value Value::data() const {
  const auto node = field("data");
  return node ? Value(*parsed_, *node) : Value();
}

bool Value::has_state() const { return field("state").has_value(); }

Value Value::state() const {
  const auto node = field("state");
  return node ? Value(*parsed_, *node) : Value();
}

Value Value::attribute(std::string_view name) const {
  const Value own = state();
  const bool has_slots = own.kind() == Kind::tuple;
  for (const Value& table :
       {has_slots ? own.each_item()[0] : own, has_slots ? own.each_item()[1] : Value()}) {
    if (table.kind() == Kind::instance) continue;
    if (const Value found = table[name]; !found.is_none()) return found;
  }
  const auto given = field("args");
  const Value argument = given ? find(name, field("names"), given) : Value();
  return argument.is_none() ? find(name, field("keywords")) : argument;
}

std::optional<TensorNode> Value::tensor_node() const {
  if (kind_ == Kind::instance) return data().tensor_node();
  if (kind_ != Kind::tensor && kind_ != Kind::ndarray && kind_ != Kind::numpy_scalar &&
      kind_ != Kind::bytes)
    return std::nullopt;
  return read_tensor_node(*parsed_, node_, content_);
}

std::optional<Tensor> Value::tensor() const {
  const auto node = tensor_node();
  return node ? std::optional(values_of(*parsed_, *node)) : std::nullopt;
}

SavedState::SavedState(Checkpoint checkpoint) {
  if (!is_saved_state(checkpoint))
    fail(ErrorCode::invalid_argument, "the file is not a saved state: it has no structure");
  auto parsed = std::make_shared<Parsed>();
  parsed->checkpoint = std::move(checkpoint);
  const Metadata& metadata = *parsed->checkpoint.metadata;
  check_version(metadata);
  const auto structure = metadata.find(std::string(structure_key));
  if (structure == metadata.end()) fail_malformed("it has a version and no structure");
  parse_structure(*parsed, structure->second);
  const auto name = member(parsed->root, "text");
  if (name && name->is_string() && parsed->root.get_object().size() == 1) {
    parsed->structure_tensor = std::string_view(*name);
    parse_structure(*parsed,
                    long_structure(parsed->checkpoint.tensors.find(parsed->structure_tensor)));
  }
  check_structure(*parsed);
  parsed_ = std::move(parsed);
}

Value SavedState::root() const { return {*parsed_, parsed_->root}; }

const Checkpoint& SavedState::checkpoint() const { return parsed_->checkpoint; }

Tensor SavedState::memory_of(std::string_view name) const {
  return in_memory_order(parsed_->stored.at(name));
}

std::vector<std::string> SavedState::unnamed_tensors() const {
  std::vector<std::string> names;
  for (const NamedTensor& each : parsed_->checkpoint.tensors) {
    const bool is_structure = !each.name.empty() && each.name == parsed_->structure_tensor;
    if (!is_structure && !parsed_->stored.contains(each.name)) names.push_back(each.name);
  }
  return names;
}

std::string_view SavedState::structure_tensor() const { return parsed_->structure_tensor; }

}  // namespace tensorkeep::state

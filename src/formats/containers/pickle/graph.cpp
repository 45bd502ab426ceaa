#include "formats/containers/pickle/graph.hpp"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <utility>

#include "core/platform/numbers.hpp"
#include "formats/containers/pickle/literals.hpp"
#include "formats/containers/window.hpp"

namespace tensorkeep::pickle {

bool Value::has_content() const { return kind() >= Kind::tuple && kind() != Kind::global; }

const Graph::Content& Value::content() const {
  static const Graph::Content empty;
  return has_content() ? graph_->contents[node().value] : empty;
}

std::optional<std::int64_t> Value::integer() const {
  if (kind() != Kind::integer && kind() != Kind::boolean) return std::nullopt;
  return static_cast<std::int64_t>(node().value);
}

std::optional<double> Value::real() const {
  if (form() == Form::float_bits) return std::bit_cast<double>(node().value);
  if (form() != Form::float_text) return std::nullopt;
  double value = 0;
  const std::string_view digits = text();
  const auto [end, fault] = platform::parse_double(digits, value);
  if (fault != std::errc() || end != digits.data() + digits.size()) return std::nullopt;
  return value;
}

std::string Value::number_text() const {
  if (form() == Form::float_bits) return fmt::format("{:#}", real().value_or(0));
  if (form() != Form::integer_bytes) return std::string(text());
  return node().in_source ? "<large integer>" : decimal_of(text());
}

std::string Value::whole_text() const {
  return node().in_source ? peek(*as_source(), 0, node().size) : std::string(text());
}

std::string_view Value::text() const {
  const bool has_text = is_string() || kind() == Kind::number || kind() == Kind::global;
  if (!has_text || node().in_source || form() == Form::float_bits) return {};
  return std::string_view(graph_->strings).substr(node().value, node().size);
}

std::shared_ptr<const Source> Value::as_source() const {
  if (const auto other = graph_->other_sources.find(id_); other != graph_->other_sources.end())
    return other->second;
  std::string name = graph_->source->name();
  if (node().in_source) return window(graph_->source, {node().value, node().size}, std::move(name));
  return memory_source(Bytes::of(std::string(text())), std::move(name));
}

Value Value::operator[](std::size_t index) const {
  return at(index < size() ? content().items[index] : none_id);
}

std::string Value::global_name() const {
  return kind() == Kind::global ? modern_name(text()) : std::string();
}

std::pair<std::string_view, std::string_view> Value::module_and_name() const {
  const std::string_view whole = text();
  const auto listed = graph_->module_lengths.find(id_);
  const std::size_t dot =
      listed != graph_->module_lengths.end() ? listed->second : whole.rfind('.');
  if (dot == std::string_view::npos) return {{}, whole};
  return {whole.substr(0, dot), whole.substr(dot + 1)};
}

std::string modern_name(std::string_view name) {
  using Renaming = std::pair<std::string_view, std::string_view>;
  constexpr auto renamings = std::to_array<Renaming>({
      {"__builtin__.long", "builtins.int"},
      {"__builtin__.unicode", "builtins.str"},
      {"__builtin__.xrange", "builtins.range"},
      {"__builtin__.", "builtins."},
      {"copy_reg.", "copyreg."},
      {"numpy.core.", "numpy._core."},
      {"torch.cuda.", "torch."},
  });
  for (const auto& [old, modern] : renamings) {
    if (name.starts_with(old)) return std::string(modern).append(name.substr(old.size()));
  }
  return std::string(name);
}

}  // namespace tensorkeep::pickle

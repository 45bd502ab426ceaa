#include "formats/containers/pickle/graph.hpp"

#include <array>
#include <utility>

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

std::string_view Value::text() const {
  const bool has_text = is_string() || kind() == Kind::number || kind() == Kind::global;
  if (!has_text || node().in_source) return {};
  return std::string_view(graph_->strings).substr(node().value, node().size);
}

std::shared_ptr<const Source> Value::as_source() const {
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

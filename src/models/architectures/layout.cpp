#include "models/architectures/layout.hpp"

#include "core/base/fail.hpp"
#include "core/base/text.hpp"

namespace tensorkeep::families {
namespace {

constexpr std::uint64_t max_layers = 4096;

std::uint64_t filled_size(Settings& config, const char* key, std::uint64_t absent) {
  config.fill(key, absent);
  return config.size(key);
}

}  // namespace

std::string numbered(std::string_view pattern, std::uint64_t number) {
  std::string name(pattern);
  const std::size_t hole = name.find("{}");
  return hole == std::string::npos ? name : name.replace(hole, 2, std::to_string(number));
}

std::string Module::full_name() const {
  return stack != nullptr ? numbered(stack->pattern, layer) + "." + name : name;
}

Shape Module::stored_shape() const {
  Shape stored = shape;
  if (has_inputs_first) std::swap(stored.back(), stored[stored.size() - 2]);
  return stored;
}

Layout::Layout(Settings& settings)
    : config(settings),
      layers(config.size("num_hidden_layers")),
      width(config.size("hidden_size")),
      inner(config.count_or("intermediate_size", 0)),
      heads(config.size("num_attention_heads")),
      kv_heads(filled_size(config, "num_key_value_heads", heads)),
      head(filled_size(config, "head_dim", std::max<std::uint64_t>(1, width / heads))),
      vocabulary(config.count_or("vocab_size", 0)) {
  if (layers > max_layers) config.reject("num_hidden_layers", "at most 4,096");
}

Module& Layout::add(std::string name, const Role& role, Shape shape) {
  Module& module = modules_.emplace_back(place_);
  module.name = std::move(name);
  module.role = role;
  module.shape = std::move(shape);
  return module;
}

void Layout::stack(Stack stack, std::uint64_t count,
                   const std::function<void(std::uint64_t)>& add_layer) {
  if (count > max_layers) {
    fail(ErrorCode::limit_exceeded, "the config calls for {} layers, and the most is {}",
         with_commas(count), with_commas(max_layers));
  }
  place_.stack = &stacks_.emplace_back(std::move(stack));
  for (place_.layer = 0; place_.layer < count; ++place_.layer) add_layer(place_.layer);
  place_.stack = nullptr;
  place_.layer = 0;
}

void Layout::each_layer(const std::function<void(std::uint64_t)>& add_layer) {
  stack({"layers.{}", "blk.{}"}, layers, add_layer);
}

void Layout::either(std::initializer_list<std::function<void()>> ways) {
  place_.choice = ++choices_;
  for (const auto& add_way : ways) {
    add_way();
    ++place_.way;
  }
  place_.choice = place_.way = 0;
}

}  // namespace tensorkeep::families

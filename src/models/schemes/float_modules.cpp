#include "models/schemes/float_modules.hpp"

#include <fmt/ranges.h>

#include <map>

#include "core/base/text.hpp"
#include "models/config/words.hpp"

namespace tensorkeep::quant {
namespace {

constexpr Words wrappers = "model language_model transformer bert roberta";

std::string_view first_word(std::string_view name) { return name.substr(0, name.find('.')); }

std::string_view unwrapped(std::string_view module) {
  while (module.find('.') != std::string_view::npos && wrappers.contains(first_word(module)))
    module.remove_prefix(module.find('.') + 1);
  return module;
}

std::string literal(std::string_view text) {
  std::string out;
  for (const char each : text) {
    if (std::string_view(R"(\.^$*+?()[]{}|)").find(each) != std::string_view::npos) out += '\\';
    out += each;
  }
  return out;
}

/// The same module of many layers takes one pattern, as loaders try each on every module.
class Patterns {
 public:
  void add_all_below(std::string_view module) { numbers_[{literal(module), below}]; }

  void add(std::string_view module) {
    std::size_t start = 0;
    while (start < module.size() && !parse_count(first_word(module.substr(start))))
      start += first_word(module.substr(start)).size() + 1;
    const bool is_experts = split_module(module).second == "experts";
    if (start >= module.size()) {
      numbers_[{literal(module), is_experts ? below : ""}];
      return;
    }
    const std::string_view number = first_word(module.substr(start));
    // Loaders differ in what they call the module around the experts.
    std::string rest = is_experts ? fmt::format(R"(\.(?:.*\.)?experts{})", below)
                                  : literal(module.substr(start + number.size()));
    numbers_[{literal(module.substr(0, start)), std::move(rest)}].emplace(number);
  }

  std::vector<std::string> texts() const {
    std::vector<std::string_view> words;
    wrappers.each([&](std::string_view word) { words.push_back(word); });
    std::vector<std::string> all;
    all.reserve(numbers_.size());
    for (const auto& [around, numbers] : numbers_) {
      all.push_back(fmt::format(
          R"((?:(?:{})\.)*{}{}{}$)", fmt::join(words, "|"), around.first,
          numbers.empty() ? "" : fmt::format("(?:{})", fmt::join(numbers, "|")), around.second));
    }
    return all;
  }

 private:
  static constexpr const char* below = R"((?:\..*)?)";

  /// By what comes before the layer's number, and after it.
  std::map<std::pair<std::string, std::string>, std::set<std::string>> numbers_;
};

}  // namespace

FloatModules describe_float_modules(const std::set<std::string>& floats,
                                    const std::vector<std::string>& quantized) {
  std::set<std::string_view> quantized_parts;
  bool is_wrapped = false;
  for (const std::string& module : quantized) {
    quantized_parts.insert(first_word(unwrapped(module)));
    is_wrapped |= module.starts_with("language_model.");
  }
  Patterns patterns;
  for (const std::string& module : floats) {
    const std::string_view own = unwrapped(module);
    if (own == "embed_tokens" || (module == "lm_head" && !is_wrapped)) continue;
    if (quantized_parts.contains(first_word(own))) {
      patterns.add(own);
    } else {
      // Such as a vision tower, whose insides are renamed too, or a head with a tied matrix.
      patterns.add_all_below(first_word(own));
    }
  }
  return {{floats.begin(), floats.end()}, patterns.texts()};
}

std::string_view experts_module(std::string_view name) {
  constexpr std::string_view word = ".experts.";
  const std::size_t at = name.find(word);
  return at == std::string_view::npos ? "" : name.substr(0, at + word.size() - 1);
}

}  // namespace tensorkeep::quant

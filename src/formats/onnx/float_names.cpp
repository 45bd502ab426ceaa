#include "formats/onnx/float_names.hpp"

#include <array>
#include <span>
#include <string_view>

namespace tensorkeep::onnx {
namespace {

/// Takes `ending` off `text`, where `%` stands for one or more digits.
bool take_ending(std::string_view& text, std::string_view ending) {
  std::string_view rest = text;
  for (; !ending.empty(); ending.remove_suffix(1)) {
    const std::size_t kept = ending.back() == '%'
                                 ? rest.find_last_not_of("0123456789") + 1
                                 : rest.size() - (rest.ends_with(ending.back()) ? 1 : 0);
    if (kept == rest.size()) return false;
    rest = rest.substr(0, kept);
  }
  if (rest.empty()) return false;
  text = rest;
  return true;
}

std::string without_any_ending(const std::string& name, std::span<const std::string_view> endings) {
  std::string_view stem = name;
  take_ending(stem, "#%");
  const std::string number = name.substr(stem.size());
  for (const std::string_view ending : endings) {
    if (take_ending(stem, ending)) break;
  }
  return std::string(stem) + number;
}

}  // namespace

std::string float_name(const std::string& codes) {
  constexpr auto endings =
      std::to_array<std::string_view>({"_quantized", "_DQ_Q%", "_Q%", "_Q%G%", "_Q%G-1", "_Bnb4"});
  return without_any_ending(codes, endings);
}

std::string untransposed_name(const std::string& name) {
  constexpr auto endings = std::to_array<std::string_view>({"_Transposed", "_Transposed_%"});
  return without_any_ending(name, endings);
}

}  // namespace tensorkeep::onnx

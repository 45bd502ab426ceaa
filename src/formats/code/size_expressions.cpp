#include "formats/code/size_expressions.hpp"

#include <algorithm>

#include "formats/code/words.hpp"

namespace tensorkeep::code {
namespace {

/// None of these takes a function to call, or binds a name.
bool is_name_for_sizes(std::string_view name) {
  static const Words known(R"(
      Symbol Integer Float Rational Add Mul Pow Mod Max Min Abs floor ceiling Piecewise ExprCondPair
      Eq Ne Lt Le Gt Ge Equality Unequality StrictLessThan LessThan StrictGreaterThan GreaterThan
      And Or Not true false oo int_oo FloorDiv ModularIndexing Where PythonMod CleanDiv CeilToInt
      FloorToInt CeilDiv LShift RShift PowByNatural FloatPow FloatTrueDiv IntTrueDiv TruncToFloat
      TruncToInt RoundToInt RoundDecimal ToFloat Identity IsNonOverlappingAndDenseIndicator
      OpaqueUnaryFn_sqrt OpaqueUnaryFn_log2 BitwiseFn_bitwise_and BitwiseFn_bitwise_or
      integer positive nonnegative real precision
      L True False None and or not if else is inf max min abs round int float len
      math torch ceil trunc sqrt log2 pow isnan sym_float sym_int sym_max sym_min
      size stride storage_offset item)");
  static const Words symbol_kinds("s u i f zf zuf");
  const std::size_t digits = name.find_last_not_of("0123456789") + 1;
  return known.has(name) || (digits < name.size() && symbol_kinds.has(name.substr(0, digits)));
}

/// SymPy evaluates the strings that its functions are given.
bool is_inert_string(std::string_view text) {
  return std::ranges::all_of(text, [](char each) {
    return is_name_letter(each) || std::string_view(" .+-/").find(each) != std::string_view::npos;
  });
}

std::size_t end_of_number(std::string_view text, std::size_t at) {
  const auto past = [&](std::string_view letters) {
    return std::min(text.find_first_not_of(letters, at), text.size());
  };
  at = past("0123456789.");
  const std::string_view exponent = text.substr(at, 2);
  if (exponent != "e+" && exponent != "e-") return at;
  at += exponent.size();
  return past("0123456789");
}

}  // namespace

bool is_size_expression(std::string_view text) {
  constexpr std::string_view signs = "()[],.+-*/%<>=!&|~^";
  char previous = ' ';
  for (std::size_t at = 0; at < text.size();) {
    const char first = text[at];
    if (first == ' ') {
      ++at;
      continue;
    }
    if (is_digit(first)) {
      at = end_of_number(text, at);
    } else if (first == '\'') {
      const std::size_t end = text.find('\'', at + 1);
      if (end == std::string_view::npos || !is_inert_string(text.substr(at + 1, end - at - 1)))
        return false;
      at = end + 1;
    } else if (is_name_letter(first)) {
      const std::string_view rest = text.substr(at);
      const std::string_view name(rest.begin(), std::ranges::find_if_not(rest, is_name_letter));
      at += name.size();
      // An input can be a dataclass, with any fields.
      const bool is_field = previous == '.' && first != '_' && text.substr(at, 1) == ".";
      if (!is_field && !is_name_for_sizes(name)) return false;
    } else {
      const bool calls_a_value = first == '(' && (previous == ')' || previous == ']');
      if (calls_a_value || signs.find(first) == std::string_view::npos) return false;
      ++at;
    }
    previous = first;
  }
  return true;
}

}  // namespace tensorkeep::code

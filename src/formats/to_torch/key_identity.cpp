#include "formats/to_torch/key_identity.hpp"

#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#include "formats/to_torch/pickle_writer.hpp"

namespace tensorkeep::to_torch {
namespace {

/// No identity is the start of another, so those of a tuple's items can simply be joined.
std::string tagged(char tag, std::string_view content) {
  return fmt::format("{}{}:{}", tag, content.size(), content);
}

/// `bytes` are in two's complement, with the lowest first.
std::string integer_identity(std::string_view bytes) {
  const auto sign_of = [](char byte) { return (byte & 0x80) != 0 ? '\xFF' : '\0'; };
  while (bytes.size() > 1 && bytes.back() == sign_of(bytes[bytes.size() - 2]))
    bytes.remove_suffix(1);
  return tagged('i', bytes);
}

std::string real_identity(double number) {
  if (!std::isfinite(number) || number != std::trunc(number))
    return tagged('f', fmt::format("{}", number));
  // Whole hexadecimal digits are split off, until the rest fits an integer.
  std::string zeros;
  double rest = std::abs(number);
  while (rest >= 0x1p60) {
    rest /= 16;
    zeros += '0';
  }
  return integer_identity(twos_complement(
      fmt::format("{}{:x}{}", number < 0 ? "-" : "", static_cast<std::uint64_t>(rest), zeros)));
}

/// Follows the opcodes as Python would, with identities in the place of values.
class KeyReader {
 public:
  KeyReader(std::string_view opcodes, std::uint64_t serial) : rest_(opcodes), serial_(serial) {}

  std::string run() {
    while (!rest_.empty()) step(static_cast<Op>(take(1)[0]));
    return pop();
  }

 private:
  std::string_view take(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::uint64_t take_number(std::size_t size) {
    std::uint64_t number = 0;
    std::memcpy(&number, take(size).data(), size);
    return number;
  }

  void push(std::string identity) { stack_.push_back(std::move(identity)); }

  std::string pop() {
    std::string top = std::move(stack_.back());
    stack_.pop_back();
    return top;
  }

  std::string pop_to_mark() {
    std::string joined;
    for (std::size_t at = marks_.back(); at < stack_.size(); ++at) joined += stack_[at];
    stack_.resize(marks_.back());
    marks_.pop_back();
    return joined;
  }

  /// For what equals only itself: a tensor, or a NaN.
  std::string unique() { return tagged('u', fmt::format("{} {}", serial_, uniques_++)); }

  std::string result_of(const std::string& function, const std::string& arguments) {
    const auto is = [&](std::string_view name) { return function == tagged('g', name); };
    std::string parts = arguments.substr(arguments.find(':') + 1);
    if (is("torch\nSize")) return parts;
    if (is("builtins\ncomplex")) {
      const std::string zero = real_identity(0);
      const std::size_t colon = parts.find(':');
      const std::size_t end = colon + 1 + std::stoul(parts.substr(1, colon));
      return parts.substr(end) == zero ? parts.substr(0, end) : tagged('c', parts);
    }
    const bool is_tensor = function.find("\n_rebuild_") != std::string::npos;
    return is_tensor ? unique() : tagged('r', function + arguments);
  }

  void step(Op op) {
    switch (op) {
      case Op::newtrue:
      case Op::newfalse:
        return push(real_identity(op == Op::newtrue ? 1 : 0));
      case Op::binint1:
        return push(integer_identity(std::string(take(1)) + '\0'));
      case Op::binint:
        return push(integer_identity(take(4)));
      case Op::long1:
      case Op::long4:
        return push(integer_identity(take(take_number(op == Op::long1 ? 1 : 4))));
      case Op::binfloat: {
        const auto number = std::bit_cast<double>(__builtin_bswap64(take_number(8)));
        return push(std::isnan(number) ? unique() : real_identity(number));
      }
      case Op::binunicode:
        return push(tagged('s', take(take_number(4))));
      case Op::global: {
        const std::string_view name = take(rest_.find('\n', rest_.find('\n') + 1) + 1);
        return push(tagged('g', name.substr(0, name.size() - 1)));
      }
      case Op::binput:
      case Op::long_binput:
        pop();
        [[fallthrough]];
      case Op::binget:
      case Op::long_binget: {
        const bool is_short = op == Op::binput || op == Op::binget;
        return push(tagged('m', std::to_string(take_number(is_short ? 1 : 4))));
      }
      case Op::mark:
        return marks_.push_back(stack_.size());
      case Op::tuple:
        return push(tagged('t', pop_to_mark()));
      case Op::empty_tuple:
        return push(tagged('t', ""));
      case Op::reduce: {
        const std::string arguments = pop();
        return push(result_of(pop(), arguments));
      }
      case Op::binpersid:
        return;
      default:
        return push(tagged('o', std::string(1, static_cast<char>(op))));
    }
  }

  std::string_view rest_;
  std::uint64_t serial_;
  std::uint64_t uniques_ = 0;
  std::vector<std::string> stack_;
  std::vector<std::size_t> marks_;
};

}  // namespace

std::string key_identity(std::string_view opcodes, std::uint64_t serial) {
  return KeyReader(opcodes, serial).run();
}

}  // namespace tensorkeep::to_torch

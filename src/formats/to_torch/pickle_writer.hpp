#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "formats/containers/pickle/opcodes.hpp"
#include "tensorkeep/shape.hpp"

// Writes the files of `torch.save`. docs/to-torch.md says what becomes of each value.
namespace tensorkeep::to_torch {

using pickle::Op;

/// Protocol 2, in the opcodes that torch takes with `weights_only=True`.
class PickleWriter {
 public:
  /// The most bytes that torch's one opcode for long integers holds.
  static constexpr std::size_t most_integer_bytes = 255;

  PickleWriter();
  std::string finish();
  std::string_view written() const { return bytes_; }

  void add(Op op) { bytes_ += static_cast<char>(op); }
  void add_flag(bool value) { add(value ? Op::newtrue : Op::newfalse); }
  void add_integer(std::int64_t value);
  /// `bytes` come from `twos_complement`. More than `most_integer_bytes` need another opcode.
  void add_long(std::string_view bytes);
  void add_real(double value);
  void add_text(std::string_view text);
  /// The text that `_codecs.encode` turns into these bytes.
  void add_latin1(std::string_view bytes);
  void add_sizes(const Shape& sizes);
  /// `name` is a module, a colon and a name, with no line break.
  void add_global(std::string_view name);

  /// Adds the tuple of whatever `add_items` adds.
  template <class AddItems>
  void add_tuple(const AddItems& add_items) {
    add(Op::mark);
    add_items();
    add(Op::tuple);
  }
  template <class AddArguments>
  void add_call(std::string_view name, const AddArguments& add_arguments) {
    add_global(name);
    add_tuple(add_arguments);
    add(Op::reduce);
  }

  /// Gives the last value a number, by which `recall` adds the same object again.
  std::uint32_t remember();
  void recall(std::uint32_t number);
  /// Whether a global is written once. If not, equal values give equal bytes.
  bool shares_globals = true;

 private:
  void add_little_endian(std::uint64_t value, unsigned size);
  void start_text(std::uint64_t size);

  std::string bytes_;
  std::uint32_t remembered_ = 0;
  std::map<std::string, std::uint32_t, std::less<>> globals_;
};

/// An integer of any size, from hexadecimal digits and perhaps a sign, with its lowest byte first.
std::string twos_complement(std::string_view hexadecimal);

}  // namespace tensorkeep::to_torch

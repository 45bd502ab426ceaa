#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace tensorkeep {

/// Deflate data with no header and no trailer, through ISA-L or else zlib.
class RawInflater {
 public:
  struct Step {
    std::size_t filled = 0;
    bool is_last = false;
    /// What follows the data, and was taken from the input already.
    std::string overrun = {};
  };

  RawInflater();
  RawInflater(const RawInflater&) = delete;
  RawInflater& operator=(const RawInflater&) = delete;
  ~RawInflater();

  void reset();
  /// Takes from the front of `in`. Empty if the data is damaged. Both are under 4 GiB.
  std::optional<Step> step(std::string_view& in, std::span<std::byte> out);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tensorkeep

#pragma once

#include <cstdint>

namespace tensorkeep {

/// What quantizing some values changed. A NaN or an infinity among them makes the sums not finite.
struct Loss {
  double squared_error = 0;
  double squared_values = 0;
  std::uint64_t count = 0;

  Loss& operator+=(const Loss& other) {
    squared_error += other.squared_error;
    squared_values += other.squared_values;
    count += other.count;
    return *this;
  }
};

}  // namespace tensorkeep

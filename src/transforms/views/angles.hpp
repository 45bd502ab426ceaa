#pragma once

#include <cmath>
#include <numbers>

// C libraries differ in the last bits of these, and files must not. Both use only operations that
// IEEE 754 rounds in one way.
namespace tensorkeep {

inline double sine_of(double angle) {
  constexpr double pi = std::numbers::pi;
  const double reduced = angle - 2 * pi * std::round(angle / (2 * pi));
  const double x = std::abs(reduced) > pi / 2 ? std::copysign(pi, reduced) - reduced : reduced;
  double series = 1;
  for (int power = 25; power > 1; power -= 2) series = 1 - series * x * x / (power * (power - 1));
  return x * series;
}

/// `cosine` is above -1.
inline double angle_with_cosine(double cosine) {
  // The tangent of a half, and then of a sixteenth, of the angle.
  double tangent = std::sqrt((1 - cosine) / (1 + cosine));
  for (int turn = 0; turn < 3; ++turn) tangent /= 1 + std::sqrt(1 + tangent * tangent);
  double series = 0;
  for (int power = 25; power > 0; power -= 2) series = 1.0 / power - series * tangent * tangent;
  return 16 * tangent * series;
}

}  // namespace tensorkeep

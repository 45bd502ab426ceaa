#include "core/digests/crc.hpp"

#include <array>
#include <bit>

namespace tensorkeep {
namespace {

/// Arithmetic on CRCs, which are polynomials over GF(2) with x^0 in the highest bit.
class Field {
 public:
  constexpr Field(std::uint64_t polynomial, unsigned bits)
      : polynomial_(polynomial), one_(std::uint64_t{1} << (bits - 1)) {
    std::uint64_t power = one_ >> 8U;
    for (std::uint64_t& each : past_bytes_) {
      each = power;
      power = multiply(power, power);
    }
  }

  /// What `crc` becomes when `size` more bytes follow.
  constexpr std::uint64_t shifted(std::uint64_t crc, std::uint64_t size) const {
    for (; size != 0; size &= size - 1) crc = multiply(past_bytes_[std::countr_zero(size)], crc);
    return crc;
  }

 private:
  constexpr std::uint64_t multiply(std::uint64_t left, std::uint64_t right) const {
    std::uint64_t product = 0;
    for (std::uint64_t bit = one_; bit != 0; bit >>= 1U) {
      product ^= (left & bit) != 0 ? right : 0;
      right = (right >> 1U) ^ (polynomial_ & (0 - (right & 1U)));
    }
    return product;
  }

  std::uint64_t polynomial_;
  std::uint64_t one_;
  /// The factor for 2^n bytes.
  std::array<std::uint64_t, 64> past_bytes_{};
};

constexpr std::array fields{Field(crc_polynomials[0], 32), Field(crc_polynomials[1], 32),
                            Field(crc_polynomials[2], 64)};

}  // namespace

std::uint64_t combine_crcs(Crc kind, std::uint64_t left, std::uint64_t right,
                           std::uint64_t right_size) {
  return fields.at(static_cast<std::size_t>(kind)).shifted(left, right_size) ^ right;
}

}  // namespace tensorkeep

#pragma once

#include <cstdint>
#include <cstring>
#include <functional>
#include <span>
#include <vector>

#include "tensorkeep/transfer.hpp"

namespace tensorkeep {

/// Tensors with equally many elements, which are read side by side.
struct StripGroup {
  std::string_view name;
  std::vector<Tensor> tensors;
};

struct Strip {
  std::size_t group;
  /// The same elements of each tensor.
  std::span<const std::span<const std::byte>> bytes;
};

/// Shows every strip to `visit`, from many threads. Tensors of F6 are not taken.
void for_each_strip(std::span<const StripGroup> groups, const TransferOptions& options,
                    const std::function<void(const Strip&)>& visit);

inline bool is_f6(DType dtype) { return dtype_bits(dtype) == 6; }
/// The number of values in `bytes`, a complex number being two.
std::size_t value_count(DType dtype, std::span<const std::byte> bytes);

inline constexpr std::size_t values_per_block = 2048;
/// Decodes up to `values_per_block` values from the `first`. `Real` is `double`, or `long double`
/// to hold 64-bit integers exactly.
template <class Real>
void decode(DType dtype, std::span<const std::byte> bytes, std::size_t first, std::span<Real> out);

}  // namespace tensorkeep

#include "models/adapters/updated_tensor.hpp"

#include <cmath>
#include <map>

#include "core/base/fail.hpp"
#include "core/kernels/cast.hpp"
#include "models/adapters/dora.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/measure/same_bytes.hpp"
#include "transforms/views/low_rank_sum.hpp"
#include "transforms/views/unrounded.hpp"

namespace tensorkeep::adapters {
namespace {

/// In `dtype`, but a later cast starts from the values as they are.
Tensor taken_as(const Tensor& values, DType dtype) {
  if (values.dtype() == dtype || !is_castable(dtype)) return values;
  return unrounded(dtype, [values](DType wanted) { return cast(values, wanted); });
}

Tensor with_token_rows(const Tensor& weight, const TokenRows& rows) {
  std::map<std::uint64_t, std::uint64_t> by_token;
  for (std::size_t at = 0; at < rows.tokens.size(); ++at) by_token[rows.tokens[at]] = at;
  const Tensor values = taken_as(rows.values, weight.dtype());
  const std::uint64_t height = weight.shape()[0];
  const std::uint64_t width = weight.shape()[1];
  std::vector<Tensor> runs;
  std::uint64_t next = 0;
  const auto keep_until = [&](std::uint64_t end) {
    if (next < end) runs.push_back(crop(weight, {{next, 0}, {end - next, width}}));
  };
  for (auto at = by_token.begin(); at != by_token.end();) {
    const auto [token, row] = *at;
    std::uint64_t count = 0;
    for (; at != by_token.end() && at->first == token + count && at->second == row + count; ++at)
      ++count;
    keep_until(token);
    runs.push_back(crop(values, {{row, 0}, {count, width}}));
    next = token + count;
  }
  keep_until(height);
  return concatenate(runs);
}

Tensor with_products(const Tensor& weight, std::span<const Update* const> updates, double scale,
                     const std::string& file) {
  std::vector<Product> products;
  std::vector<const LowRank*> normalized;
  for (const Update* update : updates) {
    const auto& own = std::get<LowRank>(update->change);
    if (!std::isfinite(static_cast<float>(own.scale * scale))) {
      throw make_error(
          ErrorCode::invalid_argument,
          "alpha and the adapter's scale multiply this module by {}, which is too large",
          own.scale * scale)
          .in_tensor(update->source);
    }
    products.push_back({std::make_shared<Factors>(own.up, own.down, update->source, file),
                        static_cast<float>(own.scale * scale), own.first_row, own.first_column});
    if (own.magnitude) normalized.push_back(&own);
  }
  // A convolution's product spans all its later dimensions, and an expert's at most the last.
  const Shape& shape = weight.shape();
  const std::size_t row_dimensions =
      shape.size() == 3 && products.front().factors->columns() <= shape[2] ? 2 : 1;
  const Tensor sum = low_rank_sum(weight, row_dimensions, std::move(products));
  return normalized.empty()
             ? sum
             : with_magnitudes(sum, row_dimensions, normalized, updates.front()->weight);
}

bool is_same(const Replacement& left, const Replacement& right) {
  return have_same_values(left.values, right.values);
}

bool is_same(const TokenRows& left, const TokenRows& right) {
  return left.tokens == right.tokens && have_same_values(left.values, right.values);
}

bool is_same(const LowRank& left, const LowRank& right) {
  return !left.magnitude && !right.magnitude && left.scale == right.scale &&
         left.first_row == right.first_row && left.first_column == right.first_column &&
         have_same_values(left.down, right.down) && have_same_values(left.up, right.up);
}

bool is_same(const Difference& left, const Difference& right) {
  return left.scale == right.scale && have_same_values(left.values, right.values);
}

}  // namespace

Tensor updated_tensor(const Tensor& weight, std::span<const Update* const> updates, double scale,
                      const std::string& file) {
  Tensor result = weight;
  while (!updates.empty()) {
    const auto& change = updates.front()->change;
    std::size_t taken = 1;
    if (const auto* replacement = std::get_if<Replacement>(&change)) {
      result = taken_as(replacement->values, weight.dtype());
    } else if (const auto* rows = std::get_if<TokenRows>(&change)) {
      result = with_token_rows(result, *rows);
    } else if (const auto* difference = std::get_if<Difference>(&change)) {
      result = weighted_sum(
          {{result}, {reshape(difference->values, result.shape()), difference->scale * scale}});
    } else {
      while (taken < updates.size() && updates[taken]->change.index() == change.index()) ++taken;
      result = with_products(result, updates.first(taken), scale, file);
    }
    updates = updates.subspan(taken);
  }
  return result;
}

bool have_same_effect(const Update& left, const Update& right) {
  const auto compare = [&]<class Change>(const Change& own) {
    const auto* other = std::get_if<Change>(&right.change);
    return other != nullptr && is_same(own, *other);
  };
  return &left == &right || std::visit(compare, left.change);
}

bool have_same_values(const Tensor& left, const Tensor& right) {
  if (left.dtype() == right.dtype() || !is_castable(left.dtype()) || !is_castable(right.dtype()))
    return have_same_bytes(left, right);
  return have_same_bytes(cast(left, DType::f32), cast(right, DType::f32));
}

}  // namespace tensorkeep::adapters

#include "models/gguf/linked_updates.hpp"

#include <algorithm>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/low_rank_sum.hpp"

namespace tensorkeep::adapters {
namespace {

using families::Tensors;

bool has_experts(const Link& link) { return link.module->role.split == families::Split::experts; }

/// A link's changes act on the dimension that ranks split: that is where the heads are.
bool changes_inputs(const Link& link) { return link.module->role.split == families::Split::inputs; }

Shape last_two(const Shape& shape) { return {shape.end() - 2, shape.end()}; }

/// A factor as the link's changes expect it, which for an expert is as a stack of one.
Tensor as_changes_see(const Link& link, const Tensor& factor) {
  return has_experts(link) ? reshape(factor, {1, factor.shape()[0], factor.shape()[1]}) : factor;
}

Tensor as_matrix(const Tensor& factor) { return reshape(factor, last_two(factor.shape())); }

/// One for each of the link's tensors in GGUF.
Tensors changed_factors(const Link& link, const Tensor& factor) {
  Tensors parts{as_changes_see(link, factor)};
  for (const families::Change& change : link.module->weight_changes) change(parts);
  std::ranges::transform(parts, parts.begin(), as_matrix);
  return parts;
}

LowRank transposed_update(LowRank factors) {
  std::tie(factors.up, factors.down) = std::pair(transpose(factors.down), transpose(factors.up));
  factors.normalizes_columns = !factors.normalizes_columns;
  return factors;
}

[[noreturn]] void fail_to_follow(std::string_view what) {
  fail(ErrorCode::unsupported,
       "GGUF stores this weight in another layout, which {} cannot follow. Merge the adapter into "
       "the model that the GGUF file was made from",
       what);
}

/// The same update, for all of a matrix of this shape, within which its block lies.
LowRank covering(LowRank block, const Shape& matrix) {
  const Shape size{block.up.shape()[0], block.down.shape()[1]};
  if (block.magnitude && size != matrix) fail_to_follow("a DoRA on a part of it");
  block.up = padded_with_zeros(block.up, 0, block.first_row % matrix[0], matrix[0]);
  block.down = padded_with_zeros(block.down, 1, block.first_column, matrix[1]);
  block.first_row = block.first_column = 0;
  return block;
}

std::vector<LowRank> factors_in_gguf(const Link& link, std::uint64_t expert, const LowRank& block) {
  const Shape stored = last_two(link.shape());
  expert += block.first_row / stored[0];
  LowRank whole = covering(block, stored);
  if (link.module->has_inputs_first) whole = transposed_update(whole);

  const bool is_down = changes_inputs(link);
  const Tensors factors = changed_factors(link, is_down ? whole.down : whole.up);
  Tensors magnitudes;
  if (whole.magnitude && whole.normalizes_columns == is_down) {
    const std::uint64_t count = whole.magnitude->type().elements();
    magnitudes = changed_factors(
        link, reshape(*whole.magnitude, is_down ? Shape{1, count} : Shape{count, 1}));
  } else if (whole.magnitude && factors.size() > 1) {
    fail_to_follow("a DoRA's norms");
  }

  std::vector<LowRank> parts(factors.size(), whole);
  for (std::size_t at = 0; at < parts.size(); ++at) {
    (is_down ? parts[at].down : parts[at].up) = factors[at];
    parts[at].first_row = expert * parts[at].up.shape()[0];
    if (!magnitudes.empty())
      parts[at].magnitude = reshape(magnitudes[at], {magnitudes[at].type().elements()});
  }
  return parts;
}

/// Values for all of a weight, in the order in which GGUF has that weight.
Tensors values_in_gguf(const Link& link, const Tensor& values) {
  if (link.count() > 1) fail_to_follow("a change to all of one expert");
  if (values.type().elements() != element_count(link.shape())) {
    fail(ErrorCode::unsupported,
         "this tensor is {}, and the base's is {}. If the vocabulary has grown, merge the adapter "
         "into the model that the GGUF file was made from",
         format_shape(values.shape()), format_shape(link.shape()));
  }
  Tensors parts{reshape(values, link.shape())};
  link.apply(parts);
  return parts;
}

using Changes = std::vector<decltype(Update::change)>;

/// Finds what each of a link's tensors in GGUF gets.
struct ChangesInGguf {
  const Link& link;
  std::uint64_t expert;
  const std::string& source;

  Changes operator()(const Replacement& replacement) const {
    Changes changes;
    for (const Tensor& part : values_in_gguf(link, replacement.values))
      changes.emplace_back(Replacement{part, replacement.is_shared});
    return changes;
  }

  Changes operator()(const TokenRows& rows) const {
    if (!link.module->weight_changes.empty() || link.module->has_inputs_first)
      fail_to_follow("trained tokens");
    const auto is_new = [&](std::uint64_t token) { return token >= link.shape().front(); };
    if (std::ranges::any_of(rows.tokens, is_new)) {
      fail(ErrorCode::unsupported,
           "this tensor adds tokens to the vocabulary. Merge the adapter into the model that the "
           "GGUF file was made from");
    }
    return {rows};
  }

  Changes operator()(const Difference& difference) const {
    // Only vectors go through functions that are not linear, such as `plus_one`.
    if (!link.is_bias && link.shape().size() == 1 && !link.module->weight_changes.empty())
      fail_to_follow("a difference");
    Changes changes;
    for (const Tensor& part : values_in_gguf(link, difference.values))
      changes.emplace_back(Difference{part, difference.scale});
    return changes;
  }

  Changes operator()(const LowRank& block) const {
    if (keeps_factors(link)) {
      const std::vector<LowRank> parts = factors_in_gguf(link, expert, block);
      return {parts.begin(), parts.end()};
    }
    if (block.magnitude) fail_to_follow("a DoRA");
    const Shape shape = link.shape();
    const LowRank whole = covering(block, {shape[0], element_count(shape) / shape[0]});
    return (*this)(Difference{product_of(whole, source), block.scale});
  }
};

}  // namespace

std::vector<Shape> gguf_shapes_of(const Link& link) {
  Tensors tensors(link.count(), families::zeros({DType::f32, link.shape()}));
  link.apply(tensors);
  std::vector<Shape> shapes;
  for (const Tensor& tensor : tensors) shapes.push_back(tensor.shape());
  return shapes;
}

bool keeps_factors(const Link& link) {
  if (link.is_bias) return false;
  if (has_experts(link)) return true;
  return link.shape().size() == 2 && gguf_shapes_of(link).front().size() == 2;
}

std::vector<Update> updates_in_gguf(const Link& link, std::uint64_t expert, const Update& update) {
  Changes changes = with_tensor(update.source, [&] {
    return std::visit(ChangesInGguf{link, expert, update.source}, update.change);
  });
  std::vector<Update> updates;
  for (std::string& name : link.gguf_names())
    updates.push_back({update.source, std::move(name), std::move(changes.at(updates.size()))});
  return updates;
}

Update update_in_transformers(const Link& link, std::size_t position, const Update& update) {
  LowRank factors = std::get<LowRank>(update.change);
  const std::uint64_t expert = factors.first_row / factors.up.shape()[0];
  const bool is_down = changes_inputs(link);
  Tensor& factor = is_down ? factors.down : factors.up;

  // The link's other tensors stay as they are, so their share of the factor is zeros.
  Shape whole = last_two(link.module->shape);
  whole[is_down ? 0 : 1] = factors.up.shape()[1];
  Tensors parts{as_changes_see(link, families::zeros({factor.dtype(), whole}))};
  std::vector<families::Undo> undos;
  undos.reserve(link.module->weight_changes.size());
  for (const families::Change& change : link.module->weight_changes) undos.push_back(change(parts));
  parts.at(position) = as_changes_see(link, factor);
  for (auto undo = undos.rbegin(); undo != undos.rend(); ++undo) (*undo)(parts);
  factor = as_matrix(parts.front());

  if (link.module->has_inputs_first) factors = transposed_update(factors);
  factors.normalizes_columns = false;
  const bool is_apart = link.module->experts > 0;
  factors.first_row = is_apart ? 0 : expert * factors.up.shape()[0];
  return {update.source, link.name(is_apart ? expert : 0), std::move(factors)};
}

Tensor padded_with_zeros(const Tensor& tensor, std::size_t axis, std::uint64_t start,
                         std::uint64_t size) {
  const std::uint64_t own = tensor.shape()[axis];
  if (own == size) return tensor;
  Tensors pieces;
  const auto add_zeros = [&](std::uint64_t count) {
    TensorType type = tensor.type();
    type.shape[axis] = count;
    if (count > 0) pieces.push_back(families::zeros(std::move(type)));
  };
  add_zeros(start);
  pieces.push_back(tensor);
  add_zeros(size - start - own);
  return concatenate(pieces, axis);
}

Tensor product_of(const LowRank& factors, const std::string& source) {
  const Tensor zeros =
      families::zeros({DType::f32, {factors.up.shape()[0], factors.down.shape()[1]}});
  return low_rank_sum(zeros, 1,
                      {{std::make_shared<Factors>(factors.up, factors.down, source, "")}});
}

}  // namespace tensorkeep::adapters

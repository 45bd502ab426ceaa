#include "formats/deepspeed/partitions.hpp"

#include <algorithm>
#include <memory>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/tensor/run_tensor.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/crosswise.hpp"
#include "transforms/views/long_reads.hpp"

namespace tensorkeep::deepspeed {
namespace {

constexpr std::uint64_t max_padding_bytes = 64 * kib;

using Flats = std::shared_ptr<const std::vector<Tensor>>;

/// The same stretch of each flat tensor, end to end, without the padding at the end. All the
/// parameters of a group share one list, so a parameter's size does not grow with the ranks.
class PartitionedTensor final : public RunTensor {
 public:
  PartitionedTensor(TensorType type, Flats flats, std::uint64_t first, std::uint64_t each)
      : RunTensor(std::move(type)),
        flats_(std::move(flats)),
        element_(dtype_bits(this->type().dtype) / 8),
        offset_(first * element_),
        stretch_(each * element_) {}

  void read_run(std::uint64_t first, std::uint64_t /*count*/,
                std::span<std::byte> out) const override {
    poll_in_long_read();
    read_padded(first * element_, out);
    if (first * element_ + out.size() < bytes()) return;
    // A flat tensor's CRC is compared only once all of its bytes have been read.
    std::vector<std::byte> padding(
        std::min(max_padding_bytes, stretch_ * flats_->size() - bytes()));
    read_padded(bytes(), padding);
  }
  TensorInputs inputs() const override {
    return TensorInputs::of(*flats_, TensorInputs::Use::part);
  }

 private:
  void read_padded(std::uint64_t at, std::span<std::byte> out) const {
    while (!out.empty()) {
      const std::uint64_t size = std::min<std::uint64_t>(out.size(), stretch_ - at % stretch_);
      (*flats_)[at / stretch_].read_bytes(offset_ + at % stretch_, out.first(size));
      at += size;
      out = out.subspan(size);
    }
  }

  Flats flats_;
  std::uint64_t element_;
  std::uint64_t offset_;
  std::uint64_t stretch_;
};

Tensor partitioned(const Shape& shape, const Flats& flats, std::uint64_t first,
                   std::uint64_t each) {
  TensorType type{flats->front().dtype(), shape};
  if (type.elements() == 0) return memory_tensor(std::move(type), {});
  if (flats->size() == 1 && each == type.elements())
    return reshape(crop(flats->front(), {{first}, {each}}), shape);
  return read_in_whole_rows(
      Tensor(std::make_shared<PartitionedTensor>(std::move(type), flats, first, each)));
}

std::uint64_t length_of(const Tensor& flat) { return flat.shape().front(); }

[[noreturn]] void fail_sizes(std::size_t group, std::uint64_t needed, std::uint64_t held) {
  fail(ErrorCode::corrupt,
       "the parameters of group {} take {} values, and the ranks hold {}. The files are from "
       "different saves; keep those of one",
       group, with_commas(needed), with_commas(held));
}

/// Stage 3 cuts each parameter into equal parts, and a rank's flat tensor has its part of each.
void join_cut_parameters(std::size_t group, const std::vector<Parameter>& parameters,
                         std::vector<Tensor> parts, std::vector<NamedTensor>& out) {
  const Flats flats = std::make_shared<const std::vector<Tensor>>(std::move(parts));
  const auto share_of = [&](const Parameter& parameter) {
    return divide_up(element_count(parameter.shape), flats->size());
  };
  std::uint64_t needed = 0;
  for (const Parameter& parameter : parameters) needed = checked_add(needed, share_of(parameter));
  for (const Tensor& flat : *flats) {
    if (length_of(flat) == needed) continue;
    fail(ErrorCode::corrupt,
         "the parameters of group {} take {} values on each rank, and a rank holds {}. The files "
         "are from different saves; keep those of one",
         group, with_commas(needed), with_commas(length_of(flat)));
  }
  std::uint64_t first = 0;
  for (const Parameter& parameter : parameters) {
    out.push_back(
        {parameter.name, partitioned(parameter.shape, flats, first, share_of(parameter))});
    first += share_of(parameter);
  }
}

/// DeepSpeed saves the last partitions as views that end before their storage's padding.
Tensor with_stored_padding(const Tensor& flat) {
  const auto layout = flat.layout();
  const std::uint64_t element = dtype_bits(flat.dtype()) / 8;
  if (!layout || layout->offset != 0 || layout->byte_order != std::endian::little ||
      std::cmp_not_equal(layout->strides.front(), element) ||
      layout->source->size() - flat.bytes() > max_padding_bytes)
    return flat;
  return stored_tensor({flat.dtype(), {layout->source->size() / element}}, layout->source, 0);
}

/// Stages 1 and 2 lay a group's parameters end to end, and cut that into one part for each rank.
void join_cut_group(std::size_t group, const std::vector<Parameter>& parameters, Shape gaps,
                    std::vector<Tensor> flats, std::vector<NamedTensor>& out) {
  std::uint64_t needed = 0;
  for (std::size_t at = 0; at < parameters.size(); ++at)
    needed = checked_add(needed, checked_add(element_count(parameters[at].shape), gaps[at]));
  std::uint64_t held = 0;
  for (const Tensor& flat : flats) held = checked_add(held, length_of(flat));
  // Padding makes each partition's length even.
  if (held < needed || held > round_up(needed, 2 * flats.size())) fail_sizes(group, needed, held);

  Shape starts{0};
  for (Tensor& flat : flats) {
    const bool is_last = starts.back() + length_of(flat) >= needed;
    if (!is_last && length_of(flat) != length_of(flats.front())) fail_sizes(group, needed, held);
    if (is_last) flat = with_stored_padding(flat);
    starts.push_back(starts.back() + length_of(flat));
  }
  std::uint64_t first = 0;
  for (std::size_t at = 0; at < parameters.size(); ++at) {
    const Parameter& parameter = parameters[at];
    const std::uint64_t end = at + 1 == parameters.size()
                                  ? starts.back()
                                  : first + element_count(parameter.shape) + gaps[at];
    std::vector<Tensor> pieces;
    auto rank = static_cast<std::size_t>(std::ranges::upper_bound(starts, first) - starts.begin());
    for (--rank; rank < flats.size() && starts[rank] < end; ++rank) {
      const std::uint64_t from = std::max(first, starts[rank]);
      pieces.push_back(
          crop(flats[rank], {{from - starts[rank]}, {std::min(end, starts[rank + 1]) - from}}));
    }
    const Flats padded = std::make_shared<const std::vector<Tensor>>(
        1, pieces.empty() ? flats.front() : concatenate(pieces));
    out.push_back({parameter.name, partitioned(parameter.shape, padded, 0, end - first)});
    first = end;
  }
}

}  // namespace

std::vector<NamedTensor> join_trained(const std::vector<std::vector<Parameter>>& groups,
                                      const std::vector<OptimizerState>& ranks) {
  const OptimizerState& first = ranks.front();
  if (first.groups.size() != groups.size() ||
      (!first.gaps.empty() &&
       !std::ranges::equal(first.gaps, groups, {}, std::ranges::size, std::ranges::size))) {
    fail(ErrorCode::corrupt,
         "the model and the optimizer have different groups of parameters. The files are from "
         "different saves; keep those of one");
  }
  std::vector<NamedTensor> joined;
  for (std::size_t group = 0; group < groups.size(); ++group) {
    std::vector<Tensor> flats;
    flats.reserve(ranks.size());
    for (const OptimizerState& rank : ranks) flats.push_back(rank.groups[group]);
    if (first.stage == 3) {
      join_cut_parameters(group, groups[group], std::move(flats), joined);
    } else {
      join_cut_group(group, groups[group],
                     first.gaps.empty() ? Shape(groups[group].size()) : first.gaps[group],
                     std::move(flats), joined);
    }
  }
  return joined;
}

Tensor join_frozen(const Shape& shape, std::vector<Tensor> parts) {
  const std::uint64_t each = divide_up(element_count(shape), parts.size());
  const DType dtype = parts.front().dtype();
  for (Tensor& part : parts) {
    if (part.dtype() != dtype || part.type().elements() != each || dtype_bits(dtype) < 8) {
      fail(ErrorCode::corrupt,
           "a rank holds {} {}, where the shape {} gives each rank {} values. The files are from "
           "different saves; keep those of one",
           dtype_name(part.dtype()), format_shape(part.shape()), format_shape(shape),
           with_commas(each));
    }
    part = reshape(part, {each});
  }
  return partitioned(shape, std::make_shared<const std::vector<Tensor>>(std::move(parts)), 0, each);
}

}  // namespace tensorkeep::deepspeed

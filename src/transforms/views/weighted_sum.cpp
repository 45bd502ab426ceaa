#include "transforms/views/weighted_sum.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/base/memory.hpp"
#include "core/base/text.hpp"
#include "core/kernels/cast.hpp"
#include "core/kernels/sum.hpp"
#include "core/tensor/held_bytes.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/cast_losses.hpp"
#include "transforms/views/long_reads.hpp"
#include "transforms/views/read_within.hpp"
#include "transforms/views/unrounded.hpp"

namespace tensorkeep {
namespace {

// The strips of all terms together. Those from the page cache stay in L2 until they are summed. A
// disk, a network and a transform are read best in longer ones.
constexpr std::uint64_t cached_terms_bytes = 384 * kib;
constexpr std::uint64_t slow_terms_bytes = 6 * mib;

std::uint64_t element_bytes(const Tensor& tensor) { return dtype_bits(tensor.dtype()) / 8; }

/// What the sum shares among all the dtypes that it is decoded to.
struct SumInputs {
  /// The terms, and then their factors.
  std::vector<Tensor> tensors;
  std::vector<std::string> files;
  bool keeps_shared;
};

class SumTensor final : public Tensor::Impl {
 public:
  SumTensor(std::shared_ptr<const SumInputs> inputs, DType dtype)
      : Impl({dtype, inputs->tensors.front().shape()}),
        inputs_(std::move(inputs)),
        terms_(inputs_->tensors.data(), inputs_->tensors.size() - 1) {
    for (const Tensor& term : terms_) bytes_per_sum_ += element_bytes(term);
  }

  void read(const Box& box, std::span<std::byte> out) const override {
    const auto read_strip = [&](const Tensor& term, std::uint64_t done,
                                std::span<std::byte> strip) {
      read_within(term, box, done, strip);
    };
    sum_in_strips(element_count(box.size), slow_terms_bytes, read_strip, out);
  }

  void read_run(std::uint64_t first, std::uint64_t count, std::span<std::byte> out) const override {
    const auto read_strip = [&](const Tensor& term, std::uint64_t done,
                                std::span<std::byte> strip) {
      const std::uint64_t offset = (first + done) * element_bytes(term);
      const auto extent = term.extent();
      if (!extent) return term.read_bytes(offset, strip);
      read_stored(*extent->source, extent->range.offset + offset, strip);
    };
    const bool is_short = count * bytes_per_sum_ <= cached_terms_bytes;
    sum_in_strips(count,
                  is_short || is_cached({first, count}) ? cached_terms_bytes : slow_terms_bytes,
                  read_strip, out);
  }

  TensorInputs inputs() const override {
    return TensorInputs::of(inputs_->tensors, TensorInputs::Use::in_step);
  }

  bool prepare() const override {
    bool is_free = true;
    for (const Tensor& term : terms_) is_free &= term.prepare();
    return is_free;
  }

 private:
  bool is_cached(Range elements) const {
    return std::ranges::all_of(terms_, [&](const Tensor& term) {
      const auto extent = term.extent();
      const std::uint64_t size = element_bytes(term);
      return extent && extent->source->depth({extent->range.offset + elements.offset * size,
                                              elements.size * size}) == 0;
    });
  }

  KeepShared kept_with(const std::vector<double>& factors) const {
    if (!inputs_->keeps_shared) return KeepShared::none;
    const double total = std::accumulate(factors.begin(), factors.end(), 0.0);
    return std::abs(total - 1) < 1e-12 ? KeepShared::all : KeepShared::infinities;
  }

  template <class ReadStrip>
  void sum_in_strips(std::uint64_t count, std::uint64_t budget, const ReadStrip& read_strip,
                     std::span<std::byte> out) const {
    // So that each term's strip starts on a page, as a direct read wants.
    constexpr std::uint64_t unit = 4096;
    const std::uint64_t step =
        std::clamp(round_down(budget / bytes_per_sum_, unit), unit, round_up(count, unit));
    const std::vector<double> factors = inputs_->tensors.back().values<double>();
    const std::uint64_t out_size = dtype_bits(type().dtype) / 8;
    const Scratch scratch(step * bytes_per_sum_);
    std::vector<Summand> summands(terms_.size());
    for (std::uint64_t done = 0; done < count; done += step) {
      poll_in_long_read();
      const std::uint64_t size = std::min(step, count - done);
      std::span<std::byte> rest = scratch.span();
      for (std::size_t index = 0; index < terms_.size(); ++index) {
        const Tensor& term = terms_[index];
        with_file(inputs_->files[index],
                  [&] { read_strip(term, done, rest.first(size * element_bytes(term))); });
        summands[index] = {term.dtype(), rest.data(), factors[index]};
        rest = rest.subspan(step * element_bytes(term));
      }
      sum_elements(summands, kept_with(factors), type().dtype, &out[done * out_size], size);
    }
  }

  std::shared_ptr<const SumInputs> inputs_;
  std::span<const Tensor> terms_;
  std::uint64_t bytes_per_sum_ = 0;
};

void check_summable(const Term& term, const Tensor& first) {
  if (!is_castable(term.tensor.dtype())) {
    fail(ErrorCode::invalid_argument,
         "a weighted sum takes F64, F32, F16, BF16 and the FP8 types, and one term is {}",
         dtype_name(term.tensor.dtype()));
  }
  if (term.tensor.shape() != first.shape()) {
    fail(ErrorCode::invalid_argument,
         "the terms of a weighted sum must have one shape, and these have {} and {}",
         format_shape(first.shape()), format_shape(term.tensor.shape()));
  }
  if (!std::isfinite(term.factor)) {
    fail(ErrorCode::invalid_argument, "the factors of a weighted sum must be finite, and one is {}",
         term.factor);
  }
}

}  // namespace

Tensor exact_values(const Tensor& tensor) {
  const auto decode = tensor.decoder();
  return decode ? decode(tensor.dtype() == DType::f64 ? DType::f64 : DType::f32) : tensor;
}

Tensor fixed_factors(std::vector<double> factors) {
  const auto owner = std::make_shared<const std::vector<double>>(std::move(factors));
  return memory_tensor({DType::f64, {owner->size()}}, {std::as_bytes(std::span(*owner)), owner});
}

Tensor mixed_tensor(Mixture mixture) {
  for (Tensor& term : mixture.terms) term = exact_values(term);
  mixture.files.resize(mixture.terms.size());
  mixture.terms.push_back(std::move(mixture.factors));
  const auto inputs = std::make_shared<const SumInputs>(
      SumInputs{std::move(mixture.terms), std::move(mixture.files), mixture.keeps_shared});
  const auto sum_as = [inputs](DType dtype) {
    check_castable(dtype);
    return Tensor(std::make_shared<SumTensor>(inputs, dtype));
  };
  // F64 is not rounded, and a cast that counts its losses would ask a decoder for F32.
  if (mixture.dtype == DType::f64) return sum_as(DType::f64);
  return unrounded(
      mixture.dtype, [sum_as, own = mixture.dtype, losses = mixture.losses](DType dtype) {
        return losses && dtype == own ? counting_cast(sum_as(DType::f32), dtype, losses)
                                      : sum_as(dtype);
      });
}

Tensor weighted_sum(const std::vector<Term>& terms) { return counting_sum(terms, nullptr); }

Tensor counting_sum(const std::vector<Term>& terms, std::shared_ptr<CastLosses> losses) {
  if (terms.empty()) fail(ErrorCode::invalid_argument, "a weighted sum needs at least one term");
  std::vector<Tensor> tensors;
  std::vector<double> factors;
  for (const Term& term : terms) {
    check_summable(term, terms.front().tensor);
    tensors.push_back(term.tensor);
    factors.push_back(term.factor);
  }
  return mixed_tensor({.terms = std::move(tensors),
                       .factors = fixed_factors(std::move(factors)),
                       .dtype = terms.front().tensor.dtype(),
                       .losses = std::move(losses)});
}

}  // namespace tensorkeep

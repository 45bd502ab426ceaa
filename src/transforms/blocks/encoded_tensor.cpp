#include "transforms/blocks/encoded_tensor.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/memory.hpp"
#include "core/kernels/cast.hpp"
#include "core/tensor/run_tensor.hpp"

namespace tensorkeep {
namespace {

// Read at once, and then encoded in pieces that stay in the first-level cache.
constexpr std::uint64_t encode_strip_bytes = 2 * mib;
constexpr std::uint64_t piece_values = 4096;

[[noreturn]] void fail_not_finite() {
  fail(ErrorCode::corrupt,
       "it holds NaN, infinite or enormous values, so the model is broken. `inspect --stats` "
       "counts them; use an earlier checkpoint");
}

/// Such a value has every bit of its exponent set.
template <class Word>
bool has_top_exponent(std::span<const std::byte> bytes, Word exponent) {
  Word found = 0;
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(Word)) {
    Word word = 0;
    std::memcpy(&word, &bytes[at], sizeof word);
    found |= static_cast<Word>((word & exponent) == exponent);
  }
  return found != 0;
}

class FiniteTensor final : public RunTensor {
 public:
  explicit FiniteTensor(Tensor input) : RunTensor(input.type()), input_(std::move(input)) {}

  void read_run(std::uint64_t first, std::uint64_t /*count*/,
                std::span<std::byte> out) const override {
    const DType dtype = type().dtype;
    input_.read_bytes(first * dtype_bits(dtype) / 8, out);
    const bool is_broken =
        dtype == DType::f64 ? has_top_exponent<std::uint64_t>(out, 0x7FFULL << 52U)
        : dtype == DType::f32
            ? has_top_exponent<std::uint32_t>(out, 0xFFU << 23U)
            : has_top_exponent<std::uint16_t>(out, dtype == DType::f16 ? 0x7C00 : 0x7F80);
    if (is_broken) fail_not_finite();
  }

  TensorInputs inputs() const override { return TensorInputs::in_step_with(input_); }

 private:
  Tensor input_;
};

class EncodedTensor final : public RunTensor {
 public:
  EncodedTensor(TensorType type, Tensor floats, Encoding encoding, std::shared_ptr<LossTally> tally)
      : RunTensor(std::move(type)),
        floats_(std::move(floats)),
        encoding_(std::move(encoding)),
        tally_(std::move(tally)),
        unit_input_(encoding_.values * dtype_bits(floats_.dtype()) / 8),
        inputs_{floats_} {
    inputs_.insert(inputs_.end(), encoding_.other_inputs.begin(), encoding_.other_inputs.end());
  }

  void read_run(std::uint64_t first, std::uint64_t /*count*/,
                std::span<std::byte> out) const override {
    const std::uint64_t unit_bytes = encoding_.bytes;
    const std::uint64_t strip_units = std::max<std::uint64_t>(1, encode_strip_bytes / unit_input_);
    for (std::uint64_t offset = first * dtype_bits(type().dtype) / 8; !out.empty();) {
      const std::uint64_t lead = offset % unit_bytes;
      const std::uint64_t units = lead == 0 ? std::min(strip_units, out.size() / unit_bytes) : 0;
      const std::uint64_t size =
          units > 0 ? units * unit_bytes : std::min<std::uint64_t>(unit_bytes - lead, out.size());
      if (units > 0) {
        encode(offset / unit_bytes, units, out.data());
      } else {
        const Scratch unit(unit_bytes);
        encode(offset / unit_bytes, 1, unit.data());
        std::copy_n(unit.data() + lead, size, out.data());
      }
      offset += size;
      out = out.subspan(size);
    }
  }

  TensorInputs inputs() const override {
    return TensorInputs::of(inputs_, TensorInputs::Use::in_step);
  }

 private:
  void encode(std::uint64_t first, std::uint64_t units, std::byte* out) const {
    const std::uint64_t step = std::max<std::uint64_t>(1, piece_values / encoding_.values);
    const std::uint64_t input_bytes = round_up(units * unit_input_, buffer_alignment);
    const Scratch scratch(input_bytes + step * encoding_.values * sizeof(float));
    floats_.read_bytes(first * unit_input_, scratch.span().first(units * unit_input_));
    std::byte* piece = scratch.data() + input_bytes;
    Loss loss;
    for (std::uint64_t done = 0; done < units; done += step) {
      const std::uint64_t count = std::min(step, units - done) * encoding_.values;
      cast_elements(floats_.dtype(), scratch.data() + done * unit_input_, DType::f32, piece, count);
      loss += encoding_.encode(first + done, {reinterpret_cast<float*>(piece), count},
                               out + done * encoding_.bytes);
    }
    if (!std::isfinite(loss.squared_values)) fail_not_finite();
    if (!std::isfinite(loss.squared_error)) {
      fail(ErrorCode::unsupported, "its values are too large for the type. Choose BF16 or F32");
    }
    if (tally_) tally_->add(loss);
  }

  Tensor floats_;
  Encoding encoding_;
  std::shared_ptr<LossTally> tally_;
  std::uint64_t unit_input_;
  std::vector<Tensor> inputs_;
};

}  // namespace

void LossTally::add(const Loss& loss) {
  const std::scoped_lock lock(mutex_);
  total_ += loss;
}

Loss LossTally::total() const {
  const std::scoped_lock lock(mutex_);
  return total_;
}

Tensor encoded_tensor(TensorType type, Tensor floats, Encoding encoding,
                      std::shared_ptr<LossTally> tally) {
  // A sum or a decoded weight is not rounded to its own dtype first.
  if (const auto decode = floats.decoder()) floats = decode(DType::f32);
  return Tensor(std::make_shared<EncodedTensor>(std::move(type), std::move(floats),
                                                std::move(encoding), std::move(tally)));
}

Tensor finite_only(const Tensor& tensor) {
  return is_wide_float(tensor.dtype()) ? Tensor(std::make_shared<FiniteTensor>(tensor)) : tensor;
}

}  // namespace tensorkeep

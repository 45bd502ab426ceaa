#include "models/gguf/output_importance.hpp"

#include <algorithm>

#include "tensorkeep/transform.hpp"

namespace tensorkeep {

OutputImportance::OutputImportance(const TensorMap& tensors)
    : is_tied_(tensors.find("output.weight") == nullptr) {
  const Tensor* norm = tensors.find("output_norm.weight");
  if (norm != nullptr && is_wide_float(norm->dtype()) && norm->bytes() > 0) norm_ = *norm;
}

std::shared_ptr<const std::vector<float>> OutputImportance::of(std::string_view name,
                                                               const Shape& shape) const {
  if (name != (is_tied_ ? "token_embd.weight" : "output.weight")) return nullptr;
  if (!norm_ || shape.size() != 2 || norm_->shape() != Shape{shape[1]}) return nullptr;
  std::vector<float> squares = cast(*norm_, DType::f32).values<float>();
  for (float& each : squares) {
    each *= each;
    // Also for NaN, which is reported as the norm is written.
    if (!(each < 1e30F)) return nullptr;
  }
  // The columns that the norm silences still matter to the embeddings, so all get the median too.
  std::vector<float> ranked = squares;
  const auto median = ranked.begin() + std::ssize(ranked) / 2;
  std::ranges::nth_element(ranked, median);
  for (float& each : squares) each += *median;
  return std::make_shared<const std::vector<float>>(std::move(squares));
}

}  // namespace tensorkeep

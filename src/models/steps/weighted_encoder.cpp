#include "models/steps/weighted_encoder.hpp"

#include <algorithm>

#include "core/base/fail.hpp"
#include "core/base/interruption.hpp"
#include "core/base/text.hpp"
#include "core/tensor/run_tensor.hpp"
#include "models/gguf/type_mix.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/blocks/block_tensor.hpp"

namespace tensorkeep {
namespace {

/// `encoded_blocks`, but the importance is in memory only while the weight is being read.
class WeightedBlocks final : public RunTensor {
 public:
  WeightedBlocks(Tensor floats, const BlockType& blocks, std::shared_ptr<LossTally> tally,
                 std::shared_ptr<const ImportanceMatrix> matrix,
                 const ImportanceMatrix::Entry& entry)
      : RunTensor({DType::u8, {blocks.size_of(floats.shape())}}),
        floats_(std::move(floats)),
        blocks_(blocks),
        tally_(std::move(tally)),
        matrix_(std::move(matrix)),
        entry_(entry) {}

  void read_run(std::uint64_t first, std::uint64_t /*count*/,
                std::span<std::byte> out) const override {
    encoded_blocks(floats_, blocks_, tally_, matrix_->values_of(entry_)).read_bytes(first, out);
  }
  TensorInputs inputs() const override { return TensorInputs::in_step_with(floats_); }

 private:
  Tensor floats_;
  const BlockType& blocks_;
  std::shared_ptr<LossTally> tally_;
  std::shared_ptr<const ImportanceMatrix> matrix_;
  const ImportanceMatrix::Entry& entry_;
};

/// One for each column of each matrix in the tensor.
std::uint64_t importance_size(const Shape& shape) {
  const std::uint64_t rows = shape.size() >= 2 ? shape[shape.size() - 2] : 1;
  return rows > 0 ? element_count(shape) / rows : 0;
}

/// Without a matrix, the other file types give the bytes that earlier releases gave.
bool is_coarse(const FileType* type) {
  return type != nullptr && (type->name.starts_with("IQ") || type->base == BlockId::q2_k ||
                             type->base == BlockId::q3_k);
}

void note_first_of(Draft& draft, const std::vector<std::string>& names, std::string_view remark) {
  if (names.empty()) return;
  draft.left_alone.push_back(
      {names.front(), names.size() == 1 ? std::string(remark)
                                        : fmt::format("{}. The same holds for {} more", remark,
                                                      with_commas(names.size() - 1))});
}

}  // namespace

WeightedEncoder::WeightedEncoder(std::shared_ptr<const ImportanceMatrix> matrix,
                                 const TensorMap& tensors, const FileType* file_type)
    : matrix_(std::move(matrix)), file_type_(file_type), output_(tensors) {
  if (matrix_) with_file(matrix_->file().name, [&] { check_fit(tensors); });
}

void WeightedEncoder::check_fit(const TensorMap& tensors) {
  for (const auto& pair : matrix_->entries()) {
    const Tensor* tensor = tensors.find(pair.first);
    // Some matrices have an entry of another size for the embeddings, which llama.cpp passes over.
    const bool is_fit = tensor != nullptr && importance_size(tensor->shape()) == pair.second.values;
    if (tensor == nullptr || (!is_fit && pair.first.ends_with("token_embd.weight"))) {
      entries_without_tensor_.push_back(pair.first);
      continue;
    }
    with_tensor(pair.first, [&] {
      if (!is_fit) {
        fail(ErrorCode::invalid_argument,
             "the importance matrix has {} values for this tensor, and its shape {} calls for {}. "
             "Use a matrix that was made for this model",
             with_commas(pair.second.values), format_shape(tensor->shape()),
             with_commas(importance_size(tensor->shape())));
      }
      InterruptionScope::poll();
      matrix_->values_of(pair.second);
    });
  }
  if (entries_without_tensor_.size() < matrix_->entries().size()) return;
  fail(ErrorCode::invalid_argument,
       "no entry of the importance matrix, such as {}, names a tensor of the GGUF model. Use a "
       "matrix that was made for this model",
       quote(entries_without_tensor_.front()));
}

Tensor WeightedEncoder::encode(const std::string& name, const Tensor& floats, const BlockType& type,
                               std::shared_ptr<LossTally> tally) {
  const bool is_wanted = matrix_ && uses_importance(type.id);
  const ImportanceMatrix::Entry* entry = is_wanted ? matrix_->find(name) : nullptr;
  if (entry != nullptr && entry->values == importance_size(floats.shape())) {
    is_used_ = true;
    if (entry->counts.size() > 1 && std::ranges::count(entry->counts, 0.0F) > 0)
      tensors_with_idle_experts_.push_back(name);
    const Shape& shape = floats.shape();
    const Shape stacked{entry->values / shape.back(), shape[shape.size() - 2], shape.back()};
    return Tensor(std::make_shared<WeightedBlocks>(
        shape.size() > 3 ? reinterpret(floats, {floats.dtype(), stacked}) : floats, type,
        std::move(tally), matrix_, *entry));
  }
  if (needs_importance(name, type.id, file_type_)) {
    if (matrix_) {
      fail(ErrorCode::invalid_argument,
           "{} needs an importance matrix, and {} has no entry for {}. Use a matrix that covers "
           "it, or give it another type, as with --dtype-for {}=Q4_K",
           type.name, quote(matrix_->file().name), quote(name), printable(name));
    }
    fail(ErrorCode::invalid_argument,
         "this tensor would be {}, which needs an importance matrix. Make one with llama-imatrix "
         "and give it with --imatrix, or choose a type that needs none, such as Q2_K or IQ3_S",
         type.name);
  }
  if (is_wanted && !is_vocabulary_matrix(name)) tensors_without_entry_.push_back(name);
  const bool may_guess = uses_importance(type.id) && (matrix_ || is_coarse(file_type_));
  return encoded_blocks(floats, type, std::move(tally),
                        may_guess ? output_.of(name, floats.shape()) : nullptr);
}

void WeightedEncoder::finish(Draft& draft) const {
  if (!matrix_) return;
  note_first_of(
      draft, entries_without_tensor_,
      "this entry of the importance matrix is not used, as no tensor of the model fits it");
  note_first_of(
      draft, tensors_without_entry_,
      "the importance matrix has no entry for this tensor, so all its columns count alike");
  note_first_of(draft, tensors_with_idle_experts_,
                "some experts of this tensor never ran while the importance matrix was made, so "
                "all their columns count alike");
  if (is_used_) return;
  draft.left_alone.push_back(
      {matrix_->file().name,
       "this importance matrix has no effect, as no tensor that it covers is encoded in a type "
       "that uses one"});
}

}  // namespace tensorkeep

#include "models/steps/type_chooser.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/gguf/unquantized.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/blocks/block_tensor.hpp"

namespace tensorkeep {
namespace {

constexpr std::size_t max_name_bytes = 63;
constexpr std::size_t max_rank = 4;

const BlockType& type_of_rule(const DTypeRule& rule) {
  if (rule.gguf_type.empty()) return block_type(float_file_type(rule.dtype).base);
  std::vector<std::string_view> names;
  for (const BlockType& type : block_types()) {
    if (!type.can_encode) continue;
    if (lower_case(type.name) == lower_case(rule.gguf_type)) return type;
    names.push_back(type.name);
  }
  fail(ErrorCode::invalid_argument, "tensors cannot be written as {}. For {}, use one of {}",
       quote(rule.gguf_type), quote(rule.pattern), fmt::join(names, ", "));
}

void encode_as(Weight& weight, const BlockType& type, bool may_be_infinite,
               WeightedEncoder& encoder) {
  if (weight.encoding && weight.encoding->scheme == type.name) return;
  weight.encoding.reset();
  Part& part = weight.parts.front();
  const Tensor input = part.tensor;
  if (type.dtype == input.dtype()) {
    // A mask of another program's model may hold infinities.
    if (!may_be_infinite) part.tensor = finite_only(input);
  } else if (input.bytes() == 0) {
    part.tensor = memory_tensor({type.dtype.value_or(DType::f32), input.shape()}, {});
  } else if (type.dtype) {
    part.tensor = reinterpret(encoded_blocks(input, type, nullptr), {*type.dtype, input.shape()});
  } else {
    part.tally = std::make_shared<LossTally>();
    const Tensor blocks = encoder.encode(part.name(), input, type, part.tally);
    part.tensor = decoded_blocks(blocks, type, input.shape());
    weight.encoding = {
        .name = part.name(),
        .scheme = std::string(type.name),
        .type = part.tensor.type(),
        .decode = [values = part.tensor](DType dtype) { return cast(values, dtype); },
        .blocks = blocks};
  }
}

}  // namespace

TypeChooser::TypeChooser(const FileType* file_type, bool is_from_gguf,
                         const QuantizeOptions& options, OldBlockTypes& old_types)
    : file_type_(file_type),
      is_from_gguf_(is_from_gguf),
      old_types_(old_types),
      kept_(options.keep_float),
      rules_(options.dtype_for) {
  for (const DTypeRule& rule : options.dtype_for) {
    if (!rule.gguf_type.empty()) type_of_rule(rule);
  }
}

void TypeChooser::place(Weight& weight, const BlockType* mixed,
                        const std::vector<std::string>& names, WeightedEncoder& encoder) {
  if (weight.name().size() > max_name_bytes ||
      weight.parts.front().tensor.shape().size() > max_rank) {
    fail(ErrorCode::unsupported, "llama.cpp takes names of up to {} bytes, and up to {} dimensions",
         max_name_bytes, max_rank);
  }
  const bool may_be_infinite = is_from_gguf_ && (mixed == nullptr || file_type_ == nullptr);
  encode_as(weight, choose(weight, mixed, names), may_be_infinite, encoder);
}

const BlockType& TypeChooser::choose(const Weight& weight, const BlockType* mixed,
                                     const std::vector<std::string>& names) {
  const Tensor& tensor = weight.parts.front().tensor;
  const bool is_kept_float = kept_.has(names) && mixed != nullptr && file_type_ != nullptr;
  // With no file type, the model may be another program's, whose matrices have other names.
  const bool takes_rules =
      mixed != nullptr || is_large_unquantized(weight.name()) ||
      (file_type_ == nullptr && tensor.shape().size() > 1 && is_wide_float(tensor.dtype()));
  const DTypeRule* rule = takes_rules ? rules_.find_rule(names, mixed != nullptr) : nullptr;
  if (!takes_rules) rules_.pass_over(names);
  if (rule != nullptr) {
    const BlockType& asked = type_of_rule(*rule);
    if (tensor.shape().back() % asked.values == 0) return asked;
    fail(ErrorCode::invalid_argument,
         "the pattern {} asks for {}, but rows of {} values are not whole blocks of {}. Choose {}",
         quote(rule->pattern), asked.name, with_commas(tensor.shape().back()), asked.values,
         tensor.shape().back() % 32 == 0 ? "a type with blocks of 32, such as Q8_0 or IQ4_NL"
                                         : "a float type");
  }
  if (const BlockType* old = file_type_ == nullptr ? old_types_.find(weight, names) : nullptr)
    return *old;
  if (mixed == nullptr || file_type_ == nullptr || is_kept_float)
    return own_type(weight, is_kept_float);
  if (is_from_gguf_ || !weight.encoding) return *mixed;

  // Encoding a model's own codes again would only add to their error.
  const BlockType& own = own_type(weight, false);
  if (&own != mixed && !kept_blocks_) {
    kept_blocks_ = {
        weight.name(),
        fmt::format("this weight and the others that the input has in {} keep that type "
                    "in a {} file. --dtype-for can give them another",
                    own.name, file_type_->name)};
  }
  return own;
}

/// What a tensor gets that the file's type does not cover.
const BlockType& TypeChooser::own_type(const Weight& weight, bool is_kept_float) const {
  const DType dtype = weight.parts.front().tensor.dtype();
  const bool wants_floats = file_type_ != nullptr && block_type(file_type_->base).dtype;
  const bool is_float = is_kept_float || (is_from_gguf_ && wants_floats);
  if (weight.encoding && weight.encoding->blocks && !is_float)
    return *std::ranges::find(block_types(), weight.encoding->scheme, &BlockType::name);
  if (wants_floats && file_type_->base == BlockId::f32 && is_wide_float(dtype))
    return block_type(BlockId::f32);
  const BlockType* own = plain_block_type(dtype);
  const bool may_be_half = is_float || is_large_unquantized(weight.name());
  return own != nullptr && (is_from_gguf_ || (may_be_half && own->bytes == 2))
             ? *own
             : block_type(BlockId::f32);
}

void TypeChooser::finish(Draft& draft) const {
  kept_.check_used();
  rules_.report_unused(draft);
  old_types_.report(draft);
  if (kept_blocks_) draft.changed.push_back(*kept_blocks_);
}

}  // namespace tensorkeep

#include "formats/onnx/weights.hpp"

#include <algorithm>
#include <utility>

#include "core/base/content_fault.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "formats/onnx/float_names.hpp"

namespace tensorkeep::onnx {
namespace {

/// Quantizers store a single number again for each node that uses it.
bool is_same_part(const std::optional<NamedTensor>& one, const std::optional<NamedTensor>& other) {
  if (!one || !other) return !one && !other;
  if (one->name == other->name) return true;
  if (one->tensor.type() != other->tensor.type() || one->tensor.type().elements() != 1)
    return false;
  const auto bytes_of = [](const Tensor& tensor) {
    return reinterpret(tensor, {DType::u8, {tensor.bytes()}}).values<std::uint8_t>();
  };
  return bytes_of(one->tensor) == bytes_of(other->tensor);
}

}  // namespace

WeightList::Found& WeightList::found_for(const NamedTensor& codes, DType dtype,
                                         const Shape& shape) {
  const auto [position, is_new] = positions_.emplace(codes.name, found_.size());
  if (is_new) found_.push_back({{codes.name}, dtype, WeightLayout(shape)});
  return found_[position->second];
}

WeightLayout* WeightList::add(const Operands& given, const Shape& shape) {
  const DType dtype = given.scale.tensor.dtype();
  if ((!is_wide_float(dtype) && dtype != DType::f8_e8m0) ||
      is_wide_float(given.codes.tensor.dtype()))
    return nullptr;
  Found& weight = found_for(given.codes, is_wide_float(dtype) ? dtype : DType::f32, shape);
  weight.parts.push_back(given.scale.name);
  for (const auto& part : {given.zero, given.groups}) {
    if (part) weight.parts.push_back(part->name);
  }
  return &weight.layout;
}

WeightLayout* WeightList::add_bias(const NamedTensor& codes, DType dtype) {
  if (!is_wide_float(dtype) || is_wide_float(codes.tensor.dtype())) return nullptr;
  return &found_for(codes, dtype, codes.tensor.shape()).layout;
}

void WeightList::add_reading(std::string_view operation, const Operands& given,
                             const std::function<Reading()>& read, std::optional<DType> dtype) {
  Found& weight = found_[positions_.at(given.codes.name)];
  try {
    Reading reading = read();
    if (!weight.reading) {
      weight.reading = std::move(reading);
      weight.operands = given;
      weight.dtype = dtype.value_or(weight.dtype);
    } else if (reading.settings != weight.reading->settings ||
               reading.decode(DType::f32).shape() != weight.layout.shape() ||
               !is_same_part(given.scale, weight.operands->scale) ||
               !is_same_part(given.zero, weight.operands->zero) ||
               !is_same_part(given.groups, weight.operands->groups)) {
      refuse(operation, given.codes.name, "another operator scales them differently");
    }
  } catch (const Error& error) {
    if (!is_fault_of_content(error)) throw;
    refuse(operation, given.codes.name, error.cause());
  }
}

void WeightList::require(std::string_view operation, const std::string& codes) {
  required_.emplace(codes, abbreviate(operation, 80));
}

void WeightList::refuse(std::string_view operation, const std::string& codes,
                        std::string_view cause) {
  std::optional<Error>& fault = out_.checkpoint().quantization_fault;
  if (fault) return;
  fault = make_error(ErrorCode::unsupported,
                     "the codes{} cannot be dequantized: {}. Take the tensors as they are stored, "
                     "or get the float model",
                     operation.empty() ? "" : " of the operator " + quote(operation), cause);
  if (!codes.empty()) fault->in_tensor(codes);
}

/// A name that is taken keeps more of its ending.
Packing::FloatForm WeightList::float_form(const Found& weight,
                                          std::set<std::string>& given_names) const {
  const std::string& codes = weight.parts.front();
  const auto claim = [&](const std::string& name) {
    return out_.checkpoint().tensors.find(name) == nullptr && name != "__metadata__" &&
           given_names.insert(name).second;
  };
  const bool is_transposed = weight.reading->is_transposed;
  const std::string name = float_name(codes);
  const std::string original = untransposed_name(name);
  if (original != name && weight.layout.shape().size() == 2 && !has(original + "_quantized") &&
      claim(original))
    return {codes, original, !is_transposed};
  return {codes, claim(name) ? name : codes, is_transposed, from_gemms_.contains(codes)};
}

void WeightList::finish(const std::set<std::string>& activation_scales) {
  std::set<std::string_view> explained;
  for (const Found& weight : found_) {
    if (weight.reading) explained.insert(weight.parts.begin(), weight.parts.end());
  }
  for (const auto& [codes, operation] : required_) {
    if (!explained.contains(codes))
      refuse(operation, codes, "their scales or their layout are not known");
  }
  for (const Found& weight : found_) {
    if (!weight.reading) refuse("", weight.parts.front(), "no known operator takes them");
  }
  const auto others = std::make_shared<std::vector<Tensor>>();
  for (const std::string& name : activation_scales)
    others->push_back(out_.checkpoint().tensors.at(name));

  // A quantizer that marks one matrix as transposed marks them all.
  const auto is_marked = [](const std::string& codes) {
    return untransposed_name(float_name(codes)) != float_name(codes);
  };
  if (std::ranges::any_of(from_gemms_, is_marked)) from_gemms_.clear();

  std::set<std::string> given_names;
  for (Found& weight : found_) {
    std::set<std::string> listed;
    std::erase_if(weight.parts, [&](const auto& part) { return !listed.insert(part).second; });
    const Decode undecoded = [](DType /*dtype*/) -> Tensor {
      fail(ErrorCode::unsupported, "it can only be taken as it is stored");
    };
    out_.add_quantized("ONNX codes", weight.parts, {weight.dtype, weight.layout.shape()},
                       weight.reading ? weight.reading->decode : undecoded, weight.layout);
    std::shared_ptr<const Packing>& added = out_.checkpoint().quantized.back().packing;
    Packing packing = *added;
    if (weight.reading) packing.float_form = float_form(weight, given_names);
    packing.activation_scales = others;
    added = std::make_shared<Packing>(std::move(packing));
  }
}

}  // namespace tensorkeep::onnx

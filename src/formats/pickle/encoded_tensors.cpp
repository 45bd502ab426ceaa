#include "formats/pickle/encoded_tensors.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/content_fault.hpp"
#include "core/base/dtype_names.hpp"
#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "formats/numbers.hpp"
#include "formats/torch/quantized_tensor.hpp"
#include "formats/torch/sparse_tensor.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/unrounded.hpp"

namespace tensorkeep::pickle {
namespace {

constexpr std::string_view quantized_maker = "torch._utils._rebuild_qtensor";
constexpr std::string_view sparse_maker = "torch._utils._rebuild_sparse_tensor";
constexpr unsigned max_subclass_depth = 8;
constexpr std::size_t max_attributes = 64;

bool is_from_torchao(std::string_view type) { return type.starts_with("torchao."); }

std::string_view class_name(std::string_view type) { return type.substr(type.rfind('.') + 1); }

/// A later cast then rounds only once.
Tensor castable(const Tensor& values) {
  if (!is_wide_float(values.dtype())) return values;
  return unrounded(values.dtype(), [values](DType dtype) { return cast(values, dtype); });
}

/// Codes of 4 and 2 bits are one stream through all rows.
Tensor codes_in(const torch::Storage& storage, const torch::View& view) {
  const std::string_view dtype = storage.type.dtype;
  if (dtype == "qint8" || dtype == "quint8" || dtype == "qint32")
    return view_of(storage, dtype.substr(1), view);
  if (dtype != "quint4x2" && dtype != "quint2x4") fail_field("storage of quantized codes");
  if (view.strides.size() != view.shape.size()) fail_field("strides");
  const std::uint64_t count = element_count(view.shape);
  std::uint64_t stride = 1;
  for (std::size_t d = view.shape.size(); count > 0 && d-- > 0; stride *= view.shape[d]) {
    if (view.offset != 0 || (view.shape[d] > 1 && view.strides[d] != stride))
      fail(ErrorCode::unsupported, "it is a view of {} codes. Save its `.dequantize()`", dtype);
  }
  const unsigned bits = dtype == "quint4x2" ? 4 : 2;
  return widened_integers(view_of(storage, "uint8", {0, {divide_up(count, 8 / bits)}, {1}}), bits,
                          {DType::u8, view.shape});
}

/// What `Subclass::settings` keeps of an attribute.
Shape numbers_in(std::string_view name, Value value) {
  if (const auto number = value.integer()) return {static_cast<std::uint64_t>(*number)};
  if (name == "block_size") return sizes_from(value, "block_size");
  if (name == "elem_dtype") return {value.global_name() == "torch.float4_e2m1fn_x2" ? 4U : 0U};
  if (name != "zero_point_domain") return {};
  // An enum is pickled by its value, or by its name.
  if (const auto number = value.arguments()[0].integer())
    return {static_cast<std::uint64_t>(*number)};
  const std::string_view member = value.arguments()[1].text();
  return {member == "INT" ? 1U : member == "FLOAT" ? 2U : member == "NONE" ? 3U : 0U};
}

bool is_column_major(Value tensor) {
  const Value strides = tensor.arguments()[3];
  return strides.size() >= 2 &&
         strides[strides.size() - 2].integer() < strides[strides.size() - 1].integer();
}

}  // namespace

EncodedReader::EncodedReader(TensorReader& reader, Collector& out)
    : reader_(reader),
      out_(out),
      decodes_(out.options().dequantize || out.options().decode_torch_tensors) {}

EncodedReader::Making EncodedReader::making_of(Value value) {
  Making making{maker_of(value), value.arguments(), "", value[value.size()]};
  for (unsigned depth = 0; depth < max_subclass_depth; ++depth) {
    const Value given = making.arguments;
    if (making.maker.starts_with("torch._tensor._rebuild_from_type")) {
      making = {given[0].global_name(), given[2], given[1].global_name(), given[3]};
    } else if (making.maker.starts_with("torch._utils._rebuild_parameter")) {
      making = {maker_of(given[0]), given[0].arguments(), "", making.attributes};
    } else {
      break;
    }
  }
  return making;
}

bool EncodedReader::is_encoded(Value value) {
  const Making making = making_of(value);
  return making.maker == quantized_maker || making.maker == sparse_maker ||
         (is_from_torchao(making.type) && making.maker.ends_with("._rebuild_wrapper_subclass"));
}

Tensor EncodedReader::read(Value value) {
  activation_scales_.clear();
  const Making making = making_of(value);
  if (decodes_) return decode(making);
  try {
    decode(making);
  } catch (const Error& error) {
    // Damage in a tensor that is not wanted must not keep the others from being read.
    if (!is_fault_of_content(error) || error.code() == ErrorCode::unsupported) throw;
  }
  fail(ErrorCode::unsupported, "it is {}. Add --dequantize to read it {}",
       making.maker == sparse_maker      ? "a sparse tensor"
       : making.maker == quantized_maker ? "a quantized torch tensor"
                                         : "a quantized torchao " + quote(class_name(making.type)),
       making.maker == sparse_maker ? "dense" : "as floats");
}

Tensor EncodedReader::decode(const Making& making) {
  if (making.maker == quantized_maker) return castable(quantized(making.arguments));
  if (making.maker == sparse_maker) return castable(sparse(making.arguments));
  const torch::DecodeFloats floats = subclass(making, 0);
  const DType dtype = dtype_called(dtype_name_from(making.arguments[1]));
  if (!is_wide_float(dtype)) {
    fail(ErrorCode::unsupported, "it is a torchao tensor of {}, not of floats. Save a plain tensor",
         dtype_name(dtype));
  }
  return unrounded(dtype, [floats](DType wanted) {
    return is_wide_float(wanted) ? floats(wanted) : cast(floats(DType::f32), wanted);
  });
}

Tensor EncodedReader::quantized(Value arguments) {
  const torch::View view{size_from(arguments[1], "offset"), sizes_from(arguments[2], "shape"),
                         sizes_from(arguments[3], "strides")};
  const Value given = arguments[4];
  const std::string scheme = given[0].global_name();
  torch::Quantizer quantizer;
  if (scheme == "torch.per_tensor_affine") {
    if (!given[1].real() || !given[2].integer()) fail_field("scale or zero point");
    quantizer = {*given[1].real(), *given[2].integer()};
  } else if (scheme == "torch.per_channel_affine" ||
             scheme == "torch.per_channel_affine_float_qparams") {
    if (!is_tensor(given[1]) || !is_tensor(given[2])) {
      fail(ErrorCode::unsupported,
           "its scales are lists, as before torch 1.6. Load it, and save it again");
    }
    quantizer.channels = {reader_.read(given[1]), reader_.read(given[2]),
                          size_from(given[3], "axis")};
  } else {
    fail(ErrorCode::unsupported,
         "it is quantized as {}, which is not known. Save its `.dequantize()`", quote(scheme));
  }
  return torch::dequantized(codes_in(reader_.storage(arguments[0]), view), std::move(quantizer));
}

Tensor EncodedReader::sparse(Value arguments) {
  const Value named = arguments[0];
  // TorchScript numbers its layouts, and lists the size and `requires_grad` before the parts.
  const auto number = named.integer();
  const std::string layout = number == 1   ? "torch.sparse_coo"
                             : number == 2 ? "torch.sparse_csr"
                             : named.kind() == Kind::global
                                 ? named.global_name()
                                 : std::string(named.arguments()[0].text());
  const bool is_coo = layout == "torch.sparse_coo";
  if (!is_coo && layout != "torch.sparse_csr" && layout != "torch.sparse_csc" &&
      layout != "torch.sparse_bsr" && layout != "torch.sparse_bsc")
    fail(ErrorCode::unsupported, "its sparse layout {} is not known. Save it dense", quote(layout));
  const Value data = number ? arguments : arguments[1];
  const std::size_t indices = (number ? 3 : 0) + (is_coo ? 0 : 1);
  torch::SparseParts parts{sizes_from(data[number ? 1 : indices + 2], "shape"),
                           reader_.read(data[indices + 1]), reader_.read(data[indices])};
  if (!is_coo) parts.starts = reader_.read(data[indices - 1]);
  parts.compresses_columns = layout.ends_with('c');
  parts.has_blocks = layout.starts_with("torch.sparse_b");

  std::uint64_t stored = 0;
  for (const ModelFile& file : out_.files()) stored += file.bytes;
  const std::uint64_t most = out_.options().max_bytes.value_or(expansion_allowance(stored));
  for (const std::uint64_t bytes :
       {parts.values.bytes(), parts.indices.bytes(), parts.starts ? parts.starts->bytes() : 0}) {
    if (bytes > most - sparse_bytes_) {
      fail(ErrorCode::limit_exceeded,
           "its sparse values and indices take more than {}, far more than the file's size. If you "
           "trust the file, raise the limit with --max-bytes, or --limit expansion=N",
           format_bytes(most));
    }
    sparse_bytes_ += bytes;
  }
  return torch::densified(parts, out_.files().empty() ? "" : out_.files().front().name);
}

void EncodedReader::take_attributes(Value attributes, std::string_view except,
                                    torch::Subclass& out) {
  if (attributes.kind() != Kind::dict || attributes.pair_count() > max_attributes)
    fail_field("attributes");
  for (std::size_t index = 0; index < attributes.pair_count(); ++index) {
    const std::string name = torch::attribute_name(attributes.key(index).text());
    const Value value = attributes.value(index);
    if (value.kind() == Kind::none || name == except) continue;
    if (!is_tensor(value)) {
      out.settings.insert_or_assign(name, numbers_in(name, value));
      continue;
    }
    out.tensors.insert_or_assign(name, reader_.read(value));
    if (name.starts_with("act_") && name != "act_pre_scale") activation_scales_.push_back(name);
  }
}

torch::DecodeFloats EncodedReader::subclass(const Making& making, unsigned depth) {
  if (depth > max_subclass_depth) fail_field("data, only wrappers of itself");
  const std::string kind(class_name(making.type));
  const Value attributes = making.attributes;
  const bool is_pre_scaled = kind == "WeightTensorWithLinearActivationScaleMetadata";
  if (is_pre_scaled || kind == "LinearActivationQuantizedTensor" ||
      kind == "WeightTensorWithLinearActivationQuantizationMetadata") {
    const Value inner = entry_of(attributes, "original_weight_tensor");
    const Making wrapped = making_of(inner);
    torch::DecodeFloats floats =
        is_from_torchao(wrapped.type)
            ? subclass(wrapped, depth + 1)
            : [values = reader_.read(inner)](DType dtype) { return cast(values, dtype); };
    const Value scale = entry_of(attributes, "scale");
    if (is_pre_scaled) return torch::with_columns_scaled(floats, reader_.read(scale), true);
    for (const char* name : {"scale", "zero_point"}) {
      if (is_tensor(entry_of(attributes, name))) activation_scales_.emplace_back(name);
    }
    return floats;
  }

  torch::Subclass tensor{.kind = kind, .shape = sizes_from(making.arguments[2], "shape")};
  std::string_view layout_key;
  if (kind == "AffineQuantizedTensor") {
    layout_key = is_tensor(entry_of(attributes, "tensor_impl")) ? "tensor_impl" : "layout_tensor";
    const Making layout = making_of(entry_of(attributes, layout_key));
    tensor.kind = class_name(layout.type);
    torch::check_subclass(tensor.kind);
    take_attributes(layout.attributes, {}, tensor);
  }
  torch::check_subclass(tensor.kind);
  take_attributes(attributes, layout_key, tensor);
  // The blocks of a transposed one run down its columns, and nothing else says so.
  if ((kind == "MXTensor" || kind == "NVFP4Tensor") &&
      is_column_major(entry_of(attributes, "qdata")))
    fail(ErrorCode::unsupported, "it is a transposed torchao {}. Dequantize it with torchao", kind);
  return torch::subclass_decoder(tensor);
}

}  // namespace tensorkeep::pickle

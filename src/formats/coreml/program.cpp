#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <numeric>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "formats/coreml/decoding.hpp"
#include "formats/coreml/parts.hpp"
#include "formats/coreml/values.hpp"
#include "formats/numbers.hpp"

namespace tensorkeep::coreml {
namespace {

// The numbers of fields in MIL.proto.
namespace entry_field {
constexpr std::uint32_t key = 1, value = 2;
}
namespace program_field {
constexpr std::uint32_t functions = 2;
}
namespace function_field {
constexpr std::uint32_t opset = 2, blocks = 3;
}
namespace block_field {
constexpr std::uint32_t operations = 3;
}
namespace operation_field {
constexpr std::uint32_t type = 1, inputs = 2, outputs = 3, blocks = 4, attributes = 5;
}
namespace argument_field {
constexpr std::uint32_t bindings = 1, bound_name = 1, bound_value = 2;
}

/// An operation's inputs and attributes. One that another operation gives is there, and empty.
class Arguments {
 public:
  void set(const std::string& key, std::optional<Value> value) { all_[key] = std::move(value); }
  bool has(const std::string& key) const { return all_.contains(key); }

  const Value& value(const std::string& key) const {
    const auto found = all_.find(key);
    if (found != all_.end()) {
      if (const std::optional<Value>& stored = found->second) return *stored;
    }
    fail(ErrorCode::unsupported, "its {} is not stored with it, but computed", key);
  }
  const Tensor& operator[](const std::string& key) const { return value(key).tensor; }
  NamedTensor entry(const std::string& key) const { return {value(key).name, value(key).tensor}; }

  std::size_t axis(const std::string& key, std::size_t rank) const {
    const Tensor& axis = (*this)[key];
    if (axis.bytes() != sizeof(std::int32_t)) fail(ErrorCode::corrupt, "its {} is no number", key);
    const std::int64_t index = axis.values<std::int32_t>().front();
    return static_cast<std::size_t>(index < 0 ? index + static_cast<std::int64_t>(rank) : index);
  }

  /// Before iOS 18, narrow integers are packed into plain bytes, and their shape is an argument.
  Tensor unpacked(const std::string& key, unsigned bits) const {
    const auto sizes = (*this)["shape"].values<std::uint32_t>();
    const TensorType type{DType::u8, checked_shape({sizes.begin(), sizes.end()})};
    return bits == 8 ? shaped((*this)[key], type) : widened_integers((*this)[key], bits, type);
  }

  /// The names of the tensors, from that of `first`.
  std::vector<std::string> parts(const std::string& first) const {
    std::vector<std::string> names;
    for (const auto& [key, stored] : all_) {
      if (stored) names.insert(key == first ? names.begin() : names.end(), stored->name);
    }
    return names;
  }

 private:
  std::map<std::string, std::optional<Value>> all_;
};

using Cache = std::shared_ptr<DecodeCache>;

struct Planned {
  Decode decode;
  WeightLayout layout;
};

Planned plan_affine(const Arguments& given, const Cache& cache) {
  const Tensor& codes = given["quantized_data"];
  const std::size_t axis = given.axis("axis", codes.shape().size());
  return {scaled(codes, along_axis(given["scale"], codes.shape(), axis),
                 along_axis(given["zero_point"], codes.shape(), axis), std::nullopt, cache),
          scaled_layout(given.entry("quantized_data"),
                        {given.entry("scale"), given.entry("zero_point")}, axis)};
}

Planned plan_blockwise(const Arguments& given, const Cache& cache) {
  const auto zeros = given.has("offset") ? std::optional(given["offset"]) : std::nullopt;
  std::vector<NamedTensor> numbers{given.entry("scale")};
  if (zeros) numbers.push_back(given.entry("offset"));
  return {scaled(given["data"], given["scale"], zeros, std::nullopt, cache),
          scaled_layout(given.entry("data"), numbers, std::nullopt)};
}

/// The bits of an index into the one table of an operation from before iOS 18.
unsigned index_bits(const Tensor& table) {
  return static_cast<unsigned>(std::countr_zero(table.type().elements()));
}

/// The argument `shape` of such an operation.
Tensor shape_argument(const Shape& shape) {
  const std::vector<std::uint32_t> sizes(shape.begin(), shape.end());
  return memory_tensor({DType::u32, {sizes.size()}},
                       Bytes::of(std::string(as_text(std::as_bytes(std::span(sizes))))));
}

Planned plan_packed_table(const Arguments& given) {
  const Tensor& table = given["lut"];
  const unsigned bits = index_bits(table);
  if (bits < 1 || bits > 8 || table.shape() != Shape{1U << bits})
    fail(ErrorCode::corrupt, "its table has the shape {}", format_shape(table.shape()));
  const Tensor indices = given.unpacked("indices", bits);
  WeightLayout layout(indices.shape());
  const unsigned common = std::gcd(bits, 8U);
  layout.add_codes(given.entry("indices"), {8 / common, bits / common});
  layout.add_description(given.value("shape").name, shape_argument);
  return {looked_up(indices, single_table(table, indices.shape().size())), std::move(layout)};
}

Planned plan_table(const Arguments& given, const Cache& /*cache*/) {
  const Tensor& tables = given["lut"];
  if (given.has("shape")) return plan_packed_table(given);
  const Tensor& indices = given["indices"];
  const bool has_vectors = !tables.shape().empty() && tables.shape().back() > 1;
  const std::size_t axis = has_vectors ? given.axis("vector_axis", indices.shape().size()) : 0;
  Decode decode = looked_up(indices, tables, axis);  // checks the shapes
  return {std::move(decode), table_layout(given.entry("indices"), given.entry("lut"), axis)};
}

Planned plan_sparse(const Arguments& given, const Cache& cache) {
  const Tensor mask = given.has("shape") ? given.unpacked("mask", 1) : given["mask"];
  WeightLayout layout(mask.shape());
  layout.refuse("it is sparse");
  return {unmasked(given["nonzero_data"], mask, cache), std::move(layout)};
}

struct Compression {
  std::string_view operation;
  std::string_view scheme;
  /// The arguments that have the codes, and the dtype of the result.
  const char* codes;
  const char* floats;
  Planned (*plan)(const Arguments& given, const Cache& cache);
};

constexpr auto compressions = std::to_array<Compression>({
    {"constexpr_affine_dequantize", "linear", "quantized_data", "scale", plan_affine},
    {"constexpr_blockwise_shift_scale", "linear", "data", "scale", plan_blockwise},
    {"constexpr_lut_to_dense", "table", "indices", "lut", plan_table},
    {"constexpr_sparse_to_dense", "sparse", "nonzero_data", "nonzero_data", plan_sparse},
});

void add_compressed(const std::string& name, std::string_view operation, const Arguments& given,
                    Collector& out) {
  const auto* known = std::ranges::find(compressions, operation, &Compression::operation);
  add_decoding(out, name, [&]() -> Decoding {
    if (known == compressions.end())
      fail(ErrorCode::unsupported, "the operation {} is not applied", quote(operation));
    Planned planned = known->plan(given, out.cache());
    const bool is_packed = known->plan == plan_table && given.has("shape");
    const unsigned bits = is_packed ? index_bits(given["lut"]) : given.value(known->codes).bits;
    return {fmt::format("Core ML {} {}-bit", known->scheme, bits), given.parts(known->codes),
            given[known->floats].dtype(), std::move(planned.decode), std::move(planned.layout)};
  });
}

/// Lists the scales of an operation that decodes or quantizes, in case it makes no weight.
/// `constants` has the stored tensor behind each argument that is one.
void add_scales(std::string_view operation, const std::map<std::string, std::string>& constants,
                Collector& out) {
  const bool is_linear = operation == "quantize" || operation == "dequantize";
  if (!is_linear && !operation.starts_with("constexpr_")) return;
  const auto input = constants.find("input");
  const bool has_codes = operation == "dequantize" && input != constants.end();
  for (const char* key : {"scale", "zero_point", "offset", "lut"}) {
    if (const auto found = constants.find(key); found != constants.end())
      out.add_scale(found->second, has_codes ? input->second : "");
  }
}

struct Walker {
  std::string prefix;
  const std::string& home;
  Collector& out;
  /// The stored tensor that each `const` operation gives, by the name of its output.
  std::map<std::string, std::string> outputs = {};

  void add_block(const Message& block, unsigned depth) {
    block.for_each(block_field::operations, [&](const Message& operation) {
      add_operation(operation);
      operation.for_each(operation_field::blocks,
                         [&](const Message& inner) { add_block(inner, deeper(depth)); });
    });
  }

  void add_operation(const Message& operation) {
    const std::string type = operation.text(operation_field::type);
    const std::string name =
        prefix + stem_of(operation.has(operation_field::outputs)
                             ? operation.message(operation_field::outputs).text(1)
                             : type);
    // A cast only widens halves, which stay as they are stored.
    const bool is_cast = type == "constexpr_cast";
    const auto name_for = [&](const std::string& key) {
      const bool is_itself = (type == "const" && key == "val") || (is_cast && key == "source_val");
      return is_itself ? name : fmt::format("{}.{}", name, key);
    };
    Arguments given;
    std::map<std::string, std::string> constants;
    const auto add = [&](const std::string& key, const Message& value) {
      const std::optional<Value> added = add_value(name_for(key), value, home, out);
      if (added) constants[key] = added->name;
      if (added && name_for(key) == name) outputs[name] = added->name;
      given.set(key, added);
    };
    operation.for_each(operation_field::attributes, [&](const Message& entry) {
      const std::string key = entry.text(entry_field::key);
      if (key != "name") add(key, entry.message(entry_field::value));
    });
    operation.for_each(operation_field::inputs, [&](const Message& entry) {
      const std::string key = stem_of(entry.text(entry_field::key));
      given.set(key, std::nullopt);
      entry.message(entry_field::value).for_each(argument_field::bindings, [&](const Message& one) {
        if (one.has(argument_field::bound_value))
          return add(key, one.message(argument_field::bound_value));
        const auto found = outputs.find(prefix + stem_of(one.text(argument_field::bound_name)));
        if (found != outputs.end()) constants[key] = found->second;
      });
    });
    add_scales(type, constants, out);
    if (type.starts_with("constexpr_") && !is_cast) add_compressed(name, type, given, out);
  }
};

}  // namespace

void add_program(const std::string& prefix, const Message& program, const std::string& home,
                 Collector& out) {
  program.for_each(program_field::functions, [&](const Message& named) {
    const std::string name = stem_of(named.text(entry_field::key));
    const Message function = named.message(entry_field::value);
    const std::string own_opset = function.text(function_field::opset);
    function.for_each(function_field::blocks, [&](const Message& entry) {
      const std::string opset = entry.text(entry_field::key);
      Walker walker{prefix + (name == "main" ? "" : name + ".") +
                        (opset == own_opset ? "" : stem_of(opset) + "."),
                    home, out};
      walker.add_block(entry.message(entry_field::value), 0);
    });
  });
}

}  // namespace tensorkeep::coreml

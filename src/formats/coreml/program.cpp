#include <algorithm>
#include <array>
#include <bit>
#include <map>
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
constexpr std::uint32_t bindings = 1, bound_value = 2;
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

Decode plan_affine(const Arguments& given, const Cache& cache) {
  const Tensor& codes = given["quantized_data"];
  const std::size_t axis = given.axis("axis", codes.shape().size());
  return scaled(codes, along_axis(given["scale"], codes.shape(), axis),
                along_axis(given["zero_point"], codes.shape(), axis), std::nullopt, cache);
}

Decode plan_blockwise(const Arguments& given, const Cache& cache) {
  const auto zeros = given.has("offset") ? std::optional(given["offset"]) : std::nullopt;
  return scaled(given["data"], given["scale"], zeros, std::nullopt, cache);
}

/// The bits of an index into the one table of an operation from before iOS 18.
unsigned index_bits(const Tensor& table) {
  return static_cast<unsigned>(std::countr_zero(table.type().elements()));
}

Decode plan_table(const Arguments& given, const Cache& /*cache*/) {
  const Tensor& tables = given["lut"];
  if (given.has("shape")) {
    const unsigned bits = index_bits(tables);
    if (bits < 1 || bits > 8 || tables.shape() != Shape{1U << bits})
      fail(ErrorCode::corrupt, "its table has the shape {}", format_shape(tables.shape()));
    const Tensor indices = given.unpacked("indices", bits);
    return looked_up(indices, single_table(tables, indices.shape().size()));
  }
  const Tensor& indices = given["indices"];
  const bool has_vectors = !tables.shape().empty() && tables.shape().back() > 1;
  return looked_up(indices, tables,
                   has_vectors ? given.axis("vector_axis", indices.shape().size()) : 0);
}

Decode plan_sparse(const Arguments& given, const Cache& cache) {
  const Tensor mask = given.has("shape") ? given.unpacked("mask", 1) : given["mask"];
  return unmasked(given["nonzero_data"], mask, cache);
}

struct Compression {
  std::string_view operation;
  std::string_view scheme;
  /// The arguments that have the codes, and the dtype of the result.
  const char* codes;
  const char* floats;
  Decode (*plan)(const Arguments& given, const Cache& cache);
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
    Decode decode = known->plan(given, out.cache());
    const bool is_packed = known->plan == plan_table && given.has("shape");
    const unsigned bits = is_packed ? index_bits(given["lut"]) : given.value(known->codes).bits;
    return {fmt::format("Core ML {} {}-bit", known->scheme, bits), given.parts(known->codes),
            given[known->floats].dtype(), std::move(decode)};
  });
}

struct Walker {
  std::string prefix;
  const std::string& home;
  Collector& out;

  void add_block(const Message& block, unsigned depth) const {
    block.for_each(block_field::operations, [&](const Message& operation) {
      add_operation(operation);
      operation.for_each(operation_field::blocks,
                         [&](const Message& inner) { add_block(inner, deeper(depth)); });
    });
  }

  void add_operation(const Message& operation) const {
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
    operation.for_each(operation_field::attributes, [&](const Message& entry) {
      const std::string key = entry.text(entry_field::key);
      if (key == "name") return;
      given.set(key, add_value(name_for(key), entry.message(entry_field::value), home, out));
    });
    operation.for_each(operation_field::inputs, [&](const Message& entry) {
      const std::string key = stem_of(entry.text(entry_field::key));
      given.set(key, std::nullopt);
      entry.message(entry_field::value).for_each(argument_field::bindings, [&](const Message& one) {
        if (one.has(argument_field::bound_value))
          given.set(key,
                    add_value(name_for(key), one.message(argument_field::bound_value), home, out));
      });
    });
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
      const Walker walker{prefix + (name == "main" ? "" : name + ".") +
                              (opset == own_opset ? "" : stem_of(opset) + "."),
                          home, out};
      walker.add_block(entry.message(entry_field::value), 0);
    });
  });
}

}  // namespace tensorkeep::coreml

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"
#include "formats/code/in_formats.hpp"
#include "formats/format.hpp"
#include "formats/numbers.hpp"
#include "formats/tflite/scales.hpp"
#include "formats/tflite/sparse.hpp"

namespace tensorkeep {
namespace tflite {
namespace {

struct ElementType {
  unsigned code;
  DType dtype;
  /// For integers that are packed, and then widened to `dtype`.
  unsigned packed_bits = 0;
};

constexpr auto element_types = std::to_array<ElementType>({{0, DType::f32},
                                                           {1, DType::f16},
                                                           {2, DType::i32},
                                                           {3, DType::u8},
                                                           {4, DType::i64},
                                                           {6, DType::boolean},
                                                           {7, DType::i16},
                                                           {8, DType::c64},
                                                           {9, DType::i8},
                                                           {10, DType::f64},
                                                           {12, DType::u64},
                                                           {15, DType::u32},
                                                           {16, DType::u16},
                                                           {17, DType::i8, 4},
                                                           {18, DType::bf16},
                                                           {19, DType::i8, 2},
                                                           {20, DType::u8, 4},
                                                           {21, DType::f8_e4m3},
                                                           {22, DType::f8_e5m2}});
constexpr unsigned string_type = 5, complex128_type = 11, resource_type = 13, variant_type = 14;
constexpr unsigned fully_connected_options = 8;

unsigned type_code(const Table& tensor) { return tensor.number<std::uint8_t>(TensorSlot::type); }

ElementType element_type(const Table& tensor) {
  const unsigned code = type_code(tensor);
  const auto* found = std::ranges::find(element_types, code, &ElementType::code);
  if (found != element_types.end()) return *found;
  fail(ErrorCode::unsupported, "safetensors has no dtype for {}. Export it in another type",
       code == complex128_type ? "complex128" : fmt::format("its TFLite type {}", code));
}

std::optional<Table> quantization_of(const Table& tensor) {
  auto parameters = tensor.table(TensorSlot::quantization);
  return parameters && has_scales(*parameters) ? parameters : std::nullopt;
}

std::optional<Table> sparsity_of(const Table& tensor) {
  auto sparsity = tensor.table(TensorSlot::sparsity);
  return sparsity && sparsity->tables(SparsitySlot::levels).size() > 0 ? sparsity : std::nullopt;
}

/// A subgraph's index, and a tensor's in that.
using Position = std::pair<std::uint64_t, std::uint64_t>;

struct Constant {
  Position position;
  Table table;
  /// Its ExternalBuffer's id, or 0 if `range` is of the model's own file.
  std::uint32_t external = 0;
  Range range;
  /// In the checkpoint; empty if it is not there.
  std::string name;
  bool is_repeat = false;
};

class Importer {
 public:
  Importer(SourcePtr source, Collector& out)
      : source_(std::move(source)), out_(out), model_(flatbuffer::root(source_)) {}

  void run() {
    if (const auto version = model_.number<std::uint32_t>(ModelSlot::version); version != 3)
      fail(ErrorCode::unsupported, "its TFLite schema is version {}, not 3. Export it again",
           version);
    list_metadata();
    const Tables externals = model_.tables(ModelSlot::external_buffers);
    for (std::uint64_t at = 0; at < externals.size(); ++at)
      externals_.emplace(externals.at(at).number<std::uint32_t>(ExternalSlot::id),
                         externals.at(at));
    const Tables subgraphs = model_.tables(ModelSlot::subgraphs);
    for (std::uint64_t at = 0; at < subgraphs.size(); ++at) {
      find_constants(at, subgraphs.at(at).tables(SubgraphSlot::tensors));
      list_operators(at, subgraphs.at(at).tables(SubgraphSlot::operators));
    }
    std::vector<Constant*> stored;
    stored.reserve(constants_.size());
    for (Constant& constant : constants_) stored.push_back(&constant);
    std::ranges::stable_sort(stored, {}, [](const Constant* each) { return each->range.offset; });
    for (Constant* constant : stored) add(*constant);
    // Afterwards, so that scales take no tensor's name, and can be tensors themselves.
    for (const Constant* constant : stored) add_scales_of(*constant);
    for (const Constant& constant : constants_) {
      if (scales_.contains(constant.position) && !constant.name.empty())
        out_.add_scale(constant.name);
    }
  }

 private:
  void list_metadata() {
    if (const std::string text = model_.text(ModelSlot::description); !text.empty())
      out_.add_metadata("description", text);
    const Tables entries = model_.tables(ModelSlot::metadata);
    for (std::uint64_t at = 0; at < entries.size(); ++at) {
      const std::string name = entries.at(at).text(MetadataSlot::name);
      if (name == "COMPRESSION_METADATA") {
        fail(ErrorCode::unsupported,
             "its weights are compressed for TFLite Micro. Take the model from before that step");
      }
      out_.skip("metadata." + name, "it describes the model");
    }
  }

  void list_operators(std::uint64_t subgraph, const Tables& operators) {
    const Tables codes = model_.tables(ModelSlot::operator_codes);
    for (std::uint64_t at = 0; at < operators.size(); ++at) {
      const Table each = operators.at(at);
      const Table code = codes.at(each.number<std::uint32_t>(OperatorSlot::code));
      // A model that was compiled for an accelerator has its weights here.
      const std::uint64_t bytes =
          std::max(each.array(OperatorSlot::custom_options).size,
                   each.number<std::uint64_t>(OperatorSlot::large_options_size));
      if (bytes > 0) {
        out_.skip(fmt::format("subgraph{}.operator{}", subgraph, at),
                  fmt::format("it is {} that only the operator {} can read", format_bytes(bytes),
                              quote(code.text(OperatorCodeSlot::custom_code))));
      }
      if (each.number<std::uint8_t>(OperatorSlot::options_type) != fully_connected_options)
        continue;
      const auto options = each.table(OperatorSlot::options);
      if (options && options->number<std::uint8_t>(FullyConnectedSlot::weights_format) != 0) {
        if (const auto inputs = each.numbers<std::int32_t>(OperatorSlot::inputs); inputs.size() > 1)
          shuffled_.emplace(subgraph, inputs[1]);
        out_.checkpoint().quantization_fault = Error(
            ErrorCode::unsupported,
            "it has shuffled weights, which cannot be dequantized. Export it without shuffling");
      }
    }
  }

  Range buffer_range(std::uint32_t index) const {
    if (index == 0) return {};
    const Table buffer = model_.tables(ModelSlot::buffers).at(index);
    const Range inside = buffer.array(BufferSlot::data);
    const Range outside{buffer.number<std::uint64_t>(BufferSlot::offset),
                        buffer.number<std::uint64_t>(BufferSlot::size)};
    return inside.size == 0 && outside.offset > 1 ? outside : inside;
  }

  const Table& external_buffer(std::uint32_t id) const {
    if (const auto found = externals_.find(id); found != externals_.end()) return found->second;
    fail(ErrorCode::corrupt, "its external buffer {} is not listed. Download or export it again",
         id);
  }

  void find_constants(std::uint64_t subgraph, const Tables& tensors) {
    for (std::uint64_t at = 0; at < tensors.size(); ++at) {
      const Table tensor = tensors.at(at);
      if (const auto parameters = tensor.table(TensorSlot::quantization)) {
        for (const std::int32_t index : scale_tensors(*parameters))
          scales_.emplace(subgraph, index);
      }
      const auto id = tensor.number<std::uint32_t>(TensorSlot::external_buffer);
      const Range range =
          id == 0 ? buffer_range(tensor.number<std::uint32_t>(TensorSlot::buffer))
                  : Range{external_buffer(id).number<std::uint64_t>(ExternalSlot::offset),
                          external_buffer(id).number<std::uint64_t>(ExternalSlot::length)};
      // A sparse tensor of zeros has no bytes.
      if (range.size > 0 || sparsity_of(tensor))
        constants_.push_back({{subgraph, at}, tensor, id, range});
    }
  }

  /// Null if that tensor of the same subgraph is no constant.
  const Constant* sibling(const Constant& constant, std::int32_t index) const {
    const Position wanted{constant.position.first, static_cast<std::uint64_t>(index)};
    const auto found = std::ranges::lower_bound(constants_, wanted, {}, &Constant::position);
    return found != constants_.end() && found->position == wanted ? &*found : nullptr;
  }

  static std::string describe_storage(const Constant& constant) {
    return fmt::format("{} {} {} {} {};", constant.external, constant.range.offset,
                       constant.range.size, type_code(constant.table),
                       fmt::join(constant.table.shape(TensorSlot::shape), ","));
  }

  /// The same for two constants only if their scales are.
  std::string describe_scales(const Constant& constant) const {
    const auto parameters = quantization_of(constant.table);
    if (!parameters) return "";
    const auto kind = parameters->number<Details>(QuantizationSlot::details_type);
    std::string text = fmt::format("{} {};", static_cast<int>(kind),
                                   parameters->number<std::int32_t>(QuantizationSlot::axis));
    if (kind == Details::none) {
      return text + parameters->text(QuantizationSlot::scale, 4) + ";" +
             parameters->text(QuantizationSlot::zero_point, 8);
    }
    // Custom details cannot be compared.
    if (kind != Details::blockwise && kind != Details::multi_axis)
      return fmt::format("{} {}", constant.position.first, constant.position.second);
    const Table details = parameters->required(QuantizationSlot::details);
    for (const Slot slot : {DetailsSlot::scales, DetailsSlot::zero_points}) {
      const Constant* other = sibling(constant, details.number<std::int32_t>(slot));
      text += other != nullptr ? describe_storage(*other) : ";";
    }
    return text + fmt::format("{};", details.number<std::int32_t>(DetailsSlot::block_size)) +
           details.text(DetailsSlot::list, 4);
  }

  Tensor bytes_of(const Constant& constant) {
    SourcePtr file = source_;
    if (constant.external != 0) {
      const Table& buffer = external_buffer(constant.external);
      if (const std::string packing = buffer.text(ExternalSlot::packing);
          !packing.empty() && packing != "unpacked")
        fail(ErrorCode::unsupported, "it is packed as {}. Export it unpacked", quote(packing));
      const auto group = buffer.number<std::uint32_t>(ExternalSlot::group);
      file = out_.open_beside(
          model_.tables(ModelSlot::external_groups).at(group).text(GroupSlot::name));
    }
    with_file(file->name(), [&] { flatbuffer::expect_inside(*file, constant.range); });
    return stored_tensor({DType::u8, {constant.range.size}}, file, constant.range.offset);
  }

  Tensor tensor_of(const Constant& constant) {
    const ElementType element = element_type(constant.table);
    const Tensor bytes = bytes_of(constant);
    const auto values = [&](Shape shape) {
      TensorType type{element.dtype, std::move(shape)};
      return element.packed_bits != 0
                 ? widened_integers(bytes, element.packed_bits, std::move(type))
                 : shaped(bytes, std::move(type));
    };
    const Shape shape = constant.table.shape(TensorSlot::shape);
    const auto sparsity = sparsity_of(constant.table);
    if (!sparsity) return values(shape);
    return densified({element.dtype, shape}, *sparsity, source_, out_.cache(),
                     [&](std::uint64_t count) { return values({count}); });
  }

  void add(Constant& constant) {
    std::string name = constant.table.text(TensorSlot::name);
    if (name.empty())
      name = fmt::format("subgraph{}.{}", constant.position.first, constant.position.second);
    const unsigned code = type_code(constant.table);
    if (code == string_type) return out_.skip(name, "it is text");
    if (code == resource_type || code == variant_type)
      return out_.skip(name, "it is an opaque object");
    // Each signature of a model lists the weights that it shares with the others.
    if (!sparsity_of(constant.table)) {
      const auto [first, is_new] = firsts_.emplace(describe_storage(constant) + name, &constant);
      constant.is_repeat = !is_new && describe_scales(*first->second) == describe_scales(constant);
      if (constant.is_repeat) {
        constant.name = first->second->name;
        return;
      }
    }
    if (const NamedTensor* added = out_.add(name, [&] { return tensor_of(constant); }))
      constant.name = added->name;
  }

  void add_scales_of(const Constant& constant) {
    const auto parameters = quantization_of(constant.table);
    if (!parameters || constant.is_repeat || constant.name.empty()) return;
    const ElementType element = element_type(constant.table);
    const auto name_of = [&](std::int32_t index) {
      const Constant* other = sibling(constant, index);
      return other != nullptr && !quantization_of(other->table) ? other->name : std::string();
    };
    const unsigned bits =
        element.packed_bits != 0 ? element.packed_bits : dtype_bits(element.dtype);
    add_scales({constant.name, bits, *parameters, name_of, shuffled_.contains(constant.position)},
               source_, out_);
  }

  SourcePtr source_;
  Collector& out_;
  Table model_;
  std::map<std::uint32_t, Table> externals_;
  /// Sorted by position.
  std::vector<Constant> constants_;
  std::map<std::string, const Constant*> firsts_;
  /// The tensors that hold scales or zero points, of weights or of activations.
  std::set<Position> scales_;
  std::set<Position> shuffled_;
};

bool probe(const Probe& file) { return flatbuffer::identifier(file.start) == "TFL3"; }

void import_file(const SourcePtr& source, Collector& out) {
  flatbuffer::expect_inside(*source, {0, 8});
  if (peek(*source, 4, 4) != "TFL3")
    fail(ErrorCode::corrupt, "it lacks the mark TFL3 at offset 4. Download or export it again");
  Importer(source, out).run();
}

}  // namespace
}  // namespace tflite

extern const Format tflite_format{.name = "tflite",
                                  .summary = "TensorFlow Lite and LiteRT models",
                                  .endings = ".tflite",
                                  .probe = tflite::probe,
                                  .import = tflite::import_file,
                                  .find_code = code::find_in_tflite};

}  // namespace tensorkeep

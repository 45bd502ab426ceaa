#include <algorithm>
#include <array>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "formats/coreml/decoding.hpp"
#include "formats/coreml/parts.hpp"
#include "formats/numbers.hpp"

// The numbers of fields are those of NeuralNetwork.proto. Each kind of layer has its own, so they
// stand beside the names that they have there.
namespace tensorkeep::coreml {
namespace {

namespace network_field {
constexpr std::uint32_t layers = 1, preprocessing = 2;
}
namespace preprocessing_field {
constexpr std::uint32_t feature = 1, mean_image = 11;
}
namespace layer_field {
constexpr std::uint32_t name = 1, output = 3, branch = 605, loop = 615;
}
namespace weight_field {
constexpr std::uint32_t floats = 1, halves = 2, codes = 30, signed_codes = 31, quantization = 40;
}
namespace quantization_field {
constexpr std::uint32_t bits = 1, linear = 101, table = 102;
}

/// The shape of a weight. Without one, it is as long as its values.
using Sizes = std::optional<Shape>;

Tensor bytes_in(const Message& message, std::uint32_t number) {
  const Range range = message.range(number).value_or(Range());
  return stored_tensor({DType::u8, {range.size}}, message.source(), range.offset);
}

Tensor plain_values(const Tensor& values, DType dtype, const Sizes& sizes) {
  const Shape flat{values.bytes() * 8 / dtype_bits(dtype)};
  return shaped(values, {dtype, checked_shape(sizes.value_or(flat))});
}

Tensor codes_of(const Tensor& stream, DType dtype, std::uint64_t bits, const Sizes& sizes) {
  if (bits == 8) return plain_values(stream, dtype, sizes);
  if (bits == 0 || bits > 8 || dtype == DType::i8)
    fail_damaged("its codes cannot have {} bits", bits);
  if (!sizes) {
    fail(ErrorCode::unsupported,
         "its layer does not say how many codes of {} bits it has. Save it in floats", bits);
  }
  return widened_integers(stream, static_cast<unsigned>(bits), {dtype, checked_shape(*sizes)},
                          std::endian::big);
}

void add_quantized(const NamedTensor& codes, const Message& quantization, std::size_t axis,
                   Collector& out) {
  std::vector<std::string> parts{codes.name};
  std::vector<NamedTensor> numbers;
  const auto add_part = [&](const char* role, const Message& owner, std::uint32_t number) {
    const NamedTensor* part =
        out.add(codes.name + role, [&] { return fixed_numbers(owner, number, DType::f32); });
    parts.push_back(part->name);
    numbers.push_back(*part);
    out.add_scale(part->name);
    return part->tensor;
  };
  const auto add = [&](const char* scheme, const std::function<Decode()>& plan,
                       const WeightLayout& layout) {
    const std::uint64_t bits = quantization.integer(quantization_field::bits);
    add_decoding(out, codes.name, [&]() -> Decoding {
      return {fmt::format("Core ML {} {}-bit", scheme, bits), parts, DType::f32, plan(), layout};
    });
  };
  const Shape& shape = codes.tensor.shape();
  if (quantization.has(quantization_field::table)) {
    const Tensor table = add_part(".table", quantization.message(quantization_field::table), 1);
    WeightLayout layout(shape);
    layout.add_codes(codes);
    const auto plan = [&] { return looked_up(codes.tensor, single_table(table, shape.size())); };
    return add("table", plan, layout);
  }
  const Message linear = quantization.message(quantization_field::linear);
  const Tensor scales = add_part(".scale", linear, 1);
  std::optional<Tensor> biases;
  if (linear.has(2)) biases = add_part(".bias", linear, 2);
  const auto plan = [&] {
    if (biases) biases = along_axis(*biases, shape, axis);
    return scaled(codes.tensor, along_axis(scales, shape, axis), std::nullopt, biases, out.cache());
  };
  add("linear", plan, scaled_layout(codes, numbers, axis));
}

/// Adds a `WeightParams`, unless it is empty. Its scales, if it has many, lie along `axis`.
void add_weight(const std::string& name, const Message& weight, const Sizes& sizes,
                std::size_t axis, Collector& out) {
  const std::array<std::pair<DType, Tensor>, 4> stores{{
      {DType::f32,
       with_tensor(name, [&] { return fixed_numbers(weight, weight_field::floats, DType::f32); })},
      {DType::f16, bytes_in(weight, weight_field::halves)},
      {DType::u8, bytes_in(weight, weight_field::codes)},
      {DType::i8, bytes_in(weight, weight_field::signed_codes)},
  }};
  const auto is_used = [](const auto& store) { return store.second.bytes() > 0; };
  const auto* store = std::ranges::find_if(stores, is_used);
  if (store == stores.end()) return;
  const Message quantization = weight.message(weight_field::quantization);
  // A custom layer may keep bytes of its own in the field of the codes.
  const bool has_codes = !is_wide_float(store->first) && (sizes || !quantization.fields().empty());
  const NamedTensor* added = out.add(name, [&] {
    if (std::ranges::count_if(stores, is_used) > 1) fail_damaged("it has values of two types");
    if (!has_codes) return plain_values(store->second, store->first, sizes);
    return codes_of(store->second, store->first, quantization.integer(quantization_field::bits),
                    sizes);
  });
  // A copy, since adding the other parts moves it.
  if (added != nullptr && has_codes) add_quantized(NamedTensor(*added), quantization, axis, out);
}

/// The parameters of one layer, or a message inside them.
struct Layer {
  std::string name;
  Message params;
  Collector& out;

  std::uint64_t operator[](std::uint32_t number) const { return params.integer(number); }
  Layer inner(std::string_view suffix, Message message) const {
    return {fmt::format("{}{}", name, suffix), std::move(message), out};
  }
  void add(std::string_view role, std::uint32_t number, const Sizes& sizes = std::nullopt,
           std::size_t axis = 0) const {
    add_weight(fmt::format("{}.{}", name, role), params.message(number), sizes, axis, out);
  }
};

void add_convolution(const Layer& layer) {
  const std::uint64_t outputs = layer[1];
  const std::uint64_t inputs = layer[2];
  const std::uint64_t groups = std::max<std::uint64_t>(1, layer[10]);
  const bool is_transposed = layer[60] != 0;
  Shape kernel = layer.params.integers(20);
  if (kernel.empty()) kernel = {3, 3};
  Shape shape = is_transposed ? Shape{inputs, outputs / groups} : Shape{outputs, inputs};
  shape.insert(shape.end(), kernel.begin(), kernel.end());
  layer.add("weights", 90, shape, is_transposed ? 1 : 0);
  layer.add("bias", 91, Shape{outputs});
}

void add_convolution_3d(const Layer& layer) {
  const std::uint64_t outputs = layer[1];
  const std::uint64_t inputs = layer[2];
  const std::uint64_t groups = std::max<std::uint64_t>(1, layer[10]);
  const bool is_transposed = layer[86] != 0;
  // coremltools writes a transposed kernel with its inputs first, though the schema says second.
  Shape shape = is_transposed ? Shape{inputs, outputs / groups} : Shape{outputs, inputs / groups};
  shape.insert(shape.end(), {layer[20], layer[21], layer[22]});
  layer.add("weights", 60, shape, is_transposed ? 1 : 0);
  layer.add("bias", 61, Shape{outputs});
}

void add_activation(const Layer& layer) {
  layer.inner("", layer.params.message(25)).add("alpha", 1);
  const Layer softplus = layer.inner("", layer.params.message(71));
  softplus.add("alpha", 1);
  softplus.add("beta", 2);
}

/// An inner product, or either kind of embedding.
void add_matrix(const Layer& layer) {
  layer.add("weights", 20, Shape{layer[2], layer[1]});
  layer.add("bias", 21, Shape{layer[2]});
}

void add_batched_matmul(const Layer& layer) {
  layer.add("weights", 8, Shape{layer[6], layer[5]});
  layer.add("bias", 9, Shape{layer[6]});
}

void add_batch_norm(const Layer& layer) {
  std::uint32_t number = 15;
  for (const char* role : {"gamma", "beta", "mean", "variance"})
    layer.add(role, number++, Shape{layer[1]});
}

void add_layer_norm(const Layer& layer) {
  layer.add("gamma", 3, layer.params.integers(1));
  layer.add("beta", 4, layer.params.integers(1));
}

void add_scale(const Layer& layer) {
  layer.add("scale", 2, layer.params.integers(1));
  layer.add("bias", 5, layer.params.integers(4));
}

void add_bias(const Layer& layer) { layer.add("bias", 2, layer.params.integers(1)); }

void add_constant(const Layer& layer) { layer.add("data", 2, layer.params.integers(1)); }

void add_recurrent(const Layer& layer) {
  layer.add("weightMatrix", 30, Shape{layer[2], layer[1]});
  layer.add("recursionMatrix", 31, Shape{layer[2], layer[2]});
  layer.add("biasVector", 32, Shape{layer[2]});
}

void add_gru(const Layer& layer) {
  std::uint32_t at = 0;
  for (const std::string gate : {"updateGate", "resetGate", "outputGate"}) {
    layer.add(gate + "WeightMatrix", 30 + at, Shape{layer[2], layer[1]});
    layer.add(gate + "RecursionMatrix", 50 + at, Shape{layer[2], layer[2]});
    layer.add(gate + "BiasVector", 70 + at, Shape{layer[2]});
    ++at;
  }
}

void add_lstm_direction(const Layer& weights, std::uint64_t inputs, std::uint64_t outputs) {
  std::uint32_t at = 0;
  for (const std::string gate : {"inputGate", "forgetGate", "blockInput", "outputGate"}) {
    weights.add(gate + "WeightMatrix", 1 + at, Shape{outputs, inputs});
    weights.add(gate + "RecursionMatrix", 20 + at, Shape{outputs, outputs});
    weights.add(gate + "BiasVector", 40 + at, Shape{outputs});
    ++at;
  }
  std::uint32_t number = 60;
  for (const std::string gate : {"inputGate", "forgetGate", "outputGate"})
    weights.add(gate + "PeepholeVector", number++, Shape{outputs});
}

void add_lstm(const Layer& layer) {
  add_lstm_direction(layer.inner("", layer.params.message(20)), layer[1], layer[2]);
}

void add_bidirectional_lstm(const Layer& layer) {
  const std::uint64_t inputs = layer[1];
  const std::uint64_t outputs = layer[2];
  const char* direction = ".forward";
  layer.params.for_each(20, [&](Message weights) {
    add_lstm_direction(layer.inner(std::exchange(direction, ".backward"), std::move(weights)),
                       inputs, outputs);
  });
}

void add_custom(const Layer& layer) {
  std::size_t at = 0;
  layer.params.for_each(20, [&](const Message& weight) {
    add_weight(fmt::format("{}.weights.{}", layer.name, at++), weight, std::nullopt, 0, layer.out);
  });
}

struct LayerKind {
  std::uint32_t number;
  void (*add)(const Layer& layer);
};

/// Every kind that has weights.
constexpr auto layer_kinds = std::to_array<LayerKind>({
    {100, add_convolution},
    {130, add_activation},
    {140, add_matrix},
    {150, add_matrix},
    {160, add_batch_norm},
    {245, add_scale},
    {250, add_bias},
    {290, add_constant},
    {400, add_recurrent},
    {410, add_gru},
    {420, add_lstm},
    {430, add_bidirectional_lstm},
    {500, add_custom},
    {1040, add_matrix},
    {1045, add_batched_matmul},
    {1070, add_constant},
    {1350, add_layer_norm},
    {1471, add_convolution_3d},
});

}  // namespace

void add_network(const std::string& prefix, const Message& network, Collector& out,
                 unsigned depth) {
  network.for_each(network_field::layers, [&](const Message& layer) {
    std::string name = layer.text(layer_field::name);
    if (name.empty()) name = layer.text(layer_field::output);
    for (const LayerKind& kind : layer_kinds) {
      if (layer.has(kind.number))
        kind.add({prefix + stem_of(name), layer.message(kind.number), out});
    }
    // If, else, a loop's condition and its body.
    for (const auto& [kind, number] :
         {std::pair(layer_field::branch, 1U), std::pair(layer_field::branch, 2U),
          std::pair(layer_field::loop, 3U), std::pair(layer_field::loop, 4U)}) {
      layer.message(kind).for_each(
          number, [&](const Message& inner) { add_network(prefix, inner, out, deeper(depth)); });
    }
  });
  network.for_each(network_field::preprocessing, [&](const Message& step) {
    if (!step.has(preprocessing_field::mean_image)) return;
    out.add(prefix + step.text(preprocessing_field::feature) + ".meanImage", [&] {
      return fixed_numbers(step.message(preprocessing_field::mean_image), 1, DType::f32);
    });
  });
}

}  // namespace tensorkeep::coreml

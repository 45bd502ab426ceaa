#include "models/adapters/fused_experts.hpp"

#include <array>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/config/words.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::adapters {
namespace {

enum class Matrix : std::uint8_t { gate, up, down };

/// The experts of one layer, however the base stores them.
class ExpertLayer {
 public:
  ExpertLayer(const BaseWeights& base, std::string module)
      : base_(base), module_(std::move(module)) {
    if (!module_.ends_with("experts")) return;
    const auto gate_up = base.resolve(module_ + ".gate_up_proj");
    const auto down = base.resolve(module_ + ".down_proj");
    if (gate_up && down) {
      const Shape& first = base.find(*gate_up)->shape();
      const Shape& second = base.find(*down)->shape();
      if (first.size() != 3 || second.size() != 3) return;
      has_inputs_first_ = first[1] != 2 * second[2] || first[2] != second[1];
      width = second[has_inputs_first_ ? 2 : 1];
      inner = second[has_inputs_first_ ? 1 : 2];
      if (has_inputs_first_ && (first[1] != width || first[2] != 2 * inner)) return;
      count = std::min(first[0], second[0]);
      fused_ = {*gate_up, *down};
    } else if (const auto one = single(0, Matrix::down);
               one && base.find(*one)->shape().size() == 2) {
      width = base.find(*one)->shape()[0];
      inner = base.find(*one)->shape()[1];
      while (single(count, Matrix::down)) ++count;
    }
  }

  std::optional<Site> site(std::uint64_t expert, Matrix matrix) const {
    if (expert >= count) return std::nullopt;
    const bool is_down = matrix == Matrix::down;
    Site site{{}, is_down ? width : inner, is_down ? inner : width};
    if (!fused_) {
      const auto name = single(expert, matrix);
      if (!name || base_.find(*name)->shape() != Shape{site.outputs, site.inputs})
        return std::nullopt;
      site.weight = *name;
      return site;
    }
    site.weight = (*fused_)[is_down ? 1 : 0];
    site.has_inputs_first = has_inputs_first_;
    site.first_output = matrix == Matrix::up ? inner : 0;
    (has_inputs_first_ ? site.first_input : site.first_output) +=
        expert * base_.find(site.weight)->shape()[1];
    return site;
  }

  /// 0 if the base has no such layer.
  std::uint64_t count = 0;
  std::uint64_t width = 0;
  std::uint64_t inner = 0;

 private:
  std::optional<std::string> single(std::uint64_t expert, Matrix matrix) const {
    constexpr std::array names{"gate_proj", "up_proj", "down_proj"};
    return base_.resolve(fmt::format("{}.{}.{}.weight", module_, expert,
                                     names.at(static_cast<std::size_t>(matrix))));
  }

  const BaseWeights& base_;
  std::string module_;
  std::optional<std::array<std::string, 2>> fused_;
  bool has_inputs_first_ = false;
};

/// Which parameter a pair of factors is for. PEFT's names do not say, and their sizes do.
struct Fit {
  bool is_down = false;
  /// Whether `lora_A` has the outputs; empty for a square.
  std::optional<bool> is_reversed;
};

std::optional<Fit> fit_of(const AdaptedModule& module, const ExpertLayer& layer) {
  if (!module.up || layer.count == 0) return std::nullopt;
  const Shape& up = module.up->shape();
  const Shape& down = module.down->shape();
  if (up.size() != 2 || down.size() != 2 || up[1] != down[0] || up[1] == 0 ||
      up[1] % layer.count != 0)
    return std::nullopt;
  for (const bool is_down : {false, true}) {
    const std::uint64_t outputs = is_down ? layer.width : 2 * layer.inner;
    const std::uint64_t inputs = is_down ? layer.inner : layer.width;
    const bool is_straight = up[0] == outputs && down[1] == inputs;
    const bool is_reversed = up[0] == inputs && down[1] == outputs;
    if (is_straight && is_reversed) return Fit{is_down};
    if (is_straight || is_reversed) return Fit{is_down, is_reversed};
  }
  return std::nullopt;
}

/// [rows, rank * experts] as [experts * rows, rank]. It is read whole, as each expert's values are
/// spread over all of it.
Tensor by_expert(const Tensor& up, std::uint64_t experts,
                 const std::shared_ptr<DecodeCache>& cache) {
  const std::uint64_t rows = up.shape()[0];
  const std::uint64_t rank = up.shape()[1] / experts;
  const Tensor floats = cast(up, DType::f32);
  return filled_tensor({DType::f32, {experts * rows, rank}}, cache, [=](std::span<std::byte> out) {
    const std::vector<float> values = floats.values<float>();
    permute(borrow<float>({rows, rank, experts}, values), {2, 0, 1}).read_bytes(0, out);
  });
}

Tensor rows_of(const Tensor& matrix, std::uint64_t first, std::uint64_t count) {
  return crop(matrix, {{first, 0}, {count, matrix.shape()[1]}});
}

}  // namespace

LowRank product_at(const Site& site, const Tensor& up, const Tensor& down, double scale) {
  if (!site.has_inputs_first) return {up, down, scale, site.first_output, site.first_input};
  return {.up = transpose(down),
          .down = transpose(up),
          .scale = scale,
          .first_row = site.first_input,
          .first_column = site.first_output,
          .normalizes_columns = true};
}

std::optional<Site> site_of_expert(const BaseWeights& base, std::string_view module) {
  const auto [numbered, name] = split_module(module);
  const auto [experts, number] = split_module(numbered);
  const auto expert = parse_count(number);
  if (!expert || !Words("gate_proj up_proj down_proj w1 w2 w3").contains(name)) return std::nullopt;
  const Matrix matrix = name == "gate_proj" || name == "w1" ? Matrix::gate
                        : name == "up_proj" || name == "w3" ? Matrix::up
                                                            : Matrix::down;
  return ExpertLayer(base, std::string(experts)).site(*expert, matrix);
}

FusedExperts::FusedExperts(const BaseWeights& base, std::span<const AdaptedModule> modules)
    : base_(base) {
  for (const AdaptedModule& module : modules) {
    const auto fit = fit_of(module, ExpertLayer(base, unwrapped(module.name)));
    if (fit && fit->is_reversed) is_reversed_ = fit->is_reversed;
  }
}

bool FusedExperts::has(const AdaptedModule& module) const {
  return module.up && ExpertLayer(base_, unwrapped(module.name)).count > 0;
}

/// PEFT began by taking the second dimension of a parameter for its inputs. From 0.19.1 it takes
/// the third, unless the module says that it is transposed; 0.19.0 did the opposite.
bool FusedExperts::is_reversed_by_default(const LoraSettings* settings) const {
  const std::string version = settings != nullptr ? settings->version : "";
  const bool says_transposed = base_.model_type() == "gpt_oss";
  const bool has_inputs_first = says_transposed || base_.model_type().starts_with("llama4");
  const bool is_early = version.empty() || version.starts_with("0.18.");
  const bool takes_third = !is_early && says_transposed == version.starts_with("0.19.0");
  return takes_third == has_inputs_first;
}

std::vector<Update> FusedExperts::updates_of(const AdaptedModule& module,
                                             const LoraSettings* settings) const {
  const std::string name = unwrapped(module.name);
  const ExpertLayer layer(base_, name);
  const auto fit = fit_of(module, layer);
  if (!fit || module.magnitude || module.up_bias) {
    fail(ErrorCode::invalid_argument,
         "this module's matrices are {} and {}, which make no plain LoRA for the base's {} experts "
         "of {} by {}. Check that the adapter was trained on this base",
         format_shape(module.up->shape()), format_shape(module.down->shape()), layer.count,
         layer.inner, layer.width);
  }
  const bool is_reversed =
      fit->is_reversed.value_or(is_reversed_.value_or(is_reversed_by_default(settings)));
  const std::uint64_t rank = module.down->shape()[0] / layer.count;
  const std::string parameter = name + (fit->is_down ? ".down_proj" : ".gate_up_proj");
  const double scale = module.alpha          ? *module.alpha / static_cast<double>(rank)
                       : settings != nullptr ? settings->scale_of(parameter, rank)
                                             : 1;
  const Tensor ups = by_expert(*module.up, layer.count, cache_);
  const std::uint64_t height = module.up->shape()[0];

  std::vector<Update> updates;
  for (std::uint64_t expert = 0; expert < layer.count; ++expert) {
    Tensor up = rows_of(ups, expert * height, height);
    Tensor down = rows_of(*module.down, expert * rank, rank);
    if (is_reversed) up = transpose(std::exchange(down, transpose(up)));
    for (const Matrix matrix : {Matrix::gate, Matrix::up, Matrix::down}) {
      if (fit->is_down != (matrix == Matrix::down)) continue;
      const auto site = layer.site(expert, matrix);
      if (!site)
        fail(ErrorCode::not_found, "the base lacks a matrix of expert {} of this layer", expert);
      const Tensor own = rows_of(up, matrix == Matrix::up ? layer.inner : 0, site->outputs);
      updates.push_back({module.source, site->weight, product_at(*site, own, down, scale)});
    }
  }
  return updates;
}

}  // namespace tensorkeep::adapters

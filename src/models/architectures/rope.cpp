#include "models/architectures/rope.hpp"

#include <fmt/format.h>

#include <cmath>
#include <numbers>

#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/packed_tensor.hpp"

namespace tensorkeep::families {
namespace {

constexpr const char* original_key = "original_max_position_embeddings";
constexpr const char* gguf_original_key = "rope.scaling.original_context_length";
constexpr const char* gguf_attention_key = "rope.scaling.attn_factor";
constexpr const char* gguf_multiplier_key = "rope.scaling.yarn_log_multiplier";
constexpr std::uint64_t max_rotated = 65536;

/// How often a pair of a head turns for each token.
double turns_of(std::uint64_t pair, double base, std::uint64_t rotated) {
  return std::pow(base, -2 * static_cast<double>(pair) / static_cast<double>(rotated)) /
         (2 * std::numbers::pi);
}

double yarn_scale(double factor, double multiplier = 1) {
  return factor <= 1 ? 1 : 0.1 * multiplier * std::log(factor) + 1;
}

double positive(const Settings& settings, const char* key) {
  if (settings.number(key) <= 0) settings.reject(key, "more than 0");
  return settings.number(key);
}

/// Llama 3 slows its low frequencies, by factors that llama.cpp takes as a tensor.
void export_llama3(GgufExport& out, const Settings& rope, std::uint64_t rotated) {
  const double low = rope.number("low_freq_factor");
  const double high = rope.number("high_freq_factor");
  std::vector<float> factors;
  for (std::uint64_t pair = 0; pair < rotated / 2; ++pair) {
    const double turns =
        rope.number(original_key) * turns_of(pair, rope.number("rope_theta"), rotated);
    const double kept = turns < low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
    factors.push_back(static_cast<float>(1 / (kept + (1 - kept) / positive(rope, "factor"))));
  }
  out.tensors.add("rope_freqs.weight", float_tensor(factors));
}

void export_yarn(GgufExport& out, Settings& rope, const RopeSupport& support) {
  const double factor = positive(rope, "factor");
  out.keys["rope.scaling.factor"] = factor;
  out.keys[gguf_original_key] = rope.size(original_key);
  for (const auto& [key, usual] : {std::pair{"beta_fast", 32.0}, {"beta_slow", 1.0}}) {
    const double beta = rope.number_or(key, usual);
    out.require(beta == usual || support.yarn_betas, key, fmt::format("only {}", usual), &rope);
    if (rope.has(key)) out.keys[std::string("rope.scaling.yarn_") + key] = beta;
  }
  if (rope.has("truncate") && !rope.flag("truncate")) {
    out.notes.push_back({rope.path_of("truncate"),
                         "llama.cpp rounds the range of frequencies that YaRN blends, so its "
                         "results differ slightly"});
  }

  const double some = rope.number_or("mscale", 0);
  const double all = rope.number_or("mscale_all_dim", 0);
  const double wanted = rope.number_or(
      "attention_factor", some != 0 && all != 0 ? yarn_scale(factor, some) / yarn_scale(factor, all)
                                                : yarn_scale(factor));
  double computed = yarn_scale(factor);
  if (support.log_multiplier != 0 && all != 0) {
    out.keys[gguf_multiplier_key] = support.log_multiplier * all;
    // llama.cpp takes `mscale` to be 1, or for DeepSeek, whose multiplier is a tenth, `all`.
    computed = support.log_multiplier == 1 ? computed / yarn_scale(factor, all) : 1;
  }
  if (std::abs(wanted / computed - 1) > 1e-6) out.keys[gguf_attention_key] = wanted / computed;
}

void export_longrope(GgufExport& out, const Settings& rope, std::uint64_t rotated) {
  for (const std::string_view length : {"long", "short"}) {
    const std::string key = fmt::format("{}_factor", length);
    const std::vector<double> factors = rope.numbers(key);
    if (factors.size() != rotated / 2) rope.reject(key, fmt::format("{} numbers", rotated / 2));
    out.tensors.add(fmt::format("rope_factors_{}.weight", length),
                    float_tensor(std::vector<float>(factors.begin(), factors.end())));
  }
  const double original = positive(rope, original_key);
  const double factor = positive(rope, "factor");
  out.keys[gguf_original_key] = rope.size(original_key);
  out.keys[gguf_attention_key] = rope.number_or(
      "attention_factor", factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(original)));
  out.notes.push_back({rope.path_of("long_factor"),
                       "llama.cpp chooses the long factors by the size of its context, and "
                       "Transformers by the length of the text"});
}

std::vector<double> factors_in(const GgufImport& in, const char* name, std::uint64_t rotated) {
  const Tensor& tensor = in.tensors.at(name);
  if (tensor.shape() != Shape{rotated / 2} || rotated < 2 || rotated > max_rotated) {
    throw Error(ErrorCode::corrupt, "there must be one factor for each pair that RoPE rotates")
        .in_tensor(name);
  }
  return cast(tensor, DType::f64).values<double>();
}

/// The share of a frequency that Llama 3 keeps rises in a straight line, which two points give.
void import_llama3(const GgufImport& in, std::uint64_t rotated, EditableJson& rope) {
  const std::vector<double> factors = factors_in(in, "rope_freqs.weight", rotated);
  const double factor = factors.back();
  if (!(factor > 1)) return;
  const std::uint64_t context = in.keys.size("context_length");
  const std::uint64_t original = context > 8192 ? 8192 : divide_up(context, 2);
  struct Point {
    double turns;
    double kept;
  };
  std::vector<Point> points;
  points.reserve(factors.size());
  for (std::size_t pair = 0; pair < factors.size(); ++pair) {
    points.push_back({static_cast<double>(original) * turns_of(pair, rope["rope_theta"], rotated),
                      (factor / factors[pair] - 1) / (factor - 1)});
  }
  const auto is_between = [](const Point& point) { return point.kept > 0 && point.kept < 1; };
  const auto slope_from = [](const Point& from, const Point& to) {
    return (from.kept - to.kept) / (from.turns - to.turns);
  };
  const auto between = std::ranges::count_if(points, is_between);
  const auto first = std::ranges::find_if(points, [](const Point& at) { return at.kept < 1; });
  double slope = first != points.begin() ? slope_from(first[-1], *first) : 1;
  if (between == 1) slope = std::max(slope, slope_from(*first, first[1]));
  if (between > 1) slope = slope_from(*first, first[std::min(between, points.end() - first) - 1]);
  const auto rounded = [](double number) { return std::round(number * 1e5) / 1e5; };
  rope.update({{"rope_type", "llama3"},
               {"factor", factor},
               {"low_freq_factor", rounded(first->turns - first->kept / slope)},
               {"high_freq_factor", rounded(first->turns + (1 - first->kept) / slope)},
               {original_key, original}});
  // Llama 4 blends no pair. An edge on a pair itself would blend that one once it is rounded.
  if (between == 0 && first != points.begin()) {
    rope["low_freq_factor"] = rope["high_freq_factor"] = std::sqrt(first[-1].turns * first->turns);
  }
}

void import_yarn(GgufImport& in, const RopeSupport& support, EditableJson& rope) {
  const double factor = rope["factor"];
  rope[original_key] = in.keys.count_or(gguf_original_key, in.keys.size("context_length"));
  for (const std::string key : {"beta_fast", "beta_slow"}) {
    if (in.keys.has("rope.scaling.yarn_" + key))
      rope[key] = in.keys.number("rope.scaling.yarn_" + key);
  }
  double computed = yarn_scale(factor);
  if (support.log_multiplier != 0 && in.keys.number_or(gguf_multiplier_key, 0) != 0) {
    const double all =
        std::round(in.keys.number(gguf_multiplier_key) / support.log_multiplier * 1e6) / 1e6;
    const double some = support.log_multiplier == 1 ? 1 : all;
    rope.update({{"mscale", some}, {"mscale_all_dim", all}});
    computed = yarn_scale(factor, some) / yarn_scale(factor, all);
  }
  // llama.cpp's converter stores Transformers' factor under a key that few architectures read.
  if (const char* own = "rope.scaling.yarn_attn_factor"; in.keys.has(own)) {
    rope["attention_factor"] = in.keys.number(own);
    in.settled.emplace_back(own);
  } else if (in.keys.has(gguf_attention_key)) {
    rope["attention_factor"] = computed * in.keys.number(gguf_attention_key);
  }
}

}  // namespace

Settings& rope_of(Settings& config, const std::string& layer_type) {
  Settings& newer = config.inner("rope_parameters");
  const bool is_by_layer = newer.has("full_attention") || newer.has("sliding_attention");
  const bool is_full = layer_type == "full_attention";
  Settings& older = config.inner("rope_scaling");
  const bool is_older = is_full && !config.value("rope_scaling").empty();
  Settings& own = is_by_layer || !is_full ? newer.inner(layer_type) : newer;
  Settings& rope = is_older ? older : own;
  if (is_older && config.value("rope_scaling") == config.value("rope_parameters"))
    own.ignore_copies_of(older);

  const bool is_local = !is_full && config.has("rope_local_base_freq");
  const double outer_base =
      config.number_or(is_local ? "rope_local_base_freq" : "rope_theta", 10000);
  rope.fill("rope_theta", own.number_or("rope_theta", outer_base));
  rope.fill("partial_rotary_factor", config.number_or("partial_rotary_factor", 1));
  rope.fill("rope_type", rope.has("type") ? rope.text("type") : "default");
  return rope;
}

void export_rope(GgufExport& out, Settings& rope, std::uint64_t head, const RopeSupport& support) {
  const double share = rope.number("partial_rotary_factor");
  out.require(share == 1 || (support.partial && share > 0 && share < 1), "partial_rotary_factor",
              support.partial ? "from 0 to 1" : "only 1", &rope);
  const auto rotated = static_cast<std::uint64_t>(static_cast<double>(head) * share);
  out.require(rotated % 2 == 0 && rotated > 0 && rotated <= max_rotated, "head_dim",
              "an even number of rotated values");
  out.keys["rope.dimension_count"] = rotated;
  out.keys["rope.freq_base"] = positive(rope, "rope_theta");

  const std::string type = rope.text("rope_type");
  const std::uint64_t context = out.config.size("max_position_embeddings");
  // Where the config has it at the top, that is the one that Transformers takes.
  if (out.config.has(original_key) && rope.has(original_key) &&
      out.config.value(original_key) != rope.value(original_key))
    rope.reject(original_key, fmt::format("{}, as Transformers takes the key of that name at the "
                                          "top of the config, or its default",
                                          out.config.count(original_key)));
  rope.fill(original_key, out.config.count_or(original_key, context));
  rope.fill("factor", static_cast<double>(context) / positive(rope, original_key));
  rope.ignore("max_position_embeddings finetuned factor");

  if (type == "llama3" && support.factors) return export_llama3(out, rope, rotated);
  // The first Phi-3 configs call it "su" or "yarn", and Transformers takes both for LongRoPE.
  if (support.longrope && Words("longrope su yarn").contains(type))
    return export_longrope(out, rope, rotated);
  if (type == "linear" || type == "yarn") {
    out.keys["rope.scaling.type"] = type;
    if (type == "yarn") return export_yarn(out, rope, support);
    out.keys["rope.scaling.factor"] = positive(rope, "factor");
    return;
  }
  // Dynamic scaling starts only past the model's context.
  out.require(
      type == "default" || type == "dynamic", "rope_type",
      fmt::format("default, linear, dynamic and yarn{}{}", support.factors ? ", and llama3" : "",
                  support.longrope ? ", and longrope" : ""),
      &rope);
}

EditableJson import_rope(GgufImport& in, std::uint64_t head, const RopeSupport& support) {
  const std::uint64_t rotated = in.keys.count_or("rope.dimension_count", head);
  EditableJson rope{{"rope_type", "default"},
                    {"rope_theta", in.keys.number_or("rope.freq_base", 10000)}};
  if (support.partial)
    rope["partial_rotary_factor"] = static_cast<double>(rotated) / static_cast<double>(head);

  const double factor =
      in.keys.number_or("rope.scaling.factor", in.keys.number_or("rope.scale_linear", 0));
  in.settled.emplace_back("rope.scale_linear");
  const std::string type =
      in.keys.has("rope.scaling.type") ? in.keys.text("rope.scaling.type") : "linear";
  if (support.longrope && in.has_tensor("rope_factors_long.weight")) {
    rope.update({{"rope_type", "longrope"},
                 {"long_factor", factors_in(in, "rope_factors_long.weight", rotated)},
                 {"short_factor", factors_in(in, "rope_factors_short.weight", rotated)},
                 {"attention_factor", in.keys.number_or(gguf_attention_key, 1)},
                 {original_key, in.keys.size(gguf_original_key)}});
    rope["factor"] = in.keys.number("context_length") / in.keys.number(gguf_original_key);
    in.settled.emplace_back("rope.scaling.type");
  } else if (factor != 0 && type != "none") {
    rope.update({{"rope_type", type}, {"factor", factor}});
    if (type == "yarn") import_yarn(in, support, rope);
  } else {
    if (support.factors && in.has_tensor("rope_freqs.weight")) import_llama3(in, rotated, rope);
    // These mean nothing where there is no scaling.
    in.settled.insert(in.settled.end(),
                      {"rope.scaling.type", "rope.scaling.factor", gguf_original_key});
  }
  return rope;
}

}  // namespace tensorkeep::families

#include "models/steps/merge.hpp"

#include <fmt/ranges.h>

#include <cmath>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/kernels/cast.hpp"
#include "models/config/config_edits.hpp"
#include "models/config/model_config.hpp"
#include "models/config/model_files.hpp"
#include "models/derive/derive.hpp"
#include "models/derive/stale_metadata.hpp"
#include "models/schemes/scales.hpp"
#include "models/steps/merge_matches.hpp"
#include "tensorkeep/checksums.hpp"
#include "tensorkeep/measure.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/cast_losses.hpp"
#include "transforms/views/slerp.hpp"
#include "transforms/views/unrounded.hpp"
#include "transforms/views/weighted_sum.hpp"

namespace tensorkeep {
namespace {

/// How far typed weights, such as 0.3333333, may be from their intended total.
constexpr double weights_tolerance = 1e-6;

/// Weights multiply in F32, where far larger ones make infinities of ordinary values.
constexpr double largest_weight = 1e9;

constexpr std::string_view narrowing_reason = "the result has the first model's dtypes";

constexpr Words low_rank_marks =
    "lora_A lora_down lora.down lora_embedding_A .lora_a hada_w1 lokr_w1";

double total_of(const std::vector<double>& weights) {
  return std::accumulate(weights.begin(), weights.end(), 0.0);
}

bool is_summable(DType dtype) { return is_castable(dtype) || dtype == DType::c64; }

/// The two parts of a complex number are summed like any floats.
Tensor as_real(const Tensor& tensor) {
  if (tensor.dtype() != DType::c64) return tensor;
  Shape shape = tensor.shape();
  shape.push_back(2);
  return reinterpret(tensor, {DType::f32, std::move(shape)});
}

/// Makes the weights of the first model those of the merge.
class Merger {
 public:
  Merger(const std::vector<Model>& models, std::vector<double> weights, MergeMethod method)
      : models_(models),
        weights_(std::move(weights)),
        method_(method),
        scales_(models.front().checkpoint),
        unmerged_(models.size()) {
    for (const Model& model : models) {
      for (OtherScale& scale : quant::loose_scales(model.checkpoint)) {
        undecoded_.insert(std::move(scale.name));
        undecoded_.insert(std::move(scale.codes));
      }
    }
  }

  void run(const std::vector<MergeMatch>& matches, Draft& draft) {
    std::map<std::string_view, const MergeMatch*> by_name;
    for (const MergeMatch& match : matches) by_name.emplace(match.name, &match);
    for (Weight& weight : draft.weights) {
      Part& part = weight.parts.front();
      const MergeMatch* own = by_name.at(part.name());
      std::erase_if(part.names, [&](const Name& name) {
        return name.text != own->name && by_name.at(name.text)->is_untied;
      });
      combine(*own, part);
    }
    for (const MergeMatch& match : matches) follow_tie(match, draft);
    report_unmerged(draft);
    if (narrowed_count_ == 0) return;
    draft.left_alone.push_back(
        {narrowed_,
         fmt::format("{}, and another model has a wider one for {} of the tensors. Choose a dtype "
                     "to keep more precision",
                     narrowing_reason, with_commas(narrowed_count_))});
  }

 private:
  void follow_tie(const MergeMatch& match, Draft& draft) {
    if (!match.is_untied) {
      if (match.is_new)
        draft.skipped.push_back({match.name, "it is tied to " + quote(match.tied_to)});
      return;
    }
    draft.changed.push_back(
        {match.name, fmt::format("it is no longer tied to {}, as the two differ in another model",
                                 quote(match.tied_to))});
    if (models_.front().checkpoint.tensors.find(match.name) != nullptr) return;
    std::erase_if(draft.skipped, [&](const Skipped& entry) { return entry.name == match.name; });
    const Name name{match.name, match.is_new ? std::nullopt : std::optional(match.name)};
    Part part{{name}, match.tensors.front(), match.position};
    combine(match, part);
    draft.weights.emplace_back().parts.push_back(std::move(part));
  }

  void check_kinds(const MergeMatch& match) const {
    const DType first = match.tensors.front().dtype();
    for (std::size_t model = 1; model < models_.size(); ++model) {
      const DType own = match.tensors[model].dtype();
      if (is_castable(own) == is_castable(first) && is_summable(own) == is_summable(first))
        continue;
      throw make_error(ErrorCode::invalid_argument,
                       "the models cannot be merged, as this tensor is {} here and {} in {}, which "
                       "are different kinds of number. Leave it out with --exclude",
                       dtype_name(own), dtype_name(first), printable(input_label(models_, 0)))
          .in_tensor(match.name)
          .in_file(input_label(models_, model));
    }
  }

  void combine(const MergeMatch& match, Part& part) {
    check_kinds(match);
    const Tensor& first = match.tensors.front();
    if (!is_summable(first.dtype()) || undecoded_.contains(match.name) ||
        scales_.is_scale({match.name, first})) {
      for (std::size_t model = 0; model < models_.size(); ++model)
        unmerged_[model].tensors.add(match.name, match.tensors[model]);
      return;
    }
    const auto is_wider = [&](const Tensor& each) {
      return dtype_bits(each.dtype()) > dtype_bits(first.dtype());
    };
    if (std::ranges::any_of(match.tensors, is_wider) && narrowed_count_++ == 0)
      narrowed_ = match.name;
    const bool has_doubles = std::ranges::count(match.tensors, DType::f64, &Tensor::dtype) > 0;
    if (has_doubles && first.dtype() != DType::f64) return narrow_doubles(match, part);
    if (may_leave_range(match)) part.losses = std::make_shared<CastLosses>();
    part.tensor = mixed_tensor(mixture_of(match, part.losses));
    if (first.dtype() == DType::c64) part.tensor = reinterpret(part.tensor, first.type());
  }

  /// What F64 holds may be out of range for any other dtype, so losses are counted from F64.
  void narrow_doubles(const MergeMatch& match, Part& part) const {
    Mixture mixture = mixture_of(match, nullptr);
    const DType own = std::exchange(mixture.dtype, DType::f64);
    part.losses = std::make_shared<CastLosses>();
    part.tensor = unrounded(own, [sum = mixed_tensor(std::move(mixture)), losses = part.losses](
                                     DType dtype) { return counting_cast(sum, dtype, losses); });
  }

  /// Counting takes time, and a mean of values of one dtype fits that dtype.
  bool may_leave_range(const MergeMatch& match) const {
    const DType dtype = match.tensors.front().dtype();
    if (dtype == DType::bf16 || dtype_bits(dtype) >= 32) return false;
    double gain = 0;
    for (const double weight : weights_) gain += std::abs(weight);
    return gain > 1 + weights_tolerance || method_ == MergeMethod::slerp ||
           std::ranges::count(match.tensors, dtype, &Tensor::dtype) != std::ssize(match.tensors);
  }

  Mixture mixture_of(const MergeMatch& match, std::shared_ptr<CastLosses> losses) const {
    std::vector<Tensor> terms;
    std::vector<std::string> files;
    std::vector<double> factors;
    for (std::size_t model = 0; model < models_.size(); ++model) {
      // Zero times an infinity would be NaN.
      if (weights_[model] == 0) continue;
      terms.push_back(as_real(match.tensors[model]));
      files.push_back(input_label(models_, model));
      factors.push_back(weights_[model]);
    }
    Tensor lazy_factors =
        method_ == MergeMethod::slerp && terms.size() == 2
            ? slerp_factors({match.name, {files[0], files[1]}, {terms[0], terms[1]}}, factors[1])
            : fixed_factors(std::move(factors));
    return {.terms = std::move(terms),
            .factors = std::move(lazy_factors),
            .dtype = as_real(match.tensors.front()).dtype(),
            .keeps_shared = true,
            .losses = std::move(losses),
            .files = std::move(files)};
  }

  void report_unmerged(Draft& draft) const {
    std::set<std::string> reported;
    for (std::size_t model = 1; model < models_.size(); ++model) {
      for (const TensorDiff& each : diff(unmerged_.front(), unmerged_[model]).tensors) {
        const bool is_equal = each.agrees || (each.compared && each.mismatches == 0);
        if (is_equal || !reported.insert(each.name).second) continue;
        const bool is_quantized = is_summable(each.left.dtype) || undecoded_.contains(each.name);
        draft.left_alone.push_back(
            {each.name,
             fmt::format("{} are not merged, so it is the first model's. It differs in {}",
                         is_quantized ? "scales, and codes that cannot be decoded,"
                                      : "integers and booleans",
                         printable(input_label(models_, model)))});
      }
    }
  }

  const std::vector<Model>& models_;
  std::vector<double> weights_;
  MergeMethod method_;
  quant::ScaleFinder scales_;
  /// The codes and scales that are in no recognised weight.
  std::set<std::string> undecoded_;
  /// Of each model, the tensors that the result takes from the first.
  std::vector<Checkpoint> unmerged_;
  std::string narrowed_;
  std::uint64_t narrowed_count_ = 0;
};

void warn_of_weights(const std::vector<double>& weights, Draft& draft) {
  const double total = total_of(weights);
  // A difference of two models adds up to 0.
  if (std::abs(total - 1) <= weights_tolerance || std::abs(total) <= weights_tolerance) return;
  draft.left_alone.push_back(
      {"weights", fmt::format("they add up to {:g}, and are not normalized, so what the models "
                              "share is multiplied by that",
                              total)});
}

void warn_of_adapters(const Checkpoint& first, Draft& draft) {
  const auto found = std::ranges::find_if(first.tensors, [](const NamedTensor& entry) {
    return low_rank_marks.has_part_of(entry.name);
  });
  if (found == first.tensors.end()) return;
  draft.left_alone.push_back(
      {found->name,
       "the models hold low-rank adapters, and merging their factors is not merging their effects. "
       "To mix adapters, convert their base with an --adapter and an --adapter-scale for each"});
}

void report_other_metadata(const Checkpoint& first, Checkpoint other, const std::string& label,
                           Draft& draft) {
  // These differ wherever the values do.
  remove_hashes(other);
  for (const auto& [key, value] : other.metadata.value_or(Metadata())) {
    const bool is_shared =
        first.metadata && first.metadata->contains(key) && first.metadata->at(key) == value;
    if (is_shared || key == "format" || has_checksums(Metadata{{key, value}}) ||
        is_tie(other.tensors, key, value) ||
        std::ranges::count(draft.skipped, key, &Skipped::name) > 0)
      continue;
    draft.skipped.push_back(
        {key, fmt::format("it is metadata of {}, and the result has the first model's", label)});
  }
}

/// Adds the entries of another model's list that the first's lacks, with that model's name.
template <class Entry>
void add_remarks(const std::vector<Entry>& theirs, const std::vector<Entry>& known,
                 const std::string& label, std::vector<Entry>& out) {
  std::set<std::pair<std::string_view, std::string_view>> seen;
  for (const Entry& entry : known) seen.emplace(entry.name, entry.reason);
  for (const Entry& entry : theirs) {
    if (!seen.contains({entry.name, entry.reason}))
      out.emplace_back(entry).reason += fmt::format(" (in {})", label);
  }
}

void answer_for_others(const std::vector<Model>& models, Draft& draft) {
  const Model& first = models.front();
  for (std::size_t index = 1; index < models.size(); ++index) {
    const Model& other = models[index];
    const std::string label = printable(input_label(models, index));
    add_remarks(other.checkpoint.skipped, first.checkpoint.skipped, label, draft.skipped);
    add_remarks(history_of(other).left_alone, history_of(first).left_alone, label,
                draft.left_alone);
    report_other_metadata(first.checkpoint, other.checkpoint, label, draft);
    if (has_checksums(other.checkpoint.metadata)) request_checksums(draft.metadata);
  }
}

bool needs_own_output_layer(const std::vector<Model>& models,
                            const std::vector<MergeMatch>& matches) {
  return std::ranges::any_of(matches, [&](const MergeMatch& match) {
    if (match.tied_to.empty())
      return is_output_layer(match.name) && !has_own_output_layer(models.front()) &&
             std::ranges::any_of(models, has_own_output_layer);
    return match.is_untied && (is_output_layer(match.name) || is_output_layer(match.tied_to));
  });
}

void untie_in_config(FolderEdit& edit) {
  const auto untie = [&](EditableJson& config) {
    if (may_set_untied(config)) return set_untied(config);
    edit.leave_alone(config_name,
                     "it still ties the output layer to the embedding, whose values now differ. In "
                     "an encoder-decoder, that setting may also scale the decoder's output. Check "
                     "that your loader keeps the stored output layer");
  };
  edit.change_json(config_name, "its output layer is no longer tied to its embedding", untie);
}

}  // namespace

std::vector<double> merge_weights(const MergeOptions& options, std::size_t count) {
  if (count < 2)
    fail(ErrorCode::invalid_argument, "a merge needs at least 2 models, and has {}", count);
  const bool is_slerp = options.method == MergeMethod::slerp;
  if (is_slerp && count != 2)
    fail(ErrorCode::invalid_argument, "slerp takes exactly 2 models, and has {}", count);
  std::vector<double> weights = options.weights;
  if (weights.empty()) weights.assign(count, 1 / static_cast<double>(count));
  if (weights.size() != count) {
    fail(ErrorCode::invalid_argument,
         "the merge has {} models, and weights for {}. Give one weight for each model", count,
         weights.size());
  }
  const auto is_in_range = [](double weight) { return std::abs(weight) <= largest_weight; };
  if (!std::ranges::all_of(weights, is_in_range) ||
      std::ranges::count(weights, 0.0) == std::ssize(weights)) {
    fail(ErrorCode::invalid_argument,
         "the weights must be finite and not all 0, with none beyond {:g} in size, and they are {}",
         largest_weight, fmt::join(weights, ", "));
  }
  if (is_slerp && std::abs(total_of(weights) - 1) > weights_tolerance) {
    fail(ErrorCode::invalid_argument,
         "the weights of slerp must add up to 1, as 0.7 and 0.3 do, and they are {}",
         fmt::join(weights, " and "));
  }
  return weights;
}

void withdraw_narrowing(Model& model) {
  if (!history_of(model).merging) return;
  std::erase_if(change_history(model).left_alone,
                [](const Note& note) { return note.reason.starts_with(narrowing_reason); });
}

Model merge_models(const std::vector<Model>& models, const MergeOptions& options) {
  const std::vector<double> weights = merge_weights(options, models.size());
  std::vector<Model> floats;
  floats.reserve(models.size());
  for (const Model& model : models) floats.push_back(dequantize(model));
  const std::vector<MergeMatch> matches = match_models(floats);

  Model result = derive(floats.front(), [&](Draft& draft) {
    warn_of_weights(weights, draft);
    warn_of_adapters(floats.front().checkpoint, draft);
    Merger(floats, weights, options.method).run(matches, draft);
    answer_for_others(floats, draft);
  });
  if (needs_own_output_layer(floats, matches))
    result.folder = edited(result.folder, untie_in_config);
  History& history = change_history(result);
  history.merging = std::make_shared<const Merging>(Merging{models, options});
  for (const Model& other : std::span(models).subspan(1)) {
    history.input.is_unverified |= history_of(other).input.is_unverified;
    std::ranges::copy(history_of(other).adapter_files, std::back_inserter(history.adapter_files));
    add_unsafe_imports(other, result);
  }
  return result;
}

}  // namespace tensorkeep

#include <algorithm>
#include <cmath>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/adapters/adapter_files.hpp"
#include "models/adapters/adapter_merger.hpp"
#include "models/adapters/follow_adapter.hpp"
#include "models/adapters/read_adapter.hpp"
#include "models/derive/derive.hpp"
#include "models/gguf/read_gguf_adapter.hpp"
#include "models/steps/floats.hpp"
#include "models/steps/old_block_types.hpp"
#include "tensorkeep/steps.hpp"

namespace tensorkeep {
namespace {

/// GGUF's blocks give floats as they are, and those that no adapter changes can be copied.
Model floats_for_adapter(const Model& model) {
  const Checkpoint& checkpoint = model.checkpoint;
  if (model.format == "gguf" || (checkpoint.quantized.empty() && !checkpoint.quantization_fault))
    return model;
  Model floats = as_transformers_floats(model);
  change_history(floats).changed.push_back(
      {checkpoint.quantized.front().name,
       fmt::format("to merge the adapter, this is decoded, with the rest of the model's {}",
                   count_of(checkpoint.quantized.size(), "quantized weight"))});
  return floats;
}

void check_is_base(const Model& base) {
  if (!adapters::is_adapter(base)) return;
  const std::string named = adapters::base_named_by(base);
  throw make_error(ErrorCode::invalid_argument,
                   "this is an adapter, and an adapter is merged into a whole model. Name that "
                   "model as the input{}",
                   named.empty() ? "" : "; the adapter's config calls it " + quote(named))
      .in_file(history_of(base).input.name);
}

void report_coarse_weights(Model& merged, const std::vector<adapters::Update>& updates) {
  for (const adapters::Update& update : updates) {
    const Tensor* weight = merged.checkpoint.tensors.find(update.weight);
    if (weight == nullptr || !is_float8(weight->dtype())) continue;
    change_history(merged).changed.push_back(
        {update.weight,
         "the base has FP8 weights with no scale, such as this one. Unless they are given a wider "
         "dtype, rounding loses much of what the adapter adds"});
    return;
  }
}

}  // namespace

Model apply_adapter(const Model& base, const Model& adapter, double scale) {
  if (!std::isfinite(scale))
    fail(ErrorCode::invalid_argument, "an adapter's scale must be finite, not {}", scale);
  check_is_base(base);
  const Model floats = floats_for_adapter(base);
  const Model own = floats_for_adapter(adapter);
  const std::string& file = history_of(adapter).input.name;
  const adapters::Adapter read = base.format == "gguf" || adapter.format == "gguf"
                                     ? adapters::read_gguf_adapter(own, floats)
                                     : adapters::read_adapter(own, floats);

  return with_file(file, [&] {
    const adapters::AdapterMerger merger(floats, read.updates, scale, file);
    Model merged = derive(floats, [&](Draft& draft) {
      merger.change(draft);
      std::ranges::copy(read.left_alone, std::back_inserter(draft.left_alone));
      std::ranges::copy(adapter.checkpoint.skipped, std::back_inserter(draft.skipped));
      draft.changed.push_back({file, fmt::format("this adapter is merged into {}, at scale {}",
                                                 count_of(merger.count(), "weight"), scale)});
    });
    remember_block_types(base, merged);
    History& history = change_history(merged);
    merger.record_originals(history);
    std::ranges::copy(adapter.files, std::back_inserter(history.adapter_files));
    add_unsafe_imports(adapter, merged);
    report_coarse_weights(merged, read.updates);
    adapters::take_files(adapter, merged);
    adapters::follow_adapter(merger.weights(), adapter, merger.is_head_untied(), merged);
    return merged;
  });
}

}  // namespace tensorkeep

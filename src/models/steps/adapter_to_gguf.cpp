#include "models/steps/adapter_to_gguf.hpp"

#include <cmath>
#include <map>

#include "core/base/fail.hpp"
#include "models/derive/derive.hpp"
#include "models/gguf/translate_adapter.hpp"
#include "models/steps/files_left_behind.hpp"
#include "models/steps/translate_draft.hpp"
#include "tensorkeep/steps.hpp"

namespace tensorkeep {
namespace {

/// With factors in their own dtypes.
Model lora_for_llama_cpp(const Model& adapter, const adapters::LinkedBase& base, double scale) {
  auto header = std::make_shared<gguf::Header>();
  Model result = derive(adapter, [&](Draft& draft) {
    GgufModel lora = adapters::translate_adapter(base, scale, draft);
    *header = std::move(lora.header);
    report_adapter_files_left_behind(adapter, draft);
    take_gguf_tensors(lora, draft);
  });
  result.format = "gguf";
  result.folder = nullptr;
  change_history(result).gguf = std::move(header);
  return result;
}

}  // namespace

Model adapter_to_gguf(const Model& adapter, const Folder& base, std::string_view type,
                      double scale) {
  if (!std::isfinite(scale))
    fail(ErrorCode::invalid_argument, "an adapter's scale must be a finite number, not {}", scale);
  if (adapter.format == "gguf") {
    throw Error(ErrorCode::invalid_argument,
                "the adapter is GGUF already. To give it another type, use `to_gguf`")
        .in_file(history_of(adapter).input.name);
  }
  return to_gguf(lora_for_llama_cpp(adapter, adapters::LinkedBase(base, adapter), scale), type);
}

Model adapter_for_gguf_base(const Model& adapter, const Model& base) {
  return lora_for_llama_cpp(adapter, adapters::LinkedBase(base, adapter), 1);
}

}  // namespace tensorkeep

#include "capi/handles.hpp"
#include "capi/status.hpp"
#include "tensorkeep/measure.hpp"

using namespace tensorkeep;
using namespace tensorkeep::capi;

tensorkeep_status tensorkeep_checkpoint_hash(const tensorkeep_checkpoint* checkpoint,
                                             const tensorkeep_options* options, char result[65]) {
  if (result != nullptr) *result = '\0';
  return guarded([&] {
    required(result, "result");
    const std::string digest = with_handle(checkpoint, [&](const Checkpoint& value) {
      return hash(value, or_defaults(options).transfer);
    });
    result[digest.copy(result, digest.size())] = '\0';
  });
}

#include <cmath>

#include "capi/arguments.hpp"
#include "capi/handles.hpp"
#include "capi/status.hpp"
#include "tensorkeep/limits.hpp"
#include "tensorkeep/threads.hpp"
#include "tensorkeep/version.hpp"

using namespace tensorkeep;
using namespace tensorkeep::capi;

const SaveOptions& tensorkeep::capi::or_defaults(const tensorkeep_options* options) {
  static const SaveOptions defaults;
  return options == nullptr ? defaults : options->value;
}

const char* tensorkeep_version() { return version; }

uint32_t tensorkeep_num_threads() {
  uint32_t count = 1;
  guarded([&] { count = num_threads(); });
  return count;
}

void tensorkeep_set_num_threads(uint32_t count) { set_num_threads(count); }

tensorkeep_status tensorkeep_get_limit(const char* name, uint64_t* result) {
  if (result != nullptr) *result = 0;
  return guarded(
      [&] { *required(result, "result") = get_limit(limit_named(required(name, "name"))); });
}

tensorkeep_status tensorkeep_set_limit(const char* name, uint64_t value) {
  return guarded([&] { set_limit(limit_named(required(name, "name")), value); });
}

tensorkeep_status tensorkeep_options_new(tensorkeep_options** result) {
  return create(result, [] { return tensorkeep_options{}; });
}

void tensorkeep_options_free(tensorkeep_options* options) { delete options; }

void tensorkeep_options_set_threads(tensorkeep_options* options, uint32_t count) {
  if (options != nullptr) options->value.transfer.threads = count;
}

void tensorkeep_options_set_durable(tensorkeep_options* options, int durable) {
  if (options != nullptr) options->value.durable = durable != 0;
}

void tensorkeep_options_set_checksum(tensorkeep_options* options, int checksum) {
  if (options != nullptr) options->value.checksum = checksum != 0;
}

void tensorkeep_options_set_verify(tensorkeep_options* options, int verify) {
  if (options != nullptr) options->input.verify = verify != 0 ? Verify::always : Verify::never;
}

void tensorkeep_options_set_dequantize(tensorkeep_options* options, int dequantize) {
  if (options != nullptr) options->input.dequantize = dequantize != 0;
}

tensorkeep_status tensorkeep_options_add_adapter(tensorkeep_options* options, const char* path,
                                                 double scale) {
  return guarded([&] {
    if (!std::isfinite(scale))
      fail(ErrorCode::invalid_argument, "an adapter's scale must be finite, and it is {}", scale);
    required(options, "options")->input.adapters.push_back({required(path, "path"), scale});
  });
}

void tensorkeep_options_set_progress(tensorkeep_options* options, tensorkeep_progress progress,
                                     void* context) {
  if (options == nullptr) return;
  auto& callback = options->value.transfer.progress;
  callback = nullptr;
  if (progress == nullptr) return;
  // Two pointers fit inside a std::function, so this cannot throw.
  callback = [progress, context](uint64_t done, uint64_t total) {
    if (progress(context, done, total) != 0) {
      throw Error(ErrorCode::cancelled, "the progress callback cancelled the call");
    }
  };
}

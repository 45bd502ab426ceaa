#include <cstdlib>
#include <memory>
#include <new>

#include "capi/handles.hpp"
#include "capi/status.hpp"
#include "core/platform/paths.hpp"
#include "tensorkeep/shards.hpp"

using namespace tensorkeep;
using namespace tensorkeep::capi;

tensorkeep_status tensorkeep_save(const tensorkeep_checkpoint* checkpoint, const char* path,
                                  const tensorkeep_options* options) {
  return guarded([&] {
    save(required(checkpoint, "checkpoint")->value, platform::path_of(required(path, "path")),
         or_defaults(options));
  });
}

tensorkeep_status tensorkeep_save_sharded(const tensorkeep_checkpoint* checkpoint,
                                          const char* folder, uint64_t max_shard_bytes,
                                          const tensorkeep_options* options) {
  return guarded([&] {
    const SaveOptions& chosen = or_defaults(options);
    save_sharded(required(checkpoint, "checkpoint")->value,
                 platform::path_of(required(folder, "folder")),
                 {.max_shard_bytes = max_shard_bytes,
                  .durable = chosen.durable,
                  .transfer = chosen.transfer,
                  .checksum = chosen.checksum});
  });
}

tensorkeep_status tensorkeep_save_memory(const tensorkeep_checkpoint* checkpoint,
                                         const tensorkeep_options* options, void** data,
                                         size_t* size) {
  if (data != nullptr) *data = nullptr;
  if (size != nullptr) *size = 0;
  return guarded([&] {
    required(data, "data");
    required(size, "size");
    std::unique_ptr<void, void (*)(void*)> memory(nullptr, std::free);
    size_t reserved = 0;
    const auto reserve = [&](uint64_t bytes) {
      memory.reset(std::malloc(bytes));
      if (!memory) throw std::bad_alloc();
      reserved = bytes;
      return static_cast<std::byte*>(memory.get());
    };
    Checkpoint chosen = required(checkpoint, "checkpoint")->value;
    if (or_defaults(options).checksum) request_checksums(chosen.metadata);
    serialize_into(chosen, reserve, or_defaults(options).transfer);
    *data = memory.release();
    *size = reserved;
  });
}

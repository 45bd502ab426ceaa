#include "capi/handles.hpp"
#include "capi/status.hpp"
#include "core/platform/paths.hpp"
#include "tensorkeep/open.hpp"
#include "tensorkeep/transform.hpp"

using namespace tensorkeep;
using namespace tensorkeep::capi;

namespace {

const Skipped* skipped_at(const tensorkeep_checkpoint* checkpoint, size_t index) {
  if (checkpoint == nullptr || index >= checkpoint->value.skipped.size()) return nullptr;
  return &checkpoint->value.skipped[index];
}

}  // namespace

tensorkeep_status tensorkeep_open(const char* path, tensorkeep_checkpoint** result) {
  return tensorkeep_open_with(path, nullptr, result);
}

tensorkeep_status tensorkeep_open_with(const char* path, const tensorkeep_options* options,
                                       tensorkeep_checkpoint** result) {
  return create(result, [&] {
    const std::string file = required(path, "path");
    return tensorkeep_checkpoint(
        tensorkeep::open(platform::path_of(file),
                         options != nullptr ? options->input : OpenOptions()),
        file);
  });
}

tensorkeep_status tensorkeep_open_memory(const void* data, size_t size, tensorkeep_release release,
                                         void* context, tensorkeep_checkpoint** result) {
  Loan loan(release, context);
  return create(result, [&] {
    return tensorkeep_checkpoint(open_model(memory_source(loan.take(data, size))).checkpoint, "");
  });
}

tensorkeep_status tensorkeep_checkpoint_new(tensorkeep_checkpoint** result) {
  return create(result, [] { return tensorkeep_checkpoint({}, ""); });
}

void tensorkeep_checkpoint_free(tensorkeep_checkpoint* checkpoint) { delete checkpoint; }

size_t tensorkeep_checkpoint_count(const tensorkeep_checkpoint* checkpoint) {
  return checkpoint == nullptr ? 0 : checkpoint->value.tensors.size();
}

const char* tensorkeep_checkpoint_name(const tensorkeep_checkpoint* checkpoint, size_t index,
                                       size_t* size) {
  const bool exists = index < tensorkeep_checkpoint_count(checkpoint);
  return give_text(exists ? &checkpoint->value.tensors[index].name : nullptr, size);
}

tensorkeep_status tensorkeep_checkpoint_at(const tensorkeep_checkpoint* checkpoint, size_t index,
                                           tensorkeep_tensor** result) {
  return create(result, [&] {
    return with_handle(checkpoint, [&](const Checkpoint& value) {
      if (index >= value.tensors.size()) {
        fail(ErrorCode::invalid_argument, "there is no index {} among {} tensors", index,
             value.tensors.size());
      }
      const auto& [name, tensor] = value.tensors[index];
      return tensorkeep_tensor{tensor, checkpoint->file, name};
    });
  });
}

tensorkeep_status tensorkeep_checkpoint_find(const tensorkeep_checkpoint* checkpoint,
                                             const char* name, tensorkeep_tensor** result) {
  return create(result, [&] {
    return with_handle(checkpoint, [&](const Checkpoint& value) {
      return tensorkeep_tensor{value.tensors.at(required(name, "name")), checkpoint->file, name};
    });
  });
}

tensorkeep_status tensorkeep_checkpoint_add(tensorkeep_checkpoint* checkpoint, const char* name,
                                            const tensorkeep_tensor* tensor) {
  return guarded([&] {
    TensorMap& tensors = required(checkpoint, "checkpoint")->value.tensors;
    tensors.add(required(name, "name"), required(tensor, "tensor")->value);
  });
}

tensorkeep_status tensorkeep_checkpoint_cast(const tensorkeep_checkpoint* checkpoint,
                                             const char* dtype, tensorkeep_checkpoint** result) {
  return create(result, [&] {
    return with_handle(checkpoint, [&](const Checkpoint& value) {
      return tensorkeep_checkpoint(cast(value, dtype_named(dtype)), checkpoint->file);
    });
  });
}

tensorkeep_status tensorkeep_checkpoint_read(const tensorkeep_checkpoint* checkpoint,
                                             void* const* destinations, const size_t* sizes,
                                             size_t count, const tensorkeep_options* options) {
  return guarded([&] {
    with_handle(checkpoint, [&](const Checkpoint& value) {
      if (count != value.tensors.size()) {
        fail(ErrorCode::invalid_argument, "there are {} tensors and {} destinations",
             value.tensors.size(), count);
      }
      const std::span each_destination = array_of(destinations, count, "destinations");
      const std::span each_size = array_of(sizes, count, "sizes");
      std::vector<std::span<std::byte>> out(count);
      for (size_t index = 0; index < count; ++index) {
        out[index] = with_tensor(value.tensors[index].name, [&] {
          return array_of(static_cast<std::byte*>(each_destination[index]), each_size[index],
                          "destination");
        });
      }
      load_into(value, out, or_defaults(options).transfer);
    });
  });
}

const char* tensorkeep_skipped_name(const tensorkeep_checkpoint* checkpoint, size_t index,
                                    size_t* size) {
  const Skipped* entry = skipped_at(checkpoint, index);
  return give_text(entry == nullptr ? nullptr : &entry->name, size);
}

const char* tensorkeep_skipped_reason(const tensorkeep_checkpoint* checkpoint, size_t index,
                                      size_t* size) {
  const Skipped* entry = skipped_at(checkpoint, index);
  return give_text(entry == nullptr ? nullptr : &entry->reason, size);
}

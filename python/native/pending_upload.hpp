#pragma once

#include <memory>

#include "core/base/fail.hpp"
#include "devices/upload.hpp"
#include "interpreter.hpp"

namespace tensorkeep::python {

/// An `Upload` whose waits give the GIL away. Needs the GIL.
class PendingUpload {
 public:
  /// `target` is `(address, size, stream)`.
  PendingUpload(Prefetcher& source, const Prefetcher::Entry& entry, nb::handle target) {
    const auto address = nb::cast<std::uint64_t>(target[0]);
    const auto size = nb::cast<std::uint64_t>(target[1]);
    const std::optional stream = device_stream_of(target[2]);
    if (!stream || size != entry.tensor.bytes()) {
      fail(ErrorCode::invalid_argument, "it needs {} bytes on a device, not {}",
           entry.tensor.bytes(), size);
    }
    upload_ = without_gil([&] {
      auto upload = std::make_unique<Upload>(*stream);
      upload->start(source, entry, address);
      return upload;
    });
  }

  void finish() {
    if (auto upload = std::move(upload_)) without_gil([&] { std::exchange(upload, {})->finish(); });
  }
  /// Waits too, but reports nothing.
  void abandon() {
    if (auto upload = std::move(upload_)) without_gil([&] { upload.reset(); });
  }

 private:
  std::unique_ptr<Upload> upload_;
};

}  // namespace tensorkeep::python

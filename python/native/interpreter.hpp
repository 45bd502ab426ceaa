#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "bindings.hpp"
#include "core/platform/paths.hpp"
#include "gil.hpp"
#include "tensorkeep/device.hpp"
#include "tensorkeep/open.hpp"
#include "tensorkeep/transfer.hpp"

// Living with the interpreter: its signals, its collector and its basic types.
namespace tensorkeep::python {

/// Runs Python's signal handlers, and throws what they raise. Needs the GIL.
void check_signals();

/// Options that let Ctrl-C cancel a transfer that runs without the GIL.
TransferOptions interruptible();

/// For making very many objects that all stay alive, which collections would only walk again.
class CollectorPause {
 public:
  CollectorPause() = default;
  CollectorPause(const CollectorPause&) = delete;
  CollectorPause& operator=(const CollectorPause&) = delete;
  ~CollectorPause() {
    if (was_enabled_) PyGC_Enable();
  }

 private:
  bool was_enabled_ = PyGC_Disable() != 0;
};

/// A `str` as UTF-8, valid while it lives. Anything else raises a `TypeError` about `role`.
std::string_view text_of(nb::handle object, const char* role);
inline nb::str to_str(std::string_view text) { return nb::str(text.data(), text.size()); }
/// From `str`, `bytes` or `os.PathLike`, as `os.fsencode` makes it: UTF-8 on Windows.
std::string path_text_of(nb::handle object);
inline std::filesystem::path path_of(nb::handle object) {
  return platform::path_of(path_text_of(object));
}
/// As `os.fsdecode` makes it.
nb::object to_path_str(std::string_view text);
DType dtype_named(nb::handle name);

nb::list to_list(std::span<const std::uint64_t> shape);
/// A dict, or None.
nb::object to_python(const std::optional<Metadata>& metadata);
std::optional<Metadata> metadata_of(nb::handle object);
/// A dict from names to reasons.
nb::dict to_python(const std::vector<Skipped>& skipped);
/// For text that need not be UTF-8.
nb::list to_printable_list(const std::vector<std::string>& texts);
/// From what `_options.open_options` returns.
OpenOptions open_options_of(const nb::dict& given);

/// From None, or `(is_hip, device, stream)`.
std::optional<DeviceStream> device_stream_of(nb::handle object);

}  // namespace tensorkeep::python

#pragma once

#include <functional>
#include <map>
#include <string>

#include "core/base/limits.hpp"
#include "formats/collector.hpp"

namespace tensorkeep::orbax {

/// Values by keys such as "a.b/.zarray". Each is opened through the collector when it is called.
using Store = std::map<std::string, std::function<SourcePtr()>>;

inline void check_key_count(std::uint64_t count) { check_per_tensor(count, 16, "files or keys"); }
inline constexpr std::string_view ocdbt_manifest_name = "manifest.ocdbt";

// `folder` is a path in the collector's folder. It is empty, or ends with a slash.

/// Every file at any depth.
Store read_folder_store(const std::string& folder, Collector& out);
/// The latest version of a database in TensorStore's OCDBT format.
Store read_ocdbt_store(const std::string& folder, Collector& out);

}  // namespace tensorkeep::orbax

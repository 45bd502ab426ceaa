#include "core/io/file_output.hpp"

#include <utility>

#include "core/io/atomic_output.hpp"
#include "core/io/save_target.hpp"
#include "core/io/stream_output.hpp"

namespace tensorkeep {

std::unique_ptr<Output> create_file_output(const std::filesystem::path& path,
                                           OutputOptions options) {
  SaveTarget target = resolve_save_target(path);
  if (target.is_stream) return std::make_unique<StreamOutput>(target, std::move(options));
  return std::make_unique<AtomicOutput>(std::move(target), std::move(options));
}

}  // namespace tensorkeep

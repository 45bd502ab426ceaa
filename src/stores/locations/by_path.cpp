// The public functions of the core that take a path. They are here because it may be any URL.
#include "core/safetensors/repeating_progress.hpp"
#include "stores/locations/location.hpp"
#include "tensorkeep/stream_writer.hpp"

namespace tensorkeep {

std::shared_ptr<const Source> open_source(const std::filesystem::path& location, bool read_ahead) {
  return source_at(location, read_ahead);
}

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path)
    : SafetensorsFile(source_at(path)) {}

StreamWriter::StreamWriter(const Declaration& declaration, const std::filesystem::path& path,
                           const SaveOptions& options)
    : StreamWriter(declaration, check_writable(path), path, options) {}

Stats save(const Checkpoint& checkpoint, const std::filesystem::path& path,
           const SaveOptions& options) {
  Staged file = stage_file(checkpoint, path, options);
  file.commit();
  return file.stats();
}

Stats save_sharded(const Checkpoint& checkpoint, const std::filesystem::path& folder,
                   const ShardOptions& options) {
  RepeatingProgress progress(options.transfer);
  ShardOptions repeating = options;
  repeating.transfer = progress.options();
  Staged shards = stage_shards(
      checkpoint,
      create_output_folder(folder, {.durable = options.durable, .on_wait = progress.repeater()}),
      repeating);
  shards.commit();
  return shards.stats();
}

}  // namespace tensorkeep

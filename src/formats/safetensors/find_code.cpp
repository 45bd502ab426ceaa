#include "formats/code/in_formats.hpp"
#include "formats/code/text_files.hpp"
#include "tensorkeep/safetensors.hpp"

namespace tensorkeep::code {

void find_in_safetensors(const SourcePtr& source, Findings& out) {
  const std::optional<Metadata> metadata = SafetensorsFile(source).header().metadata();
  out.checked("configs in the metadata");
  if (!metadata) return;
  for (const auto& [key, value] : *metadata) find_code_in_metadata(key, value, out);
}

}  // namespace tensorkeep::code

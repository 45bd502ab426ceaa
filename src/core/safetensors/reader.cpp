#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/safetensors/verifying_source.hpp"
#include "tensorkeep/safetensors.hpp"

namespace tensorkeep {

SafetensorsFile::SafetensorsFile(std::shared_ptr<const Source> source)
    : source_(std::move(source)), header_(read_header(*source_)) {}

SafetensorsFile::SafetensorsFile(Bytes bytes) : SafetensorsFile(memory_source(std::move(bytes))) {}

std::size_t SafetensorsFile::index_of(std::string_view name) const {
  const auto index = header_.find(name);
  if (!index) {
    throw make_error(ErrorCode::not_found, "none of its {} tensors has this name",
                     with_commas(header_.size()))
        .in_file(source_->name())
        .in_tensor(name)
        .known_as("File does not contain tensor " + abbreviate(name));
  }
  return *index;
}

Tensor SafetensorsFile::tensor_at(std::size_t index) const {
  const Header::Entry entry = header_[index];
  return stored_tensor(entry.type(), source_, entry.range.offset);
}

Checkpoint SafetensorsFile::checkpoint() const {
  Checkpoint checkpoint{.metadata = header_.metadata()};
  for (std::size_t index = 0; index < header_.size(); ++index) {
    checkpoint.tensors.add(std::string(header_[index].name), tensor_at(index));
  }
  return checkpoint;
}

SafetensorsFile SafetensorsFile::verifying(Verify verify) const {
  SafetensorsFile checked = *this;
  checked.source_ =
      with_file(source_->name(), [&] { return verifying_source(source_, header_, verify); });
  return checked;
}

}  // namespace tensorkeep

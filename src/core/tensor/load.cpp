#include "core/base/fail.hpp"
#include "core/base/memory.hpp"
#include "core/tensor/own_transfer.hpp"
#include "tensorkeep/transfer.hpp"

namespace tensorkeep {
namespace {

class MemorySink final : public Sink {
 public:
  explicit MemorySink(std::span<const std::span<std::byte>> destinations)
      : destinations_(destinations) {}

  SinkPlan begin(const Checkpoint& checkpoint) override {
    if (destinations_.size() != checkpoint.tensors.size()) {
      fail(ErrorCode::invalid_argument, "there are {} tensors and {} destinations",
           checkpoint.tensors.size(), destinations_.size());
    }
    SinkPlan plan;
    plan.placements.reserve(destinations_.size());
    std::uint64_t offset = 0;
    for (std::size_t index = 0; index < destinations_.size(); ++index) {
      const auto& [name, tensor] = checkpoint.tensors[index];
      const std::span<std::byte> out = destinations_[index];
      if (out.size() != tensor.bytes()) {
        throw make_error(ErrorCode::invalid_argument, "it needs a buffer of {} bytes, not {}",
                         tensor.bytes(), out.size())
            .in_tensor(name);
      }
      plan.placements.push_back({tensor, name, offset, out.data()});
      offset += out.size();
    }
    return plan;
  }

 private:
  std::span<const std::span<std::byte>> destinations_;
};

}  // namespace

Stats load_into(const Checkpoint& checkpoint, std::span<const std::span<std::byte>> destinations,
                const TransferOptions& options) {
  MemorySink sink(destinations);
  return transfer(checkpoint, sink, options);
}

std::vector<Buffer> load(const Checkpoint& checkpoint, const TransferOptions& options) {
  std::vector<std::uint64_t> sizes;
  std::vector<std::uint64_t> file_offsets;
  sizes.reserve(checkpoint.tensors.size());
  file_offsets.reserve(checkpoint.tensors.size());
  for (const auto& [name, tensor] : checkpoint.tensors) {
    const auto extent = tensor.extent();
    sizes.push_back(tensor.bytes());
    file_offsets.push_back(extent ? extent->range.offset : 0);
  }
  std::vector<Buffer> buffers = allocate_like(sizes, file_offsets);

  std::vector<std::span<std::byte>> destinations;
  destinations.reserve(buffers.size());
  for (const Buffer& buffer : buffers) destinations.push_back(buffer.span);
  MemorySink sink(destinations);
  transfer_to_own_memory(checkpoint, sink, options);
  return buffers;
}

}  // namespace tensorkeep

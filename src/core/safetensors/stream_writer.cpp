#include "tensorkeep/stream_writer.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/safetensors/checksum_output.hpp"
#include "core/safetensors/file_plan.hpp"
#include "core/tensor/passing_sink.hpp"

namespace tensorkeep {
namespace {

/// Stands for a tensor while the file is laid out.
class PromisedTensor final : public Tensor::Impl {
 public:
  using Impl::Impl;

  void read(const Box& /*box*/, std::span<std::byte> /*out*/) const override {
    fail(ErrorCode::invalid_argument, "it is declared, and has no values yet");
  }
};

Checkpoint promised(const Declaration& declaration) {
  Checkpoint checkpoint{.metadata = declaration.metadata};
  for (const Declaration::Entry& entry : declaration.tensors) {
    with_tensor(entry.name, [&] {
      checkpoint.tensors.add(entry.name, Tensor(std::make_shared<PromisedTensor>(entry.type)));
    });
  }
  return checkpoint;
}

std::string describe(const TensorType& type) {
  return fmt::format("{} {}", dtype_name(type.dtype), format_shape(type.shape));
}

}  // namespace

class StreamWriter::Draft {
 public:
  Draft(const Declaration& declaration, std::string name, TransferOptions options, bool checksum)
      : name_(std::move(name)),
        options_(std::move(options)),
        checkpoint_(promised(declaration)),
        plan_(plan_file(checkpoint_, checksum)) {
    for (const Placement& placement : std::span(plan_.placements).subspan(1)) {
      waiting_.emplace(*placement.name, &placement);
    }
  }

  const std::string& name() const { return name_; }

  void start(std::unique_ptr<Output> owned) { start(*(owned_ = std::move(owned))); }
  void start(Output& output) {
    output_ = std::make_unique<ChecksumOutput>(plan_, output);
    hints_ = output_->prepare(plan_.size);
    if (!plan_.checksums.empty() && hints_.in_order && !hints_.can_seek) {
      fail(ErrorCode::invalid_argument,
           "the target cannot seek, and checksums stand before the tensors. Write to a file, or "
           "save all the tensors in one call");
    }
    place(plan_.placements.front());
  }

  std::vector<std::string> remaining() const {
    std::vector<std::string> names;
    for (const Placement& placement : plan_.placements) {
      if (placement.name && waiting_.contains(*placement.name)) names.emplace_back(*placement.name);
    }
    return names;
  }

  void write(std::string_view name, const Tensor& tensor) {
    const auto found = waiting_.find(name);
    if (found == waiting_.end()) {
      fail(ErrorCode::invalid_argument, "it was {}",
           checkpoint_.tensors.find(name) != nullptr ? "written already" : "not declared");
    }
    const Placement& slot = *found->second;
    if (tensor.type() != slot.tensor.type()) {
      fail(ErrorCode::invalid_argument, "it was declared as {}, and is {}",
           describe(slot.tensor.type()), describe(tensor.type()));
    }
    if (hints_.in_order && !hints_.can_seek && tensor.bytes() > 0 && slot.offset != written_) {
      fail(ErrorCode::invalid_argument,
           "the target cannot seek, so tensors must come in the order of `remaining`");
    }
    place({tensor, slot.name, slot.offset});
    waiting_.erase(found);
  }

  void commit() {
    if (!waiting_.empty()) {
      throw make_error(ErrorCode::invalid_argument,
                       "it was declared and never written ({} of {} tensors are missing)",
                       waiting_.size(), checkpoint_.tensors.size())
          .in_tensor(waiting_.begin()->first);
    }
    output_->commit();
  }

 private:
  void place(const Placement& placement) {
    PassingSink sink({{placement}, hints_},
                     [&](std::uint64_t offset, auto bytes) { output_->write(offset, bytes); });
    written_ += transfer({}, sink, options_).bytes;
  }

  std::string name_;
  TransferOptions options_;
  Checkpoint checkpoint_;
  FilePlan plan_;
  std::map<std::string_view, const Placement*> waiting_;
  std::unique_ptr<Output> owned_;
  std::unique_ptr<ChecksumOutput> output_;
  WriteHints hints_;
  std::uint64_t written_ = 0;
};

StreamWriter::StreamWriter(const Declaration& declaration, const Store& store, const Location& file,
                           const SaveOptions& options) {
  OutputOptions file_options{.durable = options.durable};
  if (const auto& progress = options.transfer.progress) {
    file_options.on_wait = [progress] { progress(0, 0); };
  }
  with_file(file.text(), [&] {
    draft_ = std::make_unique<Draft>(declaration, file.text(), options.transfer, options.checksum);
    draft_->start(store.create(file, file_options));
  });
}

StreamWriter::StreamWriter(const Declaration& declaration, Output& output,
                           const TransferOptions& options)
    : draft_(std::make_unique<Draft>(declaration, "", options, false)) {
  draft_->start(output);
}

StreamWriter::StreamWriter(StreamWriter&&) noexcept = default;
StreamWriter& StreamWriter::operator=(StreamWriter&&) noexcept = default;
StreamWriter::~StreamWriter() = default;

StreamWriter::Draft& StreamWriter::draft() const {
  if (!draft_)
    fail(ErrorCode::invalid_argument, "the writer has finished or failed. Start a new one");
  return *draft_;
}

std::vector<std::string> StreamWriter::remaining() const { return draft().remaining(); }

void StreamWriter::write(std::string_view name, const Tensor& tensor) {
  Draft& current = draft();
  // Held here, so that an exception abandons the file.
  std::unique_ptr<Draft> held = std::move(draft_);
  with_file(current.name(), [&] { with_tensor(name, [&] { current.write(name, tensor); }); });
  draft_ = std::move(held);
}

void StreamWriter::commit() {
  Draft& current = draft();
  const std::unique_ptr<Draft> held = std::move(draft_);
  with_file(current.name(), [&] { current.commit(); });
}

}  // namespace tensorkeep

#include <utility>

#include "base/fail.hpp"
#include "remote/location.hpp"
#include "safetensors/file_plan.hpp"
#include "safetensors/repeating_progress.hpp"
#include "safetensors/write_plan.hpp"
#include "tensorkeep/safetensors.hpp"

namespace tensorkeep {
namespace {

class OutputSink final : public Sink {
 public:
  /// `open` is called only once the checkpoint is known to be writable.
  OutputSink(std::function<FilePlan()> make_plan, std::function<Output&()> open)
      : make_plan_(std::move(make_plan)), open_(std::move(open)) {}

  SinkPlan begin(const Checkpoint& /*checkpoint*/) override {
    FilePlan plan = make_plan_();
    output_ = &open_();
    return {std::move(plan.placements), output_->prepare(plan.size)};
  }
  void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
    output_->write(offset, bytes);
  }
  void finish() override { output_->commit(); }

 private:
  std::function<FilePlan()> make_plan_;
  std::function<Output&()> open_;
  Output* output_ = nullptr;
};

class SerializingSink final : public Sink {
 public:
  explicit SerializingSink(const std::function<std::byte*(std::uint64_t)>& reserve)
      : reserve_(reserve) {}

  SinkPlan begin(const Checkpoint& checkpoint) override {
    FilePlan plan = plan_file(checkpoint);
    std::byte* start = reserve_(plan.size);
    for (Placement& placement : plan.placements) placement.memory = start + placement.offset;
    return {std::move(plan.placements)};
  }

 private:
  const std::function<std::byte*(std::uint64_t)>& reserve_;
};

}  // namespace

Stats save(const Checkpoint& checkpoint, const std::filesystem::path& path,
           const SaveOptions& options) {
  return write_plan([&] { return plan_file(checkpoint); }, path, options);
}

Stats write_plan(const std::function<FilePlan()>& make_plan, const std::filesystem::path& path,
                 const SaveOptions& options) {
  RepeatingProgress progress(options.transfer);
  const FileOutputOptions file_options{
      .durable = options.durable, .whole_pages = true, .on_wait = progress.repeater()};
  std::unique_ptr<Output> output;
  OutputSink sink(make_plan,
                  [&]() -> Output& { return *(output = create_output(path, file_options)); });
  return with_file(path.native(), [&] { return transfer({}, sink, progress.options()); });
}

Stats save(const Checkpoint& checkpoint, Output& output, const TransferOptions& options) {
  OutputSink sink([&] { return plan_file(checkpoint); }, [&]() -> Output& { return output; });
  return transfer(checkpoint, sink, options);
}

void serialize_into(const Checkpoint& checkpoint,
                    const std::function<std::byte*(std::uint64_t)>& reserve,
                    const TransferOptions& options) {
  SerializingSink sink(reserve);
  transfer(checkpoint, sink, options);
}

Buffer serialize(const Checkpoint& checkpoint, const TransferOptions& options) {
  Buffer buffer;
  serialize_into(
      checkpoint, [&](std::uint64_t size) { return (buffer = allocate(size)).span.data(); },
      options);
  return buffer;
}

}  // namespace tensorkeep

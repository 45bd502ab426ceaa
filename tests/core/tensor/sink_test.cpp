#include <atomic>
#include <cstring>
#include <thread>

#include "core/base/memory.hpp"
#include "core/base/text.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "tensorkeep/safetensors.hpp"

namespace tensorkeep::test {
namespace {

/// A caller's own output, which checks that its hints are followed.
class StrictOutput final : public Output {
 public:
  explicit StrictOutput(WriteHints hints) : hints_(hints) {}

  WriteHints prepare(std::uint64_t size) override {
    bytes_.resize(size);
    return hints_;
  }
  void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
    if (hints_.in_order) {
      EXPECT_EQ(offset, written_);
      EXPECT_EQ(std::this_thread::get_id(), caller_);
    }
    EXPECT_TRUE(!hints_.aligned ||
                reinterpret_cast<std::uintptr_t>(bytes.data()) % page_size() == 0);
    std::memcpy(&bytes_[offset], bytes.data(), bytes.size());
    written_ += bytes.size();
  }
  void commit() override {
    EXPECT_EQ(written_, bytes_.size());
    committed = std::move(bytes_);
  }

  std::string committed;

 private:
  WriteHints hints_;
  std::string bytes_;
  std::atomic<std::uint64_t> written_{0};
  std::thread::id caller_ = std::this_thread::get_id();
};

std::string data_of(const std::string& file) {
  return contents(SafetensorsFile(Bytes::of(file)).checkpoint());
}

std::string into_memory(const Checkpoint& checkpoint, const TransferOptions& options) {
  std::string bytes;
  for (const Buffer& buffer : load(checkpoint, options)) bytes += as_text(buffer.span);
  return bytes;
}

std::string into_serialized(const Checkpoint& checkpoint, const TransferOptions& options) {
  return data_of(std::string(as_text(serialize(checkpoint, options).span)));
}

std::string into_file(const Checkpoint& checkpoint, const TransferOptions& options) {
  const TempFolder folder;
  save(checkpoint, folder / "model", {.transfer = options});
  return data_of(read_file(folder / "model"));
}

std::string into_pipe(const Checkpoint& checkpoint, const TransferOptions& options) {
  const TempFolder folder;
  const auto pipe = make_pipe(folder / "pipe");
  std::string received;
  std::jthread reader([&] { received = pipe.second(); });
  // With no progress before the pipe is open, the reader is sure to see its end.
  TransferOptions once_open = options;
  once_open.progress = [&](std::uint64_t done, std::uint64_t total) {
    if (total > 0 && options.progress) options.progress(done, total);
  };
  save(checkpoint, pipe.first, {.transfer = once_open});
  reader.join();
  return data_of(received);
}

template <bool InOrder, bool Aligned, unsigned Depth = 0, std::uint64_t WriteBytes = 0>
std::string into_output(const Checkpoint& checkpoint, const TransferOptions& options) {
  StrictOutput output(
      {.in_order = InOrder, .aligned = Aligned, .depth = Depth, .write_bytes = WriteBytes});
  save(checkpoint, output, options);
  return data_of(output.committed);
}

struct SinkKind {
  const char* name;
  /// Transfers a checkpoint, and returns the tensors' bytes as they arrived, end to end.
  std::string (*deliver)(const Checkpoint&, const TransferOptions&);
};

const SinkKind sink_kinds[] = {
    {"Memory", into_memory},
    {"Serialized", into_serialized},
    {"File", into_file},
    {"Pipe", into_pipe},
    {"Output", into_output<false, false>},
    {"OrderedOutput", into_output<true, false>},
    {"SlowOrderedOutput", into_output<true, false, 2, tile_bytes>},
    {"OutputOfParts", into_output<false, false, 3, 5 << 20>},
    {"AlignedOutput", into_output<false, true>},
};

class EverySink : public testing::TestWithParam<SinkKind> {};

INSTANTIATE_TEST_SUITE_P(, EverySink, testing::ValuesIn(sink_kinds), row_name);

TEST_P(EverySink, ReceivesEveryByteWhateverTheThreadCount) {
  Checkpoint checkpoint = sample_checkpoint(2 * tile_bytes + 1000);
  const auto row = memory_source(Bytes::of(random_bytes(1001)));
  checkpoint.tensors.add("view", strided_tensor({DType::u8, {5000, 1001}}, {row, 0, {0, 1}}));
  const std::string expected = contents(checkpoint);
  for (const unsigned threads : {1U, 4U}) {
    EXPECT_TRUE(same_bytes(GetParam().deliver(checkpoint, {.threads = threads}), expected));
  }
}

TEST_P(EverySink, TakesNoTensorsOrOnlyEmptyOnes) {
  Checkpoint checkpoint;
  EXPECT_EQ(GetParam().deliver(checkpoint, {}), "");
  checkpoint.tensors.add("empty", byte_tensor(""));
  EXPECT_EQ(GetParam().deliver(checkpoint, {}), "");
}

TEST_P(EverySink, IsCancelledByAnExceptionFromProgress) {
  struct Interrupt {};
  const auto cancel = [](std::uint64_t done, std::uint64_t) {
    if (done > 0) throw Interrupt();
  };
  EXPECT_THROW(GetParam().deliver(sample_checkpoint(2 * tile_bytes), {3, cancel}), Interrupt);
}

TEST_P(EverySink, NamesTheTensorAndTheFileThatCouldNotBeRead) {
  const TempFolder folder;
  const auto path = folder.write("input", random_bytes(300));
  const auto source = open_file(path);
  std::filesystem::resize_file(path, 150);
  const TensorType type{DType::u8, {100}};
  for (const Tensor& broken :
       {stored_tensor(type, source, 100), strided_tensor(type, {source, 199, {-1}})}) {
    Checkpoint checkpoint = sample_checkpoint(tile_bytes);
    checkpoint.tensors.add("whole", stored_tensor(type, source, 0));
    checkpoint.tensors.add("wrecked", broken);
    const Error error = error_of([&] { GetParam().deliver(checkpoint, {.threads = 2}); });
    EXPECT_EQ(error.tensor(), "wrecked");
    EXPECT_EQ(error.file(), path);
  }
}

}  // namespace
}  // namespace tensorkeep::test

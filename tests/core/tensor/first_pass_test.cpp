#include "core/tensor/first_pass.hpp"

#include <cstring>
#include <future>
#include <latch>
#include <thread>

#include "app/read_from.hpp"
#include "core/base/arithmetic.hpp"
#include "core/base/interruption.hpp"
#include "core/base/text.hpp"
#include "core/base/workers.hpp"
#include "models/schemes/encoders.hpp"
#include "support/counting_source.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/variable.hpp"
#include "tensorkeep/tensorkeep.hpp"
#include "transforms/views/packed_tensor.hpp"

namespace tensorkeep::test {
namespace {

class ByteSum final : public Reducer {
 public:
  void add(Range /*elements*/, std::span<const std::byte> values) override {
    std::uint64_t part = 0;
    for (const std::byte value : values) part += std::to_integer<unsigned>(value);
    sum_ += part;
  }
  void finish(std::span<std::byte> out) override {
    const std::uint64_t sum = sum_;
    std::memcpy(out.data(), &sum, sizeof sum);
  }

 private:
  std::atomic<std::uint64_t> sum_{0};
};

Tensor sum_of(const Tensor& input) {
  return reduced_tensor({DType::u64, {1}}, {"w", input, 1, std::make_unique<ByteSum>});
}

std::uint64_t number_in(const Tensor& tensor) { return tensor.values<std::uint64_t>().at(0); }

Checkpoint holding(const std::vector<Tensor>& tensors) {
  Checkpoint checkpoint;
  for (const Tensor& tensor : tensors)
    checkpoint.tensors.add(std::to_string(checkpoint.tensors.size()), tensor);
  return checkpoint;
}

/// Hides its input, as a subclass may.
struct OpaqueTensor final : Tensor::Impl {
  explicit OpaqueTensor(Tensor hidden) : Impl(hidden.type()), input(std::move(hidden)) {}
  void read(const Box& box, std::span<std::byte> out) const override { input.read(box, out); }
  Tensor input;
};

class Reducing : public testing::Test {
 protected:
  static constexpr std::uint64_t size = 2 * tile_bytes + 3;

  const std::shared_ptr<CountingSource> source =
      std::make_shared<CountingSource>(std::string(size, '\2'));
  const Tensor sum = sum_of(stored_tensor({DType::u8, {size}}, source, 0));

 private:
  ScopedVariable no_cap_{"TENSORKEEP_THREADS", ""};
};

TEST_F(Reducing, ManyDirectReadsRunThePassOnce) {
  EXPECT_EQ(source->bytes_sent, 0U);
  run_workers(8, [&](unsigned, const auto&) { EXPECT_EQ(number_in(sum), 2 * size); });
  load(holding({sum}));
  EXPECT_EQ(source->bytes_sent, size);
}

TEST_F(Reducing, EveryJobFindsThePassBeneathTransformsAndRunsItInParallel) {
  const std::vector<std::function<void(const Checkpoint&)>> jobs{
      [](const Checkpoint& model) { load(model, {.threads = 2}); },
      [](const Checkpoint& model) { hash(model, {.threads = 2}); },
      [](const Checkpoint& model) { statistics(model, {.threads = 2}); },
      [](const Checkpoint& model) { diff(model, model, {.transfer = {.threads = 2}}); }};
  for (const auto& job : jobs) {
    std::promise<void> second_tile;
    source->bytes_sent = 0;
    source->on_read = [&](Range range) {
      if (range.offset == tile_bytes) second_tile.set_value();
      if (range.offset > 0) return;
      EXPECT_EQ(second_tile.get_future().wait_for(std::chrono::seconds(20)),
                std::future_status::ready);
    };
    const Tensor fresh = sum_of(stored_tensor({DType::u8, {size}}, source, 0));
    job(holding({crop(reinterpret(fresh, {DType::u8, {8}}), {{1}, {2}}), fresh}));
    EXPECT_EQ(number_in(fresh), 2 * size);
    EXPECT_EQ(source->bytes_sent, size);
  }
}

TEST_F(Reducing, AFailureNamesTheTensorAndTheInputAndALaterReadTriesAgain) {
  source->on_read = [](Range range) {
    if (range.offset >= tile_bytes) throw Error(ErrorCode::io, "broken");
  };
  EXPECT_EQ(error_of([&] { number_in(sum); }).tensor(), "w");
  const TempFolder folder;
  const Error error = error_of([&] { save(holding({read_from("input", sum)}), folder / "out"); });
  EXPECT_EQ(error.tensor(), "w");
  EXPECT_EQ(error.file(), "input");
  source->on_read = nullptr;
  EXPECT_EQ(number_in(sum), 2 * size);
}

TEST_F(Reducing, ProgressStandsStillAndCanCancel) {
  const auto cancel = [&](std::uint64_t done, std::uint64_t total) {
    EXPECT_EQ(done, 0U);
    EXPECT_EQ(total, sum.bytes());
    if (source->bytes_sent > 0) throw Error(ErrorCode::cancelled, "stop");
  };
  EXPECT_ERROR(cancelled, load(holding({sum}), {1, cancel}));
  EXPECT_LT(source->bytes_sent, size);
  EXPECT_EQ(number_in(sum), 2 * size);
}

TEST_F(Reducing, AReadThatWaitsForAnotherCanBeInterrupted) {
  std::latch has_begun(1);
  std::latch may_go_on(1);
  source->on_read = [&](Range range) {
    if (range.offset > 0) return;
    has_begun.count_down();
    may_go_on.wait();
  };
  const std::jthread first([&] { EXPECT_EQ(number_in(sum), 2 * size); });
  has_begun.wait();
  const InterruptionScope scope([] { throw Error(ErrorCode::cancelled, "stop"); });
  EXPECT_ERROR(cancelled, number_in(sum));
  may_go_on.count_down();
}

TEST_F(Reducing, OnePassMayReadAnother) {
  const Tensor outer = sum_of(sum);
  load(holding({outer, sum}));
  EXPECT_EQ(source->bytes_sent, size);
  EXPECT_EQ(number_in(outer), 6U + 1U);  // The bytes of 2^24 + 6.
}

TEST_F(Reducing, APassMayBeHiddenFromTheJobThatRunsIt) {
  const Tensor outer = sum_of(Tensor(std::make_shared<OpaqueTensor>(sum)));
  load(holding({outer, sum}));
  EXPECT_EQ(number_in(outer), 6U + 1U);
  EXPECT_EQ(number_in(sum), 2 * size);
}

TEST_F(Reducing, NothingIsKeptOfValuesThatFailTheirChecksum) {
  const TempFolder folder;
  save(holding({byte_tensor(std::string(mib, 'x'))}), folder / "a", {.checksum = true});
  std::string bytes = contents(*open_file(folder / "a"));
  bytes.back() ^= 1;
  const Checkpoint damaged = open(folder.write("b", bytes), {.verify = Verify::always});
  // The damage lies outside the part, so only the check at the job's end finds it.
  const Tensor of_part = sum_of(crop(damaged.tensors[0].tensor, {{0}, {kib}}));
  EXPECT_ERROR(corrupt, load(holding({of_part})));
  EXPECT_ERROR(corrupt, number_in(of_part));
}

TEST(Fp8Encoding, CodesAndScalesCanBeReadWithNoTransfer) {
  // Strips end inside blocks. Each block has its largest value, 448 times its scale, in a new row.
  constexpr std::uint64_t side = 384;
  constexpr std::uint64_t block = 128;
  std::vector<float> values(side * side, 1);
  std::vector<float> scales;
  for (std::uint64_t at = 0; at < 9; ++at) {
    scales.push_back(static_cast<float>(1U << at));
    values[(at / 3 * block + at * 15) * side + at % 3 * block] = -448 * scales.back();
  }
  const auto encoded = [&] {
    const Tensor weight = reinterpret(float_tensor(values), {DType::f32, {side, side}});
    return quant::Fp8Weight("w", weight, block, block, DType::f32);
  };
  EXPECT_EQ(encoded().scales().values<float>(), scales);
  const Tensor corner = crop(encoded().codes(nullptr), {{2 * block + 120, 2 * block}, {1, 2}});
  EXPECT_EQ(cast(corner, DType::f32).values<float>(), (std::vector<float>{-448, 1 / 256.0F}));
}

}  // namespace
}  // namespace tensorkeep::test

#include <atomic>

#include "release.hpp"

namespace release {
namespace {

/// Overrides only what it must.
class PlainSource : public tk::Source {
 public:
  explicit PlainSource(tk::Bytes bytes) : bytes_(std::move(bytes)) {}

  std::string name() const override { return "own"; }
  std::uint64_t size() const override { return bytes_.span.size(); }
  void read(std::span<const tk::ReadRequest> requests) const override {
    for (const tk::ReadRequest& each : requests) {
      check_range({each.offset, each.out.size()});
      std::ranges::copy(bytes_.span.subspan(each.offset, each.out.size()), each.out.begin());
    }
  }

 protected:
  tk::Bytes bytes_;
};

class FullSource final : public PlainSource {
 public:
  using PlainSource::PlainSource;

  void scan(tk::Range range, const Visitor& visit) const override {
    visit(bytes_.span.subspan(range.offset, range.size));
  }
  std::optional<tk::Bytes> view(tk::Range range) const override {
    return tk::Bytes{bytes_.span.subspan(range.offset, range.size), bytes_.owner};
  }
  tk::ReadHints hints() const override { return {4096, 0}; }
  unsigned depth(tk::Range /*range*/) const override { return 3; }
};

TEST_F(Release, AProgramsOwnSourceHasTheDefaults) {
  const PlainSource own(bytes_of({1, 2}));
  const tk::Source& source = own;
  Floats second(1);
  source.read_at(4, std::as_writable_bytes(std::span(second)));
  EXPECT_EQ(second, Floats{2});
  EXPECT_THROW(source.read_at(8, std::as_writable_bytes(std::span(second))), tk::Error);
  const tk::Source::Visitor keep = [&](std::span<const std::byte> all) { second = floats_in(all); };
  source.scan({0, 8}, keep);
  EXPECT_EQ(second, (Floats{1, 2}));
  EXPECT_FALSE(source.view({0, 8}));
  EXPECT_EQ(source.hints().merge_gap, tk::ReadHints{}.merge_gap);
  EXPECT_EQ(source.depth({0, 8}), 0U);
}

TEST_F(Release, AProgramsOwnSourceIsOpened) {
  const tk::Checkpoint model{two_tensors()};
  const tk::Bytes file = tk::Bytes::of(tk::serialize(model));
  const tk::Model plain = tk::open_model(std::make_shared<PlainSource>(file));
  EXPECT_TRUE(tk::diff(plain.checkpoint, model).agrees());

  const auto full = std::make_shared<FullSource>(file);
  const tk::Checkpoint opened = tk::open_model(full, {.format = "safetensors"}).checkpoint;
  EXPECT_EQ(tk::hash(opened), tk::hash(model));
  EXPECT_EQ(tk::SafetensorsFile(full).tensor("a").depth(), 3U);
  EXPECT_EQ(tk::read_header(*full).size(), 2U);
  EXPECT_EQ(tk::scan(full).file, "own");
}

/// One dimension of floats, each twice its index.
class PlainTensor : public tk::Tensor::Impl {
 public:
  explicit PlainTensor(Count size) : Impl({tk::DType::f32, {size}}) {}

  void read(const tk::Box& box, std::span<std::byte> out) const override {
    Floats values(box.size[0]);
    for (Count at = 0; at < values.size(); ++at)
      values[at] = static_cast<float>(2 * (box.start[0] + at));
    std::memcpy(out.data(), values.data(), out.size());
  }
};

class FullTensor final : public PlainTensor {
 public:
  FullTensor() : PlainTensor(3) {}

  void read_run(Count first, Count count, std::span<std::byte> out) const override {
    ++runs;
    Impl::read_run(first, count, out);
  }
  std::optional<tk::Extent> extent() const override { return tk::Extent{source_, {0, bytes()}}; }
  std::optional<tk::StridedLayout> layout() const override {
    return tk::StridedLayout{source_, 0, {tk::dtype_bits(type().dtype) / 8}};
  }
  unsigned depth() const override { return 5; }
  bool prepare() const override { return ++preparations > 1; }

  mutable std::atomic<int> runs = 0;
  mutable std::atomic<int> preparations = 0;

 private:
  SourcePtr source_ = tk::memory_source(bytes_of({0, 2, 4}));
};

TEST_F(Release, AProgramsOwnTensorHasTheDefaults) {
  const tk::Tensor tensor(std::make_shared<PlainTensor>(3));
  EXPECT_FALSE(tensor.extent() || tensor.layout());
  EXPECT_EQ(tensor.depth(), 0U);
  EXPECT_TRUE(tensor.prepare());
  tk::Checkpoint model;
  model.tensors.add("own", tensor);
  tk::save(model, "own.safetensors");
  EXPECT_EQ(tk::open("own.safetensors").tensors.at("own").values<float>(), (Floats{0, 2, 4}));
}

TEST_F(Release, EveryOverrideOfATensorIsCalled) {
  const auto own = std::make_shared<FullTensor>();
  const tk::Tensor tensor(own);
  EXPECT_FALSE(tensor.prepare());
  EXPECT_EQ(tensor.values<float>(), (Floats{0, 2, 4}));
  EXPECT_EQ(own->runs, 1);
  EXPECT_EQ(tensor.extent().value().range.size, 12U);
  EXPECT_EQ(tensor.layout().value().strides.at(0), 4);
  EXPECT_EQ(tensor.depth(), 5U);
  EXPECT_EQ(tk::cast(tensor, tk::DType::f64).depth(), 5U);
}

class MemoryOutput final : public tk::Output {
 public:
  tk::WriteHints prepare(std::uint64_t size) override {
    ++prepared;
    file = tk::allocate(size);
    return {.in_order = true};
  }
  void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
    std::ranges::copy(bytes, file.span.subspan(offset).begin());
  }
  void commit() override { ++committed; }

  Names names() const { return names_in(tk::SafetensorsFile(tk::Bytes::of(file)).checkpoint()); }

  tk::Buffer file;
  int prepared = 0;
  int committed = 0;
};

TEST_F(Release, AProgramsOwnOutputIsPreparedAndCommittedOnce) {
  MemoryOutput saved;
  tk::save({.tensors = two_tensors()}, saved);
  MemoryOutput with_options;
  tk::save({two_tensors()}, with_options, {.threads = 1});
  MemoryOutput streamed;
  tk::StreamWriter writer({{{"a", {tk::DType::f32, {2, 3}}}, {"b", {tk::DType::f32, {4}}}}},
                          streamed);
  for (const auto& [name, tensor] : two_tensors()) writer.write(name, tensor);
  writer.commit();
  for (const MemoryOutput* each : {&saved, &with_options, &streamed}) {
    EXPECT_EQ(each->names(), (Names{"a", "b"}));
    EXPECT_EQ(each->prepared, 1);
    EXPECT_EQ(each->committed, 1);
  }
  MemoryOutput abandoned;
  {
    const tk::StreamWriter unfinished({}, abandoned, {.threads = 1});
  }
  EXPECT_EQ(abandoned.committed, 0);
}

/// Has the tensors read straight into its memory, so it overrides only `begin`.
class PlainSink : public tk::Sink {
 public:
  tk::SinkPlan begin(const tk::Checkpoint& checkpoint) override {
    tk::SinkPlan plan;
    Count offset = 0;
    for (const auto& [name, tensor] : checkpoint.tensors) {
      plan.placements.push_back({tensor, name, offset, memory.span.data() + offset});
      offset += tensor.bytes();
    }
    return plan;
  }

  tk::Buffer memory = tk::allocate(40);
};

class FullSink final : public PlainSink {
 public:
  tk::SinkPlan begin(const tk::Checkpoint& checkpoint) override {
    tk::SinkPlan plan = PlainSink::begin(checkpoint);
    for (tk::Placement& each : plan.placements) each.memory = nullptr;
    plan.hints.in_order = true;
    return plan;
  }
  tk::Buffer staging() override {
    calls.emplace_back("staging");
    return tk::allocate(tk::tile_bytes);
  }
  void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
    calls.emplace_back("write");
    std::ranges::copy(bytes, memory.span.subspan(offset).begin());
  }
  void finish() override { calls.emplace_back("finish"); }

  Names calls;
};

TEST_F(Release, AProgramsOwnSinkGetsEveryByte) {
  const Floats expected{0, 1, 2, 3, 4, 5, 0, 1, 2, 3};
  PlainSink plain;
  EXPECT_EQ(tk::transfer({two_tensors()}, plain).bytes, 40U);
  EXPECT_EQ(floats_in(plain.memory.span), expected);
  FullSink full;
  tk::transfer({.tensors = two_tensors()}, full, {.threads = 1});
  EXPECT_EQ(floats_in(full.memory.span), expected);
  EXPECT_EQ(full.calls, (Names{"staging", "write", "finish"}));
}

}  // namespace
}  // namespace release

#include "release.hpp"

namespace release {
namespace {

TEST_F(Release, TensorsAreReadByBoxOrByBytes) {
  const tk::Tensor tensor = counting({2, 3});
  EXPECT_EQ(tensor.type(), (tk::TensorType{tk::DType::f32, {2, 3}}));
  EXPECT_EQ(tensor.dtype(), tk::DType::f32);
  EXPECT_EQ(tensor.shape(), (tk::Shape{2, 3}));
  EXPECT_EQ(tensor.bytes(), 24U);
  Floats two(2);
  tensor.read({{0, 1}, {2, 1}}, std::as_writable_bytes(std::span(two)));
  EXPECT_EQ(two, (Floats{1, 4}));
  tensor.read_bytes(8, std::as_writable_bytes(std::span(two)));
  EXPECT_EQ(two, (Floats{2, 3}));
  EXPECT_THROW(tensor.values<double>(), tk::Error);
  EXPECT_EQ(tensor.extent().value().range, (tk::Range{0, 24}));
  EXPECT_EQ(tensor.depth(), 0U);
  EXPECT_TRUE(tensor.prepare());
}

TEST_F(Release, TensorsAreMadeFromSourcesAndMemory) {
  const Floats values{0, 1, 2, 3};
  const SourcePtr source = tk::memory_source(bytes_of(values));
  EXPECT_EQ(tk::stored_tensor({tk::DType::f32, {2}}, source, 8).values<float>(), (Floats{2, 3}));
  const tk::Tensor reversed = tk::strided_tensor({tk::DType::f32, {4}}, {source, 12, {-4}});
  EXPECT_EQ(reversed.values<float>(), (Floats{3, 2, 1, 0}));
  EXPECT_EQ(reversed.layout().value().strides, std::vector<std::int64_t>{-4});
  EXPECT_EQ(tk::borrow<float>({2, 2}, values).values<float>(), values);
  EXPECT_EQ(tk::borrow({4}, std::span(values)).shape(), tk::Shape{4});
  const tk::Tensor text = tk::memory_tensor({tk::DType::u8, {2}}, tk::Bytes::of("\1\2"));
  EXPECT_EQ(tk::reinterpret(text, {tk::DType::u16, {1}}).values<std::uint16_t>().at(0), 0x0201);
}

TEST_F(Release, TransformsWrapTensors) {
  const tk::Tensor tensor = counting({2, 3});
  const tk::Slice slices[] = {{1, 1}, {.start = 2, .count = 2, .step = -2}};
  EXPECT_EQ(tk::slice(tensor, slices).values<float>(), (Floats{5, 3}));
  EXPECT_EQ(tk::slice(tensor, {}).shape(), tensor.shape());
  EXPECT_EQ(tk::crop(tensor, {{1, 1}, {1, 2}}).values<float>(), (Floats{4, 5}));
  EXPECT_EQ(tk::permute(tensor, {1, 0}).values<float>(), (Floats{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(tk::transpose(tensor).shape(), (tk::Shape{3, 2}));
  const tk::Tensor joined =
      tk::assemble({tk::DType::f32, {3}}, {{{0}, counting({1})}, {{1}, counting({2})}});
  EXPECT_EQ(joined.values<float>(), (Floats{0, 0, 1}));
  EXPECT_EQ(tk::cast(tensor, tk::DType::f64).values<double>().at(5), 5.0);
  const tk::Tensor pair = tk::memory_tensor({tk::DType::f4, {2}}, tk::Bytes::of("!"));
  EXPECT_EQ(tk::unpack_f4(pair).values<std::uint8_t>(), (std::vector<std::uint8_t>{1, 2}));
}

TEST_F(Release, CheckpointsAreCast) {
  const tk::TensorMap tensors = two_tensors();
  const tk::Checkpoint all = tk::cast({.tensors = tensors}, tk::DType::bf16);
  EXPECT_EQ(all.tensors.at("b").dtype(), tk::DType::bf16);
  EXPECT_EQ(tk::cast({tensors}, tk::DType::f16).tensors.at("a").dtype(), tk::DType::f16);
  EXPECT_TRUE(tk::cast({}, tk::DType::f16).tensors.empty());

  const auto is_a = [](const tk::NamedTensor& each) { return each.name == "a"; };
  const tk::Checkpoint some = tk::cast(all, tk::DType::f64, is_a);
  EXPECT_EQ(some.tensors.at("a").dtype(), tk::DType::f64);
  EXPECT_EQ(some.tensors.at("b").dtype(), tk::DType::bf16);
  EXPECT_TRUE(tk::cast({}, tk::DType::f64, tk::Selector(is_a)).tensors.empty());
}

TEST_F(Release, AProgramsOwnQuantizedWeightIsDecoded) {
  const auto decode = [](tk::DType dtype) { return tk::cast(counting({5}), dtype); };
  tk::Checkpoint model{two_tensors()};
  model.quantized.push_back({"w", "own", {tk::DType::f16, {5}}, decode, {"a", "b"}, 40});
  EXPECT_EQ(model.quantized[0].bits(), 64);
  EXPECT_EQ(names_in(tk::dequantize(model)), Names{"w"});
  EXPECT_EQ(tk::dequantize(model).tensors.at("w").dtype(), tk::DType::f16);
  EXPECT_EQ(tk::dequantize(model, std::nullopt).tensors.at("w").dtype(), tk::DType::f16);
  EXPECT_EQ(tk::dequantize(model, {}).tensors.at("w").dtype(), tk::DType::f16);
  EXPECT_EQ(tk::dequantize(model, tk::DType::f32).tensors.at("w").values<float>().at(4), 4);
  EXPECT_EQ(tk::cast(model, tk::DType::bf16).tensors.at("b").dtype(), tk::DType::f32);
  EXPECT_TRUE(tk::dequantize({}).tensors.empty());

  model.quantization_fault = tk::Error(tk::ErrorCode::unsupported, "its scheme is unknown");
  EXPECT_EQ(code_thrown_by([&] { tk::dequantize(model); }), tk::ErrorCode::unsupported);
}

TEST_F(Release, CheckpointsAreLoaded) {
  const tk::Checkpoint model{two_tensors()};
  const std::vector<tk::Buffer> buffers = tk::load(model);
  EXPECT_EQ(floats_in(buffers.at(1).span), (Floats{0, 1, 2, 3}));
  EXPECT_TRUE(tk::load({}, {.threads = 1}).empty());

  Floats a(6);
  Floats b(4);
  const std::vector<std::span<std::byte>> spans{std::as_writable_bytes(std::span(a)),
                                                std::as_writable_bytes(std::span(b))};
  EXPECT_EQ(tk::load_into(model, spans).bytes, 40U);
  EXPECT_EQ(a, (Floats{0, 1, 2, 3, 4, 5}));
  Count seen = 0;
  const tk::Stats stats = tk::load_into({model.tensors}, spans,
                                        {1, [&](Count /*done*/, Count total) { seen = total; }});
  EXPECT_EQ(stats.threads, 1U);
  EXPECT_EQ(stats.passes, 1U);
  EXPECT_EQ(seen, 40U);
}

TEST_F(Release, ValuesAreMeasured) {
  const tk::Checkpoint model{two_tensors()};
  const std::vector<tk::ValueStatistics> all = tk::statistics(model);
  EXPECT_EQ(all.at(1).finite, 4U);
  EXPECT_EQ(all.at(1).mean, 1.5);
  EXPECT_TRUE(tk::statistics({}, {.threads = 1}).empty());

  const tk::Checkpoint half = tk::cast(model, tk::DType::f16);
  EXPECT_TRUE(tk::diff(model, {model.tensors}).agrees());
  EXPECT_FALSE(tk::diff(model, half).agrees());
  EXPECT_TRUE(tk::diff(model, half, {.atol = 0.1}).tensors.at(0).agrees);
  const tk::Diff one_sided = tk::diff(model, {});
  EXPECT_EQ(one_sided.only_left, (Names{"a", "b"}));
  EXPECT_EQ(tk::diff({}, model, {}).only_right, (Names{"a", "b"}));

  const std::string digest = tk::hash(model);
  EXPECT_EQ(digest, "1c9f3bd51d7184ba11703903949582294a183f05d5f451741ee7f66bdf8229df");
  EXPECT_NE(tk::hash({}, {.threads = 1}), digest);
}

}  // namespace
}  // namespace release

#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "formats/code/in_formats.hpp"
#include "formats/code/searches.hpp"
#include "formats/code/words.hpp"
#include "formats/containers/archive.hpp"
#include "formats/containers/cursor.hpp"
#include "formats/containers/protobuf.hpp"
#include "formats/tflite/schema.hpp"

namespace tensorkeep::code {
namespace {

constexpr std::string_view flex_loader = "TensorFlow Lite's interpreter with the Flex delegate";

/// A Flex operator runs the NodeDef in its options, whatever its own name says. The options are a
/// FlexBuffer: a vector of two strings, of which that is the second.
std::string flex_operation(const std::string& options) {
  const auto check = [](bool holds) {
    if (!holds) fail_damaged("the options of a Flex operator are not a name and a node");
  };
  const auto number_at = [&](std::uint64_t at, std::uint64_t width) {
    check(at < options.size() && width <= std::min<std::uint64_t>(options.size() - at, 8));
    std::uint64_t number = 0;
    while (width-- > 0) number = number << 8U | static_cast<unsigned char>(options[at + width]);
    return number;
  };
  constexpr std::uint64_t string_type = 5, vector_type = 10;
  const std::uint64_t root_width = number_at(options.size() - 1, 1);
  const std::uint64_t root_type = number_at(options.size() - 2, 1);
  const std::uint64_t root = options.size() - 2 - root_width;
  const std::uint64_t width = std::uint64_t{1} << (root_type & 3U);
  const std::uint64_t items = root - number_at(root, root_width);
  check(std::has_single_bit(root_width) && root_type >> 2U == vector_type &&
        number_at(items - width, width) == 2);
  const std::uint64_t type = number_at(items + 2 * width + 1, 1);
  const std::uint64_t start = items + width - number_at(items + width, width);
  const std::uint64_t size_width = std::uint64_t{1} << (type & 3U);
  const std::uint64_t size = number_at(start - size_width, size_width);
  check(type >> 2U == string_type && size <= options.size() - start);
  return Message(memory_source(Bytes::of(options.substr(start, size)))).text(2);
}

void search_flex_operators(const tflite::Table& model, const std::set<std::uint64_t>& flex,
                           std::uint64_t allowance, Findings& out) {
  using namespace tflite;
  const Tables subgraphs = model.tables(ModelSlot::subgraphs);
  std::uint64_t count = 0, bytes = 0;
  for (std::uint64_t graph = 0; graph < subgraphs.size(); ++graph) {
    const Tables operators = subgraphs.at(graph).tables(SubgraphSlot::operators);
    check_per_tensor(count += operators.size(), 8, "operators");
    for (std::uint64_t at = 0; at < operators.size(); ++at) {
      const Table call = operators.at(at);
      if (!flex.contains(call.number<std::uint32_t>(OperatorSlot::code))) continue;
      const std::string options = call.text(OperatorSlot::custom_options);
      if ((bytes += options.size()) > allowance)
        fail_limit(Limit::expansion, "the Flex operators' options are larger than their file");
      judge_tensorflow_operation(flex_operation(options), flex_loader, "a Flex operator", out);
    }
  }
}

}  // namespace

void find_in_tflite(const SourcePtr& source, Findings& out) {
  using namespace tflite;
  static const Words shipped(R"(
      TFLite_Detection_PostProcess AudioSpectrogram Mfcc NumericVerify Convolution2DTransposeBias
      MaxPoolingWithArgmax2D MaxUnpooling2D MaxPoolWithArgmax DenseImageWarp)");
  constexpr std::string_view flex_prefix = "Flex";
  out.checked("custom operators");
  const Table model = flatbuffer::root(source);
  const Tables codes = model.tables(ModelSlot::operator_codes);
  check_per_tensor(codes.size(), 1, "kinds of operator");
  std::set<std::uint64_t> flex;
  for (std::uint64_t at = 0; at < codes.size(); ++at) {
    const std::string name = codes.at(at).text(OperatorCodeSlot::custom_code).substr(0, 1000);
    if (name.starts_with(flex_prefix)) {
      flex.insert(at);
      judge_tensorflow_operation(name.substr(flex_prefix.size()), flex_loader, "a Flex operator",
                                 out);
    } else if (!name.empty() && !shipped.has(name)) {
      out.add({"tflite_operator", "tflite." + name,
               "TensorFlow Lite's interpreter, once the operator is registered"});
    }
  }
  if (!flex.empty()) search_flex_operators(model, flex, expansion_allowance(source->size()), out);
  const Tables groups = model.tables(ModelSlot::external_groups);
  check_per_tensor(groups.size(), 1, "files of external data");
  for (std::uint64_t at = 0; at < groups.size(); ++at) {
    if (const std::string path = groups.at(at).text(GroupSlot::name); leaves_archive(path))
      out.add({"outside_file", path.substr(0, 4096), "LiteRT, which reads it", "external weights"});
  }
}

}  // namespace tensorkeep::code

#include <fmt/format.h>

#include "core/base/limits.hpp"
#include "formats/code/in_formats.hpp"
#include "formats/containers/protobuf.hpp"

// The numbers are those of Model.proto, NeuralNetwork.proto and MIL.proto.
namespace tensorkeep::code {
namespace {

class CoreMlSearch {
 public:
  explicit CoreMlSearch(Findings& out) : out_(out) {}

  void search_model(const Message& model, unsigned depth) {
    check_limit(Limit::nesting, depth);
    const auto search_pipeline = [&](const Message& pipeline) {
      pipeline.for_each(1, [&](const Message& step) { search_model(step, depth + 1); });
    };
    for (const std::uint32_t wrapper : {200, 201})
      model.for_each(wrapper, [&](const Message& outer) { outer.for_each(1, search_pipeline); });
    model.for_each(202, search_pipeline);
    for (const std::uint32_t kind : {303, 403, 500})
      model.for_each(kind, [&](const Message& network) { search_network(network, depth); });
    model.for_each(502, [&](const Message& program) {
      for_each_value(program, 2, [&](const Message& function) {
        for_each_value(function, 3, [&](const Message& block) { search_block(block, depth); });
      });
    });
    model.for_each(555,
                   [&](const Message& custom) { add_class(custom.text(10), "a custom model"); });
    model.for_each(3000,
                   [&](const Message& other) { add_class(other.text(1), "a serialized model"); });
    model.for_each(556, [&](const Message& link) {
      const Message file = link.message(1);
      out_.add({"outside_file", file.message(1).text(1), "Core ML, which loads that model too",
                fmt::format("a linked model in '{}'", file.message(2).text(1).substr(0, 200))});
    });
  }

 private:
  /// The values of a map.
  template <class Visit>
  static void for_each_value(const Message& owner, std::uint32_t number, const Visit& visit) {
    owner.for_each(number, [&](const Message& entry) { entry.for_each(2, visit); });
  }

  void add_class(const std::string& name, std::string place) {
    out_.add({"coreml_class", "coreml." + name, "Core ML, in an app that has a class of that name",
              std::move(place)});
  }

  void search_network(const Message& network, unsigned depth) {
    check_limit(Limit::nesting, depth);
    const auto search_inner = [&](const Message& inner) { search_network(inner, depth + 1); };
    network.for_each(1, [&](const Message& layer) {
      layer.for_each(500, [&](const Message& custom) {
        add_class(custom.text(10), fmt::format("the layer '{}'", layer.text(1).substr(0, 200)));
      });
      layer.for_each(605, [&](const Message& branch) {
        for (const std::uint32_t part : {1, 2}) branch.for_each(part, search_inner);
      });
      layer.for_each(615, [&](const Message& loop) {
        for (const std::uint32_t part : {3, 4}) loop.for_each(part, search_inner);
      });
    });
  }

  void search_block(const Message& block, unsigned depth) {
    check_limit(Limit::nesting, depth);
    block.for_each(3, [&](const Message& operation) {
      operation.for_each(4, [&](const Message& inner) { search_block(inner, depth + 1); });
      if (operation.text(1) != "custom_layer") return;
      std::string name;
      operation.for_each(5, [&](const Message& entry) {
        if (entry.text(1) == "class_name")
          name = entry.message(2).message(3).message(1).message(4).text(1);
      });
      add_class(name, "a custom layer");
    });
  }

  Findings& out_;
};

}  // namespace

void find_in_coreml(const SourcePtr& source, Findings& out) {
  out.checked("custom layers and linked models");
  CoreMlSearch(out).search_model(Message(source), 1);
}

}  // namespace tensorkeep::code

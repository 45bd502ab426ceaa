#include <fmt/format.h>

#include "formats/code/in_formats.hpp"
#include "formats/code/searches.hpp"
#include "formats/containers/protobuf.hpp"

namespace tensorkeep::code {

void find_in_caffe(const SourcePtr& source, Findings& out) {
  constexpr std::uint32_t layers = 100, python_settings = 130;
  out.checked("Python layers");
  Message(source).for_each(layers, [&](const Message& layer) {
    layer.for_each(python_settings, [&](const Message& python) {
      out.add({"caffe_python", python.text(1), std::string(caffe_loader),
               fmt::format("the layer '{}'", layer.text(1).substr(0, 200))});
    });
  });
}

}  // namespace tensorkeep::code

#pragma once

#include "formats/code/findings.hpp"
#include "formats/collector.hpp"

// The `find_code` of each format. Each is in its format's folder.
namespace tensorkeep::code {

void find_in_caffe(const SourcePtr& source, Findings& out);
void find_in_coreml(const SourcePtr& source, Findings& out);
void find_in_executorch(const SourcePtr& source, Findings& out);
void find_in_gguf(const SourcePtr& source, Findings& out);
void find_in_keras(const SourcePtr& source, Findings& out);
void find_in_matlab(const SourcePtr& source, Findings& out);
void find_in_onnx(const SourcePtr& source, Findings& out);
void find_in_safetensors(const SourcePtr& source, Findings& out);
void find_in_tensorflow(const SourcePtr& source, Findings& out);
void find_in_tflite(const SourcePtr& source, Findings& out);

}  // namespace tensorkeep::code

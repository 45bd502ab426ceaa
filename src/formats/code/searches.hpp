#pragma once

#include <string>
#include <string_view>

#include "formats/code/findings.hpp"
#include "formats/code/tree.hpp"

// The searches that files of several formats share. docs/scan-findings.md lists what they find.
namespace tensorkeep::code {

/// The classes and modules that a config names. `file_name` has no folder, and is in lower case.
void find_in_config(const Node& root, std::string_view file_name, Findings& out);
/// `tag` is in full, such as "tag:yaml.org,2002:python/name:os.getcwd".
void find_in_yaml_tag(std::string_view tag, Findings& out);

/// Objects that were serialized into the tree: pickles, and the schemas of jsonpickle and skops.
void find_serialized(const Node& root, Findings& out);
/// Scans `text` if it is a pickle or a zip archive in Base64.
void find_in_base64(std::string_view text, Findings& out);
/// Scans what a loader decodes from Base64 and unpickles. Reports name it after `key`.
void scan_base64_pickle(std::string_view text, Findings& out, std::string_view key = {});

/// A SavedModel has the traced graph of each custom layer, so Keras needs no class for one.
enum class KerasHome : std::uint8_t { config, saved_model };
void find_in_keras_config(const Node& root, KerasHome home, Findings& out);
void find_in_keras_json(std::string_view json, KerasHome home, Findings& out);

/// A SavedModel's keras_metadata.pb.
void find_in_keras_metadata(const std::shared_ptr<const Source>& source, Findings& out);

/// A graph of TensorFlow or a net of Caffe, in protobuf's text form.
void find_in_text_protobuf(std::string_view text, Findings& out);

/// The JSON of a program that `torch.export.save` wrote.
void find_in_exported_program(const Node& root, Findings& out);

/// A Paddle program in protobuf.
void find_in_paddle_program(const std::shared_ptr<const Source>& source, Findings& out);
/// Adds a finding if the operation is one of those that run Python or touch files.
void judge_paddle_operation(std::string_view operation, Findings& out);

/// `place` says which template it is, and may be empty.
void find_in_template(std::string_view text, const std::string& place, Findings& out);

inline constexpr std::string_view tensorflow_loader =
    "TensorFlow, with no argument, when it loads or runs the graph";
inline constexpr std::string_view caffe_loader = "caffe.Net, in a build with Python layers";

/// Adds a finding unless the TensorFlow operation is known to stay inside the graph.
void judge_tensorflow_operation(std::string_view operation, std::string_view loader,
                                const std::string& place, Findings& out);

}  // namespace tensorkeep::code

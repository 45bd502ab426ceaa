#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tensorkeep/checkpoint.hpp"
#include "tensorkeep/folder.hpp"
#include "tensorkeep/open_options.hpp"
#include "tensorkeep/report.hpp"

namespace tensorkeep {

/// A part of a Diffusers pipeline that has weights.
struct Component {
  /// Its subfolder, such as "vae". The names of its tensors start with this and a dot.
  std::string name;
  /// How its library names files of weights, such as "diffusion_pytorch_model".
  std::string stem;
};

struct History;

/// Weights, with their scales and tied names, their config and their other files. Every step takes
/// a model and gives a model, and what it cannot carry or change to match is in the report.
struct Model {
  Checkpoint checkpoint;
  /// One of `format_names`.
  std::string format;
  /// The input's files that hold tensors.
  std::vector<ModelFile> files;
  /// What unpickling would import that is not known to be harmless. None of it was imported.
  std::vector<std::string> unsafe_imports;
  /// The config, the tokenizer and the rest, as the steps have left them. It may be null. Like the
  /// tensors, they are read only when they are needed.
  std::shared_ptr<const Folder> folder = {};
  /// Empty unless it is a pipeline.
  std::vector<Component> components = {};
  /// What the steps have done to it. It may be null.
  std::shared_ptr<const History> history = {};
};

/// What the steps so far have done to the weights. `save` adds what becomes of the files.
Report report_on(const Model& model);

}  // namespace tensorkeep

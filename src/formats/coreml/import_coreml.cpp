#include <algorithm>
#include <array>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"
#include "core/json/document.hpp"
#include "formats/code/in_formats.hpp"
#include "formats/coreml/parts.hpp"
#include "formats/format.hpp"
#include "formats/numbers.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep {
namespace {

// The numbers of fields in Model.proto. The field of each kind of model is from `first_kind` on.
namespace model_field {
constexpr std::uint32_t version = 1, description = 2, is_updatable = 10, first_kind = 200,
                        last_kind = 3000;
}
namespace pipeline_field {
constexpr std::uint32_t models = 1, names = 2;
}
namespace classifier_field {
constexpr std::uint32_t text_labels = 100, number_labels = 101;
}
constexpr std::uint32_t metadata_field = 100, user_metadata_field = 100;

constexpr const char* manifest_name = "Manifest.json";

/// One model of a file, which may be a step of a pipeline.
struct Step {
  std::string prefix;
  /// The folder of the file, as the start of a path.
  const std::string& home;
  Collector& out;
  unsigned depth = 0;

  void add_doubles(const char* name, const Message& owner, std::uint32_t number) const {
    if (owner.has(number))
      out.add(prefix + name, [&] { return fixed_numbers(owner, number, DType::f64); });
  }

  /// Each message of the field has one row of a matrix.
  void add_rows(const char* name, const Message& owner, std::uint32_t number,
                DType dtype = DType::f64) const {
    if (!owner.has(number)) return;
    out.add(prefix + name, [&] {
      std::vector<Piece> rows;
      Shape shape{0, 0};
      owner.for_each(number, [&](const Message& row) {
        const Tensor values = fixed_numbers(row, 1, dtype);
        if (rows.empty()) shape[1] = values.shape()[0];
        rows.push_back({{shape[0]++, 0}, shaped(values, {dtype, {1, shape[1]}})});
      });
      return assemble({dtype, shape}, std::move(rows));
    });
  }

  void skip_labels(const Message& classifier) const {
    if (classifier.has(classifier_field::text_labels) ||
        classifier.has(classifier_field::number_labels))
      out.skip(prefix + "classLabels", "the labels of the classes");
  }

  void refuse(const std::string& kind) const {
    out.refuse(prefix + kind,
               "this kind of Core ML model keeps its weights in no tensors that can "
               "be read. Get them from what it was converted from");
  }
};

void add_model(const Step& step, const Message& model);

void add_pipeline(const Step& step, const Message& pipeline) {
  const std::vector<std::string> names = pipeline.texts(pipeline_field::names);
  std::size_t at = 0;
  pipeline.for_each(pipeline_field::models, [&](const Message& model) {
    const std::string name = at < names.size() ? names[at] : fmt::format("model{}", at);
    ++at;
    add_model({coreml::stem_of(step.prefix + name) + ".", step.home, step.out,
               coreml::deeper(step.depth)},
              model);
  });
}

void add_inner_pipeline(const Step& step, const Message& wrapper) {
  add_pipeline(step, wrapper.message(1));
}

void add_network(const Step& step, const Message& network) {
  coreml::add_network(step.prefix, network, step.out);
  step.skip_labels(network);
}

void add_program(const Step& step, const Message& program) {
  coreml::add_program(step.prefix, program, step.home, step.out);
}

void add_linear(const Step& step, const Message& model) {
  step.add_rows("weights", model, 1);
  step.add_doubles("offset", model, 2);
  step.skip_labels(model);
}

void add_support_vectors(const Step& step, const Message& model, std::uint32_t sparse,
                         std::uint32_t dense) {
  if (model.has(sparse)) step.refuse("sparseSupportVectors");
  step.add_rows("supportVectors", model.message(dense), 1);
}

void add_vector_regressor(const Step& step, const Message& model) {
  add_support_vectors(step, model, 2, 3);
  step.add_doubles("coefficients", model.message(4), 1);
  step.add_doubles("rho", model, 5);
}

void add_vector_classifier(const Step& step, const Message& model) {
  add_support_vectors(step, model, 3, 4);
  step.out.add(step.prefix + "numberOfSupportVectorsPerClass",
               [&] { return varint_numbers(model, 2, DType::i32, step.out.cache()); });
  step.add_rows("coefficients", model, 5);
  step.add_doubles("rho", model, 6);
  step.add_doubles("probA", model, 7);
  step.add_doubles("probB", model, 8);
  step.skip_labels(model);
}

void add_neighbours(const Step& step, const Message& model) {
  step.add_rows("floatSamples", model.message(1), 2, DType::f32);
  step.skip_labels(model);
}

void add_scaler(const Step& step, const Message& model) {
  step.add_doubles("shiftValue", model, 1);
  step.add_doubles("scaleValue", model, 2);
}

struct ModelKind {
  std::uint32_t number;
  const char* name;
  /// Null if it has weights that cannot be read.
  void (*add)(const Step& step, const Message& model) = nullptr;
};

void add_nothing(const Step& /*step*/, const Message& /*model*/) {}

constexpr auto model_kinds = std::to_array<ModelKind>({
    {200, "pipelineClassifier", add_inner_pipeline},
    {201, "pipelineRegressor", add_inner_pipeline},
    {202, "pipeline", add_pipeline},
    {300, "glmRegressor", add_linear},
    {301, "supportVectorRegressor", add_vector_regressor},
    {302, "treeEnsembleRegressor"},
    {303, "neuralNetworkRegressor", add_network},
    {304, "bayesianProbitRegressor"},
    {400, "glmClassifier", add_linear},
    {401, "supportVectorClassifier", add_vector_classifier},
    {402, "treeEnsembleClassifier"},
    {403, "neuralNetworkClassifier", add_network},
    {404, "kNearestNeighborsClassifier", add_neighbours},
    {500, "neuralNetwork", add_network},
    {501, "itemSimilarityRecommender"},
    {502, "mlProgram", add_program},
    {555, "customModel"},
    {556, "linkedModel"},
    {560, "classConfidenceThresholding", add_nothing},
    {600, "oneHotEncoder", add_nothing},
    {601, "imputer", add_nothing},
    {602, "featureVectorizer", add_nothing},
    {603, "dictVectorizer", add_nothing},
    {604, "scaler", add_scaler},
    {606, "categoricalMapping", add_nothing},
    {607, "normalizer", add_nothing},
    {609, "arrayFeatureExtractor", add_nothing},
    {610, "nonMaximumSuppression", add_nothing},
    {900, "identity", add_nothing},
    {2000, "textClassifier"},
    {2001, "wordTagger"},
    {2002, "visionFeaturePrint", add_nothing},
    {2003, "soundAnalysisPreprocessing", add_nothing},
    {2004, "gazetteer"},
    {2005, "wordEmbedding"},
    {2006, "audioFeaturePrint", add_nothing},
    {3000, "serializedModel"},
});

bool is_kind(const Message::Field& field) {
  return field.number >= model_field::first_kind && field.number <= model_field::last_kind &&
         field.wire == Message::Wire::bytes;
}

void add_model(const Step& step, const Message& model) {
  if (std::ranges::none_of(model.fields(), is_kind))
    fail_damaged("it has no model, so it may be cut off");
  for (const Message::Field& field : model.fields()) {
    if (!is_kind(field)) continue;
    const auto* kind = std::ranges::find(model_kinds, field.number, &ModelKind::number);
    if (kind == model_kinds.end()) {
      step.refuse(fmt::format("kind{}", field.number));
    } else if (kind->add == nullptr) {
      step.refuse(kind->name);
    } else if (kind->add == add_nothing) {
      step.out.skip(step.prefix + kind->name, "a step that has no weights");
    } else {
      kind->add(step, model.within(field.range));
    }
  }
}

void add_file(const SourcePtr& source, const std::string& home, Collector& out) {
  const Message model(source);
  const Message metadata = model.message(model_field::description).message(metadata_field);
  std::uint32_t number = 1;
  for (const char* key : {"shortDescription", "versionString", "author", "license"}) {
    if (const std::string value = metadata.text(number++); !value.empty())
      out.add_metadata(key, value);
  }
  metadata.for_each(user_metadata_field,
                    [&](const Message& entry) { out.add_metadata(entry.text(1), entry.text(2)); });
  add_model({"", home, out}, model);
}

bool probe(const Probe& file) {
  if (!file.start.starts_with('\x08')) return false;  // the tag of the version
  for (const Message::Field& field : leading_fields(file.source)) {
    if (is_kind(field)) return true;
    const bool is_number =
        field.number == model_field::version || field.number == model_field::is_updatable;
    if (is_number ? field.wire != Message::Wire::varint : field.number != model_field::description)
      return false;
  }
  return false;
}

void import_file(const SourcePtr& source, Collector& out) { add_file(source, "", out); }

bool probe_package(const Folder& /*folder*/, const Listing& listing) {
  const FolderEntry* data = find_entry(listing, "Data");
  return data != nullptr && data->is_folder && find_entry(listing, manifest_name) != nullptr;
}

void import_package(const Listing& /*listing*/, Collector& out) {
  const SourcePtr index = out.open_beside(manifest_name);
  const std::string path = with_file(index->name(), [&] {
    const JsonDocument manifest(read_text(*index), "the manifest", ErrorCode::corrupt);
    const auto text = [&](Json object, std::string_view key) {
      return manifest.text(manifest.field(object, key), key);
    };
    const Json items = manifest.field(manifest.root(), "itemInfoEntries");
    const Json root = manifest.field(items, text(manifest.root(), "rootModelIdentifier"));
    return fmt::format("Data/{}", text(root, "path"));
  });
  const SourcePtr model = out.open_beside(path);
  with_file(model->name(), [&] { add_file(model, path.substr(0, path.rfind('/') + 1), out); });
}

}  // namespace

unsigned coreml::deeper(unsigned depth) {
  check_limit(Limit::nesting, depth + 1);
  return depth + 1;
}

std::string coreml::stem_of(const std::string& name) {
  return name.size() > max_stem_bytes ? abbreviate(name, max_stem_bytes) : name;
}

extern const Format coreml_format{.name = "coreml",
                                  .summary = "Core ML networks and programs",
                                  .endings = ".mlmodel .mlpackage",
                                  .probe = probe,
                                  .import = import_file,
                                  .probe_folder = probe_package,
                                  .import_folder = import_package,
                                  .owns_folder = true,
                                  .find_code = code::find_in_coreml};

}  // namespace tensorkeep

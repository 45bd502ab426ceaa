// The steps behind the methods of `Checkpoint`.

#include "steps.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "app/destination.hpp"
#include "app/other_files.hpp"
#include "convert.hpp"
#include "core/base/text.hpp"
#include "interpreter.hpp"
#include "losses.hpp"
#include "models/derive/history.hpp"
#include "models/gguf/file_types.hpp"
#include "models/schemes/scales.hpp"
#include "models/schemes/writers.hpp"
#include "tensorkeep/edit.hpp"
#include "tensorkeep/save_model.hpp"

namespace tensorkeep::python {
namespace {

using Globs = std::vector<std::string>;

/// A step may read a config, which may be far away.
template <class Step>
Catalog after_step(Catalog& catalog, const Step& step) {
  const Model& model = catalog.model();
  return {with_file(catalog.name(), [&] { return without_gil([&] { return step(model); }); }),
          catalog.name()};
}

Catalog selected(Catalog& catalog, std::string root, Globs include, Globs exclude) {
  const SelectOptions options{std::move(root), std::move(include), std::move(exclude)};
  return after_step(catalog, [&](const Model& model) { return select(model, options); });
}

Catalog renamed_by_rules(Catalog& catalog, nb::handle given) {
  const std::vector<Renaming> rules = renamings_of(given);
  return after_step(catalog, [&](const Model& model) { return rename(model, rules); });
}

Catalog renamed_by_function(Catalog& catalog, nb::handle function) {
  const auto new_name = [&](const std::string& name) -> std::optional<std::string> {
    const nb::object result = call(function, to_str(name));
    if (result.is_none()) return std::nullopt;
    return std::string(text_of(result, fmt::format("the new name of {}", quote(name)).c_str()));
  };
  return {rename_with(catalog.model(), new_name), catalog.name()};
}

Catalog with_floats_cast(Catalog& catalog, nb::handle dtype, nb::handle dtype_for) {
  CastOptions options{std::nullopt, dtype_rules_of(dtype_for)};
  if (!dtype.is_none()) options.dtype = dtype_named(dtype);
  return after_step(catalog, [&](const Model& model) { return cast_model(model, options); });
}

Catalog with_weights_decoded(Catalog& catalog) {
  return after_step(catalog, [](const Model& model) { return dequantize_model(model); });
}

Catalog with_torch_layout(Catalog& catalog) { return after_step(catalog, to_torch_layout); }

Catalog with_weights_encoded(Catalog& catalog, const std::string& scheme, Globs keep_float,
                             nb::handle dtype_for, Globs only, nb::handle imatrix) {
  const QuantizeOptions options{std::move(keep_float), dtype_rules_of(dtype_for), std::move(only),
                                imatrix.is_none() ? "" : path_text_of(imatrix)};
  const std::string name = lower_case(scheme);
  const bool is_gguf = quant::find_writer(name) == nullptr && find_file_type(name) != nullptr;
  if (is_gguf && !options.quantize_only.empty())
    throw nb::value_error("quantize_only is not for GGUF's types. Use dtype_for or keep_float");
  return after_step(catalog, [&](const Model& model) {
    return is_gguf ? to_gguf(model, scheme, options) : quantize(model, scheme, options);
  });
}

using GivenTensor = std::tuple<std::string, Tensor, std::vector<Losses>>;

/// Makes a report of the model tell what the casts and sums within the given tensors lose.
void add_losses(Model& model, const std::vector<GivenTensor>& given) {
  // By handle, as tied names follow a tensor.
  std::map<const TensorType*, const std::vector<Losses>*> losses;
  for (const auto& [name, tensor, own] : given) {
    if (!own.empty()) losses.emplace(&tensor.type(), &own);
  }
  if (losses.empty()) return;
  const auto origins = std::make_shared<std::vector<Origin>>();
  for (const NamedTensor& entry : model.checkpoint.tensors) {
    Origin& origin = origins->emplace_back(origin_of(model, origins->size()));
    const auto found = losses.find(&entry.tensor.type());
    if (found == losses.end()) continue;
    origin.losses.clear();
    for (const Losses& each : *found->second) origin.losses.push_back(each.counts);
  }
  change_history(model).origins = origins;
}

std::vector<Losses> losses_of(Catalog& catalog, std::size_t index) {
  std::vector<Losses> losses;
  for (auto& counts : origin_of(catalog.model(), index).losses)
    losses.push_back({std::move(counts)});
  return losses;
}

/// Earlier loads and saves have counted too.
void clear_losses(const Model& model) {
  const auto& origins = history_of(model).origins;
  if (!origins) return;
  for (const Origin& origin : *origins) {
    for (const auto& counts : origin.losses) counts->overflowed = counts->underflowed = 0;
  }
}

Catalog with_given_tensors(Catalog& catalog, const std::vector<GivenTensor>& given) {
  TensorMap tensors;
  for (const auto& [name, tensor, losses] : given) tensors.add(name, tensor);
  return after_step(catalog, [&](const Model& model) {
    Model result = with_tensors(model, tensors);
    add_losses(result, given);
    return result;
  });
}

nb::dict tied_names_of(Catalog& catalog) {
  const Checkpoint& checkpoint = catalog.model().checkpoint;
  nb::dict ties;
  if (!checkpoint.metadata) return ties;
  for (const auto& [key, value] : *checkpoint.metadata) {
    if (is_tie(checkpoint.tensors, key, value)) ties[to_str(key)] = to_str(value);
  }
  return ties;
}

std::vector<std::vector<std::string>> packed_weights_of(Catalog& catalog) {
  const Checkpoint& checkpoint = catalog.model().checkpoint;
  std::vector<std::vector<std::string>> weights;
  for (const QuantizedWeight& weight : checkpoint.quantized) {
    if (weight.packing || weight.parts.size() > 1) weights.push_back(weight.parts);
  }
  std::map<std::string, std::vector<std::string>> by_codes;
  for (const auto& [scale, codes] : quant::loose_scales(checkpoint))
    by_codes.try_emplace(codes, 1, codes).first->second.push_back(scale);
  for (auto& [codes, parts] : by_codes) weights.push_back(std::move(parts));
  return weights;
}

Catalog with_given_settings(Catalog& catalog, const std::string& settings,
                            const std::string& file) {
  return after_step(catalog, [&](const Model& model) {
    if (std::ranges::count(other_files_of(model).names, file) == 0) {
      fail(ErrorCode::not_found, "the model has no {} to change. Open a folder that has one",
           quote(file));
    }
    return with_config(model, settings, file);
  });
}

nb::dict save_whole(Catalog& catalog, nb::handle output, const nb::dict& given) {
  const SaveModelOptions options = save_options_of(given);
  const Location to = path_text_of(output);
  Model model = catalog.model();
  if (history_of(model).gguf && !is_gguf_name(to)) {
    throw Error(ErrorCode::invalid_argument,
                "the model was given a type of GGUF, so the output's name must end in .gguf")
        .in_file(to.text());
  }
  // `convert` never replaces a GGUF input, but an edit is saved onto its source when it is forced.
  if (options.force && history_of(model).input.format == "gguf" && model.files.size() == 1)
    model.files.clear();
  clear_losses(model);
  return to_python(without_gil([&] { return save_model(model, to, options); }));
}

}  // namespace

void bind_steps(LockedClass<Catalog>& catalog) {
  using namespace nb::literals;
  catalog.def("select", selected)
      .def("rename", renamed_by_rules)
      .def("rename_with", renamed_by_function)
      .def("cast_model", with_floats_cast, "dtype"_a.none(), "dtype_for"_a)
      .def("dequantize", with_weights_decoded)
      .def("to_torch_layout", with_torch_layout)
      .def("quantize", with_weights_encoded, "scheme"_a, "keep_float"_a, "dtype_for"_a,
           "quantize_only"_a, "imatrix"_a.none())
      .def("with_tensors", with_given_tensors)
      .def("losses", losses_of)
      .def("tied_names", tied_names_of)
      .def("packed_weights", packed_weights_of)
      .def("with_config", with_given_settings)
      .def("save_model", save_whole, "output"_a.none(), "options"_a);
}

}  // namespace tensorkeep::python

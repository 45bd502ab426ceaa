// The steps behind the methods of `Checkpoint`.

#include "steps.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "app/destination.hpp"
#include "app/other_files.hpp"
#include "convert.hpp"
#include "core/base/text.hpp"
#include "interpreter.hpp"
#include "models/derive/history.hpp"
#include "models/gguf/file_types.hpp"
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

Catalog with_weights_encoded(Catalog& catalog, const std::string& scheme, Globs keep_float,
                             nb::handle dtype_for, Globs only, nb::handle imatrix) {
  const QuantizeOptions options{std::move(keep_float), dtype_rules_of(dtype_for), std::move(only),
                                imatrix.is_none() ? "" : path_of(imatrix).native()};
  const std::string name = lower_case(scheme);
  const bool is_gguf = quant::find_writer(name) == nullptr && find_file_type(name) != nullptr;
  if (is_gguf && !options.quantize_only.empty())
    throw nb::value_error("quantize_only is not for GGUF's types. Use dtype_for or keep_float");
  return after_step(catalog, [&](const Model& model) {
    return is_gguf ? to_gguf(model, scheme, options) : quantize(model, scheme, options);
  });
}

Catalog with_given_tensors(Catalog& catalog,
                           const std::vector<std::pair<std::string, Tensor>>& given) {
  TensorMap tensors;
  for (const auto& [name, tensor] : given) tensors.add(name, tensor);
  return after_step(catalog, [&](const Model& model) { return with_tensors(model, tensors); });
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
  const Location to = path_of(output);
  Model model = catalog.model();
  if (history_of(model).gguf && !is_gguf_name(to)) {
    throw Error(ErrorCode::invalid_argument,
                "the model was given a type of GGUF, so the output's name must end in .gguf")
        .in_file(to.text());
  }
  // `convert` never replaces a GGUF input, but an edit is saved onto its source when it is forced.
  if (options.force && history_of(model).input.format == "gguf" && model.files.size() == 1)
    model.files.clear();
  return to_python(without_gil([&] { return save_model(model, to, options); }));
}

}  // namespace

void bind_steps(nb::class_<Catalog>& catalog) {
  using namespace nb::literals;
  catalog.def("select", selected)
      .def("rename", renamed_by_rules)
      .def("rename_with", renamed_by_function)
      .def("cast_model", with_floats_cast, "dtype"_a.none(), "dtype_for"_a)
      .def("dequantize", with_weights_decoded)
      .def("quantize", with_weights_encoded, "scheme"_a, "keep_float"_a, "dtype_for"_a,
           "quantize_only"_a, "imatrix"_a.none())
      .def("with_tensors", with_given_tensors)
      .def("with_config", with_given_settings)
      .def("save_model", save_whole, "output"_a.none(), "options"_a);
}

}  // namespace tensorkeep::python

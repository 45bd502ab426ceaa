#pragma once

#include "core/safetensors/staged.hpp"
#include "tensorkeep/save_model.hpp"

// The three kinds of output. Each checks that nothing is in the way, writes unless it is a dry run,
// and adds what becomes of files and metadata to `report`.
namespace tensorkeep {

Stats save_as_file(const Model& model, const Location& file, const SaveModelOptions& options,
                   Report& report);
Stats save_as_folder(const Model& model, const Location& folder, const SaveModelOptions& options,
                     Report& report);
/// `exported` comes straight from `to_gguf`, and `check_gguf_output` has passed.
Stats save_as_gguf(const Model& exported, const Location& file, const SaveModelOptions& options,
                   Report& report);

bool is_gguf_name(const Location& file);
/// Whether a model's vision projector can be written beside this output.
bool takes_projector(const Location& file);
void check_gguf_output(const Model& model, const Location& file, const SaveModelOptions& options);

/// Throws if it is a regular file.
void refuse_existing(const Location& path);
/// Throws if the model's own files or its folder's list of pieces are there.
void refuse_breaking(const Model& model, const Location& file, const Location& folder,
                     bool is_main);

/// For a model that is no adapter, and goes into another folder than its own.
void warn_of_adapter_config(const Location& folder, Report& report);
/// For a save into the model's own folder: a cast reaches the modules in subfolders only as they
/// are copied.
void report_uncast_modules(const Model& model, Report& report);
/// Adds `names`, which are being written, and what steps have said of the model's files.
void report_on_files(const Model& model, const std::vector<std::string>& names, Report& report);

}  // namespace tensorkeep

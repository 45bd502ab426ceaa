#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tensorkeep/open.hpp"
#include "tensorkeep/partition.hpp"
#include "tensorkeep/transfer.hpp"

namespace tensorkeep {

/// The built-in plan, as JSON, for the `config.json` in a model's folder or beside its file.
std::string builtin_plan_at(const std::filesystem::path& model);

struct RankOptions {
  OpenOptions input;
  /// As `cast` does to a checkpoint.
  std::optional<DType> dtype;
  TransferOptions transfer;
};

/// One rank's share of anything that `open` takes, lazily and with read-ahead off. Give it to
/// `load_into` or `load_to_device`.
Checkpoint open_rank(const std::filesystem::path& path, const Plan& plan, const Rank& rank,
                     const RankOptions& options = {});
/// The same, read into memory that the tensors own. `extent()->source->view` gives their bytes.
Checkpoint load_rank(const std::filesystem::path& path, const Plan& plan, const Rank& rank,
                     const RankOptions& options = {});

struct SplitOptions {
  OpenOptions input;
  /// The built-in plan by default.
  std::optional<Plan> plan;
  unsigned world_size = 1;
  unsigned stages = 1;
  bool dry_run = false;
  bool force = false;
  bool durable = true;
  TransferOptions transfer;
  /// As in `ConvertOptions`.
  bool checksum = false;
};

struct RankFile {
  std::string name;
  unsigned rank = 0;
  unsigned stage = 0;
  std::uint64_t tensors = 0;
  std::uint64_t bytes = 0;
  /// As `Partition::stretches`.
  std::uint64_t requests = 0;
};

struct SplitReport {
  std::vector<RankFile> files;
  /// What the input holds besides tensors, which no rank gets, and the files that are not copied.
  std::vector<Skipped> skipped;
};

/// Writes a safetensors file for each rank into `folder`, which `open` reads as the whole model.
SplitReport split(const std::filesystem::path& from, const std::filesystem::path& to,
                  const SplitOptions& options);

}  // namespace tensorkeep

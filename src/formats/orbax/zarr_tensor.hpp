#pragma once

#include <memory>
#include <string>

#include "formats/orbax/store.hpp"
#include "formats/orbax/zarr_metadata.hpp"

namespace tensorkeep::orbax {

struct ZarrOptions {
  /// The writer left out chunks that hold only the fill value. If not, a missing one is an error.
  bool may_omit_chunks = false;
  std::shared_ptr<DecodeCache> cache;
  /// For chunks that are decoded into an item of `cache`, which they must not push out.
  std::shared_ptr<DecodeCache> inner_cache;
};

/// The array whose keys start with `prefix`.
Tensor zarr_tensor(const ZarrArray& array, const Store& store, const std::string& prefix,
                   const ZarrOptions& options);

}  // namespace tensorkeep::orbax

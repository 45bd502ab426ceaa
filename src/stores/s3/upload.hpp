#pragma once

#include <memory>
#include <string>

#include "stores/s3/bucket.hpp"
#include "tensorkeep/output.hpp"

namespace tensorkeep::remote {

/// A multipart upload, which is aborted unless it is committed.
std::unique_ptr<Output> s3_output(std::shared_ptr<const Bucket> bucket, const std::string& url,
                                  const OutputOptions& options);

}  // namespace tensorkeep::remote

#pragma once

#include <memory>
#include <string>

#include "core/io/output_folder.hpp"

// Writing to S3.
namespace tensorkeep::remote {

/// A multipart upload, which is aborted unless it is committed. Without `in_order`, writes must
/// come roughly front to back, as tiles do.
std::unique_ptr<Output> s3_output(const std::string& url, bool in_order);
/// `url` ends in a slash. It has neither links nor locks.
std::unique_ptr<OutputFolder> s3_output_folder(const std::string& url);

}  // namespace tensorkeep::remote

#include "stores/s3/multipart.hpp"

#include <chrono>
#include <sstream>
#include <utility>

#include "core/base/base64.hpp"
#include "core/base/fail.hpp"
#include "core/base/interruption.hpp"
#include "core/base/text.hpp"
#include "core/base/url.hpp"
#include "core/digests/crc.hpp"
#include "core/digests/sha.hpp"
#include "stores/aws/xml.hpp"

namespace tensorkeep::remote {
namespace {

constexpr auto most_time_to_abort = std::chrono::seconds(30);

std::string crc_in_base64(std::span<const std::byte> bytes) {
  const std::uint64_t crc = crc_of(Crc::crc32, bytes);
  std::string big_endian;
  for (int shift = 24; shift >= 0; shift -= 8) big_endian += static_cast<char>(crc >> shift);
  return to_base64(big_endian);
}

}  // namespace

Multipart::Multipart(std::shared_ptr<const Bucket> bucket, std::string target,
                     std::size_t part_count)
    : bucket_(std::move(bucket)), target_(std::move(target)), parts_(part_count) {
  const bool may_use_crcs = bucket_->may_check_crcs();
  uses_crcs_ = may_use_crcs && try_start_with_crcs();
  if (uses_crcs_) return;
  start({});
  if (may_use_crcs) bucket_->note_that_crcs_are_unchecked();
}

Reply Multipart::start(const std::vector<std::string>& headers) {
  Reply reply = bucket_->send(target_ + "?uploads=", {"POST", headers});
  id_ = percent_encoded(Xml(reply.body).text("UploadId"));
  if (id_.empty()) fail(ErrorCode::unavailable, "the server started no upload. Check the endpoint");
  return reply;
}

bool Multipart::try_start_with_crcs() {
  try {
    const Reply reply = start({"x-amz-checksum-algorithm: CRC32"});
    if (lower_case(reply.header("x-amz-checksum-algorithm")) == "crc32") return true;
  } catch (const RequestRejected&) {
    return false;
  }
  // It may have noted the algorithm without saying so, and would then miss the CRCs.
  abort();
  return false;
}

void Multipart::send_part(std::size_t index, std::span<const std::byte> bytes) {
  SentPart& part = parts_[index];
  if (uses_crcs_) part.crc = crc_in_base64(bytes);
  const std::string checksum =
      uses_crcs_ ? "x-amz-checksum-crc32: " + part.crc : "Content-MD5: " + to_base64(md5_of(bytes));
  const std::string target = fmt::format("{}?partNumber={}&uploadId={}", target_, index + 1, id_);
  part.tag = bucket_->send(target, {"PUT", {checksum}, bytes}).header("etag");
  if (part.tag.empty())
    fail(ErrorCode::unavailable, "the server gave a part no ETag. Check the endpoint");
}

std::string Multipart::list_of_parts() const {
  pugi::xml_document document;
  pugi::xml_node list = document.append_child("CompleteMultipartUpload");
  for (std::size_t index = 0; index < parts_.size(); ++index) {
    pugi::xml_node part = list.append_child("Part");
    part.append_child("PartNumber").text() = index + 1;
    part.append_child("ETag").text() = parts_[index].tag.c_str();
    if (uses_crcs_) part.append_child("ChecksumCRC32").text() = parts_[index].crc.c_str();
  }
  std::ostringstream text;
  list.print(text, "", pugi::format_raw);
  return text.str();
}

void Multipart::complete(bool is_new) {
  const std::string xml = list_of_parts();
  const std::string target = target_ + "?uploadId=" + id_;
  Request request{.method = "POST", .body = std::as_bytes(std::span(xml))};
  if (is_new) request.headers = {"If-None-Match: *"};
  with_retries([&] {
    Reply reply;
    try {
      reply = bucket_->send_once(target, request);
    } catch (const Error& error) {
      // Some servers know no conditions.
      if (error.code() != ErrorCode::unsupported) throw;
      request.headers.clear();
      reply = bucket_->send_once(target, request);
    }
    // The status is sent before the work is done, so the body has the verdict.
    if (const Xml verdict(reply.body); !verdict.root("CompleteMultipartUploadResult"))
      throw Transient("S3 did not complete the upload " + quote(verdict.text("Code")));
  });
  id_.clear();
}

void Multipart::abort() noexcept {
  if (id_.empty() || process_ != platform::process_id()) return;
  const std::string id = std::exchange(id_, "");
  // It may be an interruption that ends the upload. Renewing the keys must then not wait for ever.
  const InterruptionScope uninterrupted(nullptr);
  const InterruptionScope bounded([end = std::chrono::steady_clock::now() + most_time_to_abort] {
    if (std::chrono::steady_clock::now() > end) fail(ErrorCode::cancelled, "it took too long");
  });
  for (int attempt = 0; attempt < 3; ++attempt) {
    try {
      bucket_->send_once(target_ + "?uploadId=" + id, {"DELETE"});
      return;
    } catch (const Transient&) {
      continue;
    } catch (...) {
      return;  // the fault that ended the upload matters more
    }
  }
}

}  // namespace tensorkeep::remote

// Takes the place of raw_inflater_isal.cpp in a build without ISA-L, and on Arm, where ISA-L
// has been reported to inflate some streams wrongly.
#include <zlib.h>

#include <new>

#include "formats/containers/raw_inflater.hpp"

namespace tensorkeep {

struct RawInflater::State : z_stream {};

RawInflater::RawInflater() : state_(std::make_unique<State>()) {
  if (inflateInit2(state_.get(), -MAX_WBITS) != Z_OK) throw std::bad_alloc();
}

RawInflater::~RawInflater() { inflateEnd(state_.get()); }

void RawInflater::reset() { inflateReset(state_.get()); }

std::optional<RawInflater::Step> RawInflater::step(std::string_view& in, std::span<std::byte> out) {
  state_->next_in = reinterpret_cast<Bytef*>(const_cast<char*>(in.data()));
  state_->avail_in = static_cast<uInt>(in.size());
  state_->next_out = reinterpret_cast<Bytef*>(out.data());
  state_->avail_out = static_cast<uInt>(out.size());
  const int status = ::inflate(state_.get(), Z_NO_FLUSH);
  if (status == Z_MEM_ERROR) throw std::bad_alloc();
  // The last only says that it needs more input or more room.
  if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) return std::nullopt;
  in.remove_prefix(in.size() - state_->avail_in);
  return Step{out.size() - state_->avail_out, status == Z_STREAM_END};
}

}  // namespace tensorkeep

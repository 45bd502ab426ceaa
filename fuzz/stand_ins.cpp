#include "stand_ins.hpp"

#include <algorithm>
#include <set>

#include "core/base/text.hpp"
#include "core/platform/program.hpp"
#include "stores/http/exchange.hpp"

namespace tensorkeep::fuzz {

std::string real_lister(const Source& source) asm("__real_" LISTER_SYMBOL);
std::string lister(const Source& source) asm("__wrap_" LISTER_SYMBOL);
remote::Reply exchange(const std::string& url, const remote::Request& request,
                       const remote::Credentials& credentials) asm("__wrap_" EXCHANGE_SYMBOL);
platform::ProgramResult run_program(
    const std::vector<std::string>& arguments, std::size_t most_bytes,
    const std::function<void()>& on_wait) asm("__wrap_" PROGRAM_SYMBOL);

namespace {

constexpr std::string_view listing_mark = "\n@listing\n";
constexpr std::size_t max_requests = 200;

struct Server {
  const Bundle* replies = nullptr;
  std::set<const Bundle::File*> used;
  std::size_t requests = 0;

  std::string_view answer(const std::string& url) {
    std::string_view text = "404\n\n";
    if (++requests > max_requests) return text;
    for (const Bundle::File& file : replies->files) {
      if (url.find(file.name) == std::string::npos) continue;
      text = file.bytes;
      if (used.insert(&file).second) break;
    }
    return text;
  }
};

Server& server() {
  static Server only;
  return only;
}

}  // namespace

std::string with_listing(std::string_view file) {
  return std::string(file) + std::string(listing_mark) + real_lister(*source_of(file));
}

std::string lister(const Source& source) {
  std::string file(std::min<std::uint64_t>(source.size(), 1 << 20), '\0');
  source.read_at(0, std::as_writable_bytes(std::span(file)));
  const std::size_t mark = file.rfind(listing_mark);
  return mark == std::string::npos ? real_lister(source) : file.substr(mark + listing_mark.size());
}

platform::ProgramResult run_program(const std::vector<std::string>& /*arguments*/,
                                    std::size_t /*most_bytes*/,
                                    const std::function<void()>& /*on_wait*/) {
  const std::string_view output = server().replies->bytes_of("program-output");
  return {!output.empty(), std::string(output)};
}

void serve(const Bundle& replies) { server() = {&replies}; }

remote::Reply exchange(const std::string& url, const remote::Request& request,
                       const remote::Credentials& /*credentials*/) {
  const std::string_view text = server().answer(url);
  const std::string_view head = text.substr(0, text.find("\n\n"));
  const std::string_view body = text.substr(std::min(text.size(), head.size() + 2));
  remote::Reply reply{static_cast<long>(parse_count(head.substr(0, 3)).value_or(500))};
  for (const std::string_view line : lines_of(head)) {
    if (const std::size_t colon = line.find(':'); colon != std::string_view::npos)
      reply.headers[lower_case(line.substr(0, colon))] = trimmed(line.substr(colon + 1));
  }
  reply.location = reply.header("location");
  if (!reply.is_success() || !request.receive) {
    reply.body = body;
    return reply;
  }
  request.receive(reply, {});
  for (const std::string_view piece :
       {body.substr(0, body.size() / 2), body.substr(body.size() / 2)}) {
    if (!piece.empty()) request.receive(reply, std::as_bytes(std::span(piece)));
  }
  return reply;
}

}  // namespace tensorkeep::fuzz

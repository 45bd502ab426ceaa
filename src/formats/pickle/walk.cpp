#include "formats/pickle/walk.hpp"

#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "formats/pickle/children.hpp"
#include "formats/pickle/encoded_tensors.hpp"
#include "formats/pickle/packed_modules.hpp"
#include "formats/pickle/structure.hpp"
#include "formats/pickle/tensors.hpp"

namespace tensorkeep {
namespace {

using pickle::Value;

class Walker {
 public:
  Walker(const pickle::Graph& graph, std::string prefix, const torch::FindStorage& find_storage,
         Collector& out)
      : out_(out),
        reader_(find_storage, out.imports()),
        encoded_(reader_, out),
        has_packed_modules_(has_packed_modules(graph)),
        holds_tensors_(find_tensor_holders(graph)),
        entered_(graph.nodes.size()),
        path_(std::move(prefix)),
        // What is shared gets a name on every path to it, and paths can multiply without end.
        steps_left_(1'000'000 + 4 * graph.nodes.size()) {}

  void visit(Value value, std::size_t depth) {
    if (pickle::EncodedReader::is_encoded(value)) {
      add_encoded(value);
    } else if (is_tensor(value)) {
      out_.add(path_, [&] { return reader_.read(value); });
      skip_attributes(value);
    } else if (!holds_tensors_[value.id()]) {
      out_.skip(path_, describe(value));
    } else if (entered_[value.id()]) {
      out_.skip(path_, "an object that is listed under another name");
    } else {
      enter(value, depth);
    }
  }

 private:
  void skip_attributes(Value tensor) {
    const Value attributes = tensor.arguments()[3];
    if (attributes.kind() == pickle::Kind::dict && holds_tensors_[attributes.id()])
      out_.skip(path_ + ".__dict__", "other tensors, which are attributes of this one");
  }

  void add_encoded(Value value) {
    if (out_.add(path_, [&] { return encoded_.read(value); }) == nullptr) return;
    if (!value.arguments()[1].global_name().starts_with("torchao.")) skip_attributes(value);
    for (const std::string& name : encoded_.activation_scales())
      out_.skip(path_ + "." + name, std::string(pickle::activations_only));
  }

  std::vector<pickle::Child> float_children(Value value) {
    pickle::FloatChildren found = as_in_float_model(value, children_of(value));
    spend(found.cost);
    for (const std::string& name : found.doubtful) {
      out_.warn(path_ + (path_.empty() || name.empty() ? "" : ".") + name,
                "its two cells are named as two layers. If the module is bidirectional, rename "
                "'_l1' to '_l0_reverse'");
    }
    if (encoded_.decodes()) leave_out_activation_scales(found.children);
    return std::move(found.children);
  }

  void enter(Value value, std::size_t depth) {
    pickle::check_depth(depth, path_);
    entered_[value.id()] = true;
    spend(1 + cost_of(value));
    const std::vector<pickle::Child> children =
        has_packed_modules_ ? float_children(value) : children_of(value);
    const std::size_t length = path_.size();
    for (const pickle::Child& child : children) {
      // Unnamed parts without tensors, such as a state dict's versions, are no news.
      const bool has_tensors = holds_tensors_[child.value.id()];
      if (!has_tensors && (!child.name || !child.left_out.empty())) continue;
      if (child.name) path_ += (length > 0 ? "." : "") + *child.name;
      if (child.left_out.empty()) {
        visit(child.value, depth + 1);
      } else {
        out_.skip(path_, std::string(child.left_out));
      }
      path_.resize(length);
    }
    // Shared containers and modules have each of their names, as in a state dict. Other objects
    // refer to each other freely, so they are entered once.
    entered_[value.id()] = !is_container(value) && !is_module(value);
  }

  void spend(std::uint64_t steps) {
    if (steps > steps_left_) {
      throw Error(ErrorCode::limit_exceeded,
                  "the pickle repeats its containers so often that their names would never end. "
                  "If you trust it, load it and save only its tensors")
          .in_tensor(path_);
    }
    steps_left_ -= steps;
  }

  Collector& out_;
  pickle::TensorReader reader_;
  pickle::EncodedReader encoded_;
  bool has_packed_modules_;
  std::vector<bool> holds_tensors_;
  std::vector<bool> entered_;
  std::string path_;
  std::uint64_t steps_left_;
};

}  // namespace

void collect_tensors(const pickle::Graph& graph, std::string prefix,
                     const torch::FindStorage& find_storage, Collector& out) {
  check_containers(graph, prefix);
  Walker(graph, std::move(prefix), find_storage, out).visit({graph, graph.root}, 0);
}

}  // namespace tensorkeep

// Places the nodes among the modules that the keys of the weights name, where those agree with the data flow.

#include <algorithm>
#include <cctype>
#include <map>

#include "nnferry/analysis/provenance.h"
#include "nnferry/passes/structure/steps.h"

namespace nnferry::structure {
namespace {

constexpr std::size_t kDeepest = 24;

/// The path of the layer or the module that holds the node's weights. Empty if they have no key.
Strings holder_of(const Node& node) {
  for (const Value* input : node.inputs()) {
    Strings key = input != nullptr && input->is_weight ? split_key(input->name) : Strings();
    if (key.size() < 2 || key.size() > kDeepest) continue;
    key.pop_back();
    return key;
  }
  return {};
}

/// Whether it uses a tensor that the model itself holds.
bool has_bare_key(const Node& node) {
  return std::ranges::any_of(node.inputs(), [](const Value* input) {
    return input != nullptr && input->constant && input->role != Role::Unstated && split_key(input->name).size() == 1;
  });
}

class KeyFollower {
 public:
  void run(Parts& parts) {
    for (const Part& part : parts) count(part);
    for (Part& part : parts) survey(part);
    for (const Part& part : parts) mark(part, {});
  }

 private:
  /// The nodes with keys under a path, or in a part.
  struct Module {
    int layers = 0;
    bool has_named_members = false;
  };
  struct Span {
    int layers = 0;
    Strings path;  ///< That all of them share.
  };

  void count(const Part& part) {
    for (const Part& inner : part.parts) count(inner);
    if (part.node == nullptr) return;
    std::string next;
    for (Strings path = holder_of(*part.node); !path.empty(); path.pop_back()) {
      Module& module = modules_[path];
      ++module.layers;
      module.has_named_members |= !next.empty() && std::isdigit(static_cast<unsigned char>(next[0])) == 0;
      next = path.back();
    }
  }

  Span survey(const Part& part) {
    Span span{.path = part.node != nullptr ? holder_of(*part.node) : Strings()};
    span.layers = !span.path.empty() || (part.node != nullptr && has_bare_key(*part.node)) ? 1 : 0;
    for (const Part& inner : part.parts) {
      Span own = survey(inner);
      if (own.layers == 0) continue;
      if (span.layers == 0) span.path = own.path;
      span.path.erase(std::ranges::mismatch(span.path, own.path).in1, span.path.end());
      span.layers += own.layers;
    }
    // It is the outermost module that has just these layers, and is neither a list nor a layer.
    for (Strings path = span.path; part.node == nullptr && !path.empty() && modules_[path].layers == span.layers;
         path.pop_back()) {
      if (modules_[path].has_named_members) regions_[&part] = path;
    }
    return span;
  }

  void mark(const Part& part, const Strings& around) {
    const auto found = regions_.find(&part);
    const Strings& region = found != regions_.end() ? found->second : around;
    for (const Part& inner : part.parts) mark(inner, region);
    if (part.node == nullptr || region.empty()) return;
    auto origin = std::make_shared<Origin>(*part.node->origin);
    origin->region = region;
    part.node->origin = std::move(origin);
  }

  std::map<Strings, Module> modules_;
  std::unordered_map<const Part*, Strings> regions_;
};

}  // namespace

void follow_keys(Parts& parts) { KeyFollower().run(parts); }

}  // namespace nnferry::structure

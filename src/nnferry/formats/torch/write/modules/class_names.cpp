#include "nnferry/formats/torch/write/modules/class_names.h"

#include <algorithm>

#include "nnferry/formats/torch/write/python/rewrite.h"
#include "nnferry/graph/text.h"

namespace nnferry::pytorch::modules {
namespace {

void collect_layers(const Module& module, Strings& kinds) {
  constexpr std::size_t kMost = 64;
  if (module.member != nullptr && module.member->kind == Member::Kind::Layer) kinds.push_back(module.member->kind_name);
  for (const std::vector<Module*>* inner : {&module.children, &module.items}) {
    for (const Module* each : *inner) {
      if (each != nullptr && kinds.size() < kMost) collect_layers(*each, kinds);
    }
  }
}

/// After its list, if that has a telling name.
std::string item_hint(const Module& module) {
  const Module* list = module.parent;
  const std::string plural = list->index || list->parent == nullptr ? "" : camel_case(list->name);
  if (plural == "Layer" || plural == "H") return module.items.empty() && list->name == "layer" ? "Layer" : "Block";
  const bool is_plural = plural.size() > 3 && plural.ends_with('s') && !plural.ends_with("ss") &&
                         !plural.ends_with("Res") && plural != "Features";
  if (is_plural) return plural.substr(0, plural.size() - (plural.ends_with("ches") ? 2 : 1));
  Strings kinds;
  collect_layers(module, kinds);
  const bool tells = plural.size() > 2 && plural != "Features" && plural != "Model" && !plural.ends_with("Block");
  if (!kinds.empty()) return tells ? plural + "Block" : "Block";
  // An item that only calls one function is called after that.
  std::string_view function;
  int count = 0;
  for (const py::Statement& statement : module.body) {
    const std::string_view callee = py::callee_name(statement.value);
    if (statement.kind == py::Statement::Kind::Return || callee == "transpose" || callee == "permute") continue;
    function = ++count == 1 ? callee : "";
  }
  const std::string name = camel_case(function.substr(0, function.rfind("_nd")));
  return name.empty() ? "Step" : name;
}

/// What could tell it from another class of its name: its members, and what it does.
Strings traits_of(const Draft& draft) {
  static const std::map<std::string_view, std::string_view> kCalls{{"scaled_dot_product_attention", "Attention"},
                                                                   {"roll", "Shift"},
                                                                   {"cat", "Concat"},
                                                                   {"split", "Split"},
                                                                   {"chunk", "Split"},
                                                                   {"interpolate", "Resize"},
                                                                   {"max_pool2d", "Pool"},
                                                                   {"avg_pool2d", "Pool"},
                                                                   {"pad", "Pad"},
                                                                   {"mean", "Mean"},
                                                                   {"softmax", "Softmax"},
                                                                   {"sigmoid", "Sigmoid"},
                                                                   {"tanh", "Tanh"},
                                                                   {"relu", "Act"},
                                                                   {"relu6", "Act"},
                                                                   {"leaky_relu", "Act"},
                                                                   {"silu", "Act"},
                                                                   {"hardswish", "Act"},
                                                                   {"gelu", "Act"},
                                                                   {"flip", "Flip"}};
  Strings traits;
  for (const Module* child : draft.module->children) traits.push_back(camel_case(child->name));
  py::walk(draft.forward, [&](const py::Statement& statement) {
    statement.value.walk([&](const py::Expr& part) {
      if (const auto call = kCalls.find(py::callee_name(part)); call != kCalls.end()) traits.emplace_back(call->second);
      if (part.kind() == py::Expr::Kind::Binary && part.text() == "+") traits.emplace_back("Sum");
    });
  });
  // A member of another class.
  for (const py::Statement& statement : draft.init) {
    const std::string type(py::callee_name(statement.value));
    const std::size_t with = type.rfind("With");
    const bool is_plain = with == std::string::npos || type.substr(with).starts_with("Without");
    if (statement.kind == py::Statement::Kind::Assign && !type.empty())
      traits.push_back(is_plain ? type : type.substr(with + 4));
  }
  std::erase_if(traits, [](const std::string& trait) { return trait.empty() || trait.size() > 16; });
  return traits;
}

}  // namespace

std::string class_hint(const Module& module) {
  if (!module.type.empty()) return module.type;
  if (module.index) return item_hint(module);
  if (module.name == "self") return "Self" + camel_case(module.parent->name);
  if (module.name == "model") return "Network";
  if (module.name == "then_branch" || module.name == "else_branch") return "Branch";
  const std::string name = camel_case(module.name);
  return name == "Model" || name.empty() ? "Block" : name;
}

std::string ClassNames::name(const Draft& draft) {
  const Strings traits = traits_of(draft);
  const auto [first, is_new] = firsts_.try_emplace(draft.hint, traits);
  Strings candidates;
  if (is_new) candidates.push_back(draft.hint);
  for (const std::string& trait : traits) {
    if (std::ranges::count(first->second, trait) < std::ranges::count(traits, trait))
      candidates.push_back(draft.hint + "With" + trait);
  }
  for (const std::string& trait : first->second) {
    if (std::ranges::count(traits, trait) < std::ranges::count(first->second, trait))
      candidates.push_back(draft.hint + "Without" + trait);
  }
  for (const Module* outer = draft.module; outer->parent != nullptr; outer = outer->parent) {
    const std::string place = outer->index ? "" : camel_case(outer->name);
    if (!place.empty() && !place.starts_with(draft.hint) && !draft.hint.ends_with(place) && !place.ends_with('s'))
      candidates.push_back(place + draft.hint);
  }
  const Module& module = *draft.module;
  if (module.index && *module.index == 0) candidates.push_back("First" + draft.hint);
  if (module.index && *module.index + 1 == module.parent->items.size()) candidates.push_back("Last" + draft.hint);
  for (int number = 2;; ++number) {
    const auto free =
        std::ranges::find_if(candidates, [this](const std::string& each) { return !names_.is_taken(each); });
    if (free != candidates.end()) return names_.fresh(*free, "Block");
    candidates = {draft.hint + std::to_string(number)};
  }
}

}  // namespace nnferry::pytorch::modules

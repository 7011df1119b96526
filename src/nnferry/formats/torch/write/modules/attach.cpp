// Settles which modules the result has, and what they are called.

#include <algorithm>
#include <set>

#include "nnferry/formats/torch/write/modules/tree.h"
#include "nnferry/formats/torch/write/python/names.h"
#include "nnferry/formats/torch/write/python/printer.h"
#include "nnferry/formats/torch/write/python/rewrite.h"

namespace nnferry::pytorch::modules {
namespace {

/// The constructor of the layer that does what `call` does with its first argument.
std::optional<py::Expr> as_layer(const py::Expr& call) {
  // Each of these takes its function's further arguments, in the same order as far as the converters give them.
  static const std::unordered_map<std::string_view, std::string_view> kLayers{{"avg_pool1d", "AvgPool1d"},
                                                                              {"avg_pool2d", "AvgPool2d"},
                                                                              {"celu", "CELU"},
                                                                              {"elu", "ELU"},
                                                                              {"gelu", "GELU"},
                                                                              {"hardsigmoid", "Hardsigmoid"},
                                                                              {"hardswish", "Hardswish"},
                                                                              {"leaky_relu", "LeakyReLU"},
                                                                              {"max_pool1d", "MaxPool1d"},
                                                                              {"max_pool2d", "MaxPool2d"},
                                                                              {"max_pool3d", "MaxPool3d"},
                                                                              {"mish", "Mish"},
                                                                              {"relu", "ReLU"},
                                                                              {"pad", "ZeroPad2d"},
                                                                              {"pixel_shuffle", "PixelShuffle"},
                                                                              {"relu6", "ReLU6"},
                                                                              {"sigmoid", "Sigmoid"},
                                                                              {"silu", "SiLU"},
                                                                              {"softmax", "Softmax"},
                                                                              {"tanh", "Tanh"}};
  const auto layer = kLayers.find(py::callee_name(call));
  if (layer == kLayers.end() || call.children()[0].kind() != py::Expr::Kind::Attribute) return std::nullopt;
  const py::Exprs& parts = call.children();
  const py::Expr& owner = parts[0].children()[0];
  const bool is_method = owner.variable() != nullptr;
  const bool is_function = owner.kind() == py::Expr::Kind::Name && (owner.text() == "F" || owner.text() == "torch");
  if (!is_method && !(is_function && parts.size() > 1 && parts[1].variable() != nullptr)) return std::nullopt;
  const py::Exprs options(parts.begin() + (is_method ? 1 : 2), parts.end());
  const std::size_t pads = layer->first == "pad" && options.size() == 1 ? options[0].children().size() : 0;
  const bool pads_channels = pads == 6 && py::print(options[0]).starts_with("(0, 0, 0, 0, ");
  if (layer->first == "pad" && pads != 4 && !pads_channels) return std::nullopt;
  bool is_constant = true;
  py::tuple(options).walk([&](const py::Expr& part) { is_constant = is_constant && part.variable() == nullptr; });
  return is_constant ? std::optional(py::nn(pads_channels ? "ZeroPad3d" : layer->second, options)) : std::nullopt;
}

/// As layers, these can be left out of the blocks that lack them: padding, and the pooling of a shortcut.
std::string optional_name(const py::Expr& constructor, const Unit& unit, const Unit* next) {
  const std::string_view type = py::callee_name(constructor);
  if (type.starts_with("ZeroPad")) return type == "ZeroPad2d" ? "pad" : "pad_channels";
  if (type != "MaxPool2d" || next == nullptr || next->owner != unit.owner || !next->is_assignment()) return {};
  const py::Expr& use = next->statements[0].value;
  const std::optional<py::Expr> layer = as_layer(use);
  const bool is_shortcut =
      layer ? py::callee_name(*layer) == "ZeroPad3d" : use.kind() == py::Expr::Kind::Binary && use.text() == "+";
  return is_shortcut ? "pool" : "";
}

void name_children(Module& module) {
  py::Names names = py::Names::for_attributes();
  if (!module.items.empty()) {
    for (const char* method : {"append", "extend", "insert", "pop"}) names.fresh(method, method);
  }
  std::vector<Module*> renamed;
  for (Module* child : module.children) {
    if (child->is_invented || !names.claim(child->name)) renamed.push_back(child);
  }
  for (Module* child : renamed) child->name = names.fresh(child->name, "layer");
}

}  // namespace

std::optional<py::Expr> plain_layer(const Unit& unit) {
  const bool is_plain = unit.is_assignment() && unit.statements[0].target.variable() != nullptr && unit.members.empty();
  return is_plain ? as_layer(unit.statements[0].value) : std::nullopt;
}

void restore_plain_layers(Tree& tree) {
  std::vector<std::size_t> contents(tree.modules.size());
  for (const Unit& unit : tree.units) ++contents[unit.owner->id];
  for (const Module* home : tree.homes) ++contents[home->id];
  for (auto module = tree.modules.rbegin(); module->parent != nullptr; ++module)
    contents[module->parent->id] += contents[module->id];
  // An item that is called again has a unit for each call.
  std::unordered_map<const Module*, std::multiset<std::string>> calls;
  for (const Unit& unit : tree.units) {
    if (const std::optional<py::Expr> layer = unit.owner->index ? plain_layer(unit) : std::nullopt)
      calls[unit.owner].insert(py::print(*layer));
  }
  for (Unit& unit : tree.units) {
    Module& item = *unit.owner;
    const auto own = calls.find(&item);
    const bool is_item = own != calls.end() && own->second.count(*own->second.begin()) == contents[item.id];
    const std::optional<py::Expr> constructor = is_item || tree.is_inferred ? plain_layer(unit) : std::nullopt;
    if (constructor && is_item) {
      tree.add_layer(*constructor, item, unit);
    } else if (constructor && item.parent != nullptr && !item.is_called_again) {
      const std::string name = optional_name(*constructor, unit, &unit == &tree.units.back() ? nullptr : &unit + 1);
      if (name.empty()) continue;
      Module& layer = tree.add_module(item, name);
      layer.is_invented = true;
      tree.add_layer(*constructor, layer, unit);
    }
  }
}

void attach_members(Tree& tree) {
  const auto attach = [&](Module* module) {
    for (; module->parent != nullptr && !module->is_attached; module = module->parent) {
      module->is_attached = true;
      std::vector<Module*>& items = module->parent->items;
      if (module->index) {
        items.resize(std::max(items.size(), *module->index + 1));
        items[*module->index] = module;
        module->name = std::to_string(*module->index);
      } else {
        module->parent->children.push_back(module);
      }
    }
  };
  for (const Unit& unit : tree.units) {
    attach(unit.owner);
    if (unit.is_on_host()) continue;
    for (const std::size_t member : unit.members) attach(tree.homes[member]);
  }
  for (Module* home : tree.homes) attach(home);
  for (Module& module : tree.modules) {
    if (!module.children.empty()) name_children(module);
  }
}

}  // namespace nnferry::pytorch::modules

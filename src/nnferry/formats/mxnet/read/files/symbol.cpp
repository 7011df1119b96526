#include "nnferry/formats/mxnet/read/files/symbol.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "nnferry/graph/error.h"

namespace nnferry::mxnet::reading {
namespace {

using Json = nlohmann::json;

constexpr int kOldestVersion = 800;  // That of a file which names none.

const Json& list_in(const Json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end() || !found->is_array()) fail("it has no list '{}'", key);
  return *found;
}

std::string text_in(const Json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end() || !found->is_string()) fail("it has no text '{}'", key);
  return found->get<std::string>();
}

/// Entries that may refer to the nodes which have been read so far.
std::vector<Entry> read_entries(const Json& list, const std::vector<std::size_t>& places) {
  std::vector<Entry> entries;
  for (const Json& entry : list) {
    if (!entry.is_array() || entry.size() < 2 || !entry[0].is_number_unsigned() || !entry[1].is_number_unsigned()) {
      fail("an entry is not of the form [node, output]");
    }
    const auto node = entry[0].get<std::size_t>();
    if (node >= places.size()) fail("it refers to node {}, but only {} come before it", node, places.size());
    entries.push_back({places[node], entry[1].get<std::size_t>()});
  }
  return entries;
}

/// Old files have some annotations without their underscores, and in forms like `weight_lr_mult`.
bool is_annotation(std::string_view key) {
  constexpr auto kBare =
      std::to_array<std::string_view>({"ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage"});
  return (key.starts_with("__") && key.ends_with("__")) ||
         std::ranges::any_of(kBare, [&](std::string_view each) { return key.ends_with(each); });
}

void read_attributes(const Json& json, SymbolNode& node) {
  for (const std::string_view group : {"param", "attr", "attrs"}) {
    const auto found = json.find(group);
    if (found == json.end()) continue;
    if (!found->is_object()) fail("its '{}' is not an object", group);
    // Up to 0.8, `param` has every setting, and `attr` is the user's.
    const bool is_users = node.is_variable() || (group == "attr" && json.contains("param"));
    for (const auto& [key, value] : found->get_ref<const Json::object_t&>()) {
      if (!value.is_string()) fail("its attribute {} is not text", printable(key));
      (is_users || is_annotation(key) ? node.annotations : node.settings).set(key, value.get<std::string>());
    }
  }
}

int top_level_number(const Json& root, const char* key, int fallback) {
  const auto all = root.find("attrs");
  if (all == root.end() || !all->contains(key)) return fallback;
  const Json& pair = all->at(key);
  if (!pair.is_array() || pair.size() != 2 || !pair[1].is_number_integer()) fail("its {} is not a number", key);
  return pair[1].get<int>();
}

class Parser {
 public:
  Symbol parse(const Json& root) {
    symbol_.version = top_level_number(root, "mxnet_version", kOldestVersion);
    symbol_.has_numpy_shapes = top_level_number(root, "is_np_shape", 0) != 0;
    for (const Json& json : list_in(root, "nodes")) {
      try {
        places_.push_back(add(read_node(json)));
      } catch (const Error& error) {
        fail("node {}: {}", places_.size(), error.what());
      }
    }
    const Json& heads = list_in(root, "heads");
    try {
      symbol_.heads = read_entries(heads, places_);
    } catch (const Error& error) {
      fail("heads: {}", error.what());
    }
    if (symbol_.heads.empty()) fail("it has no outputs");
    return std::move(symbol_);
  }

 private:
  SymbolNode read_node(const Json& json) {
    SymbolNode node{text_in(json, "op"), text_in(json, "name"), read_entries(list_in(json, "inputs"), places_)};
    if (node.is_variable() && !node.inputs.empty()) fail("it is a variable, but has inputs");
    read_attributes(json, node);
    upgrade(node);
    return node;
  }

  void upgrade(SymbolNode& node) {
    if (symbol_.version < 900 && node.op.find("BatchNorm") != std::string::npos && node.inputs.size() == 3) {
      for (const char* state : {"_moving_mean", "_moving_var"}) {
        node.inputs.push_back({add({"null", node.name + state}), 0});
      }
    }
    // -1 stood for the whole tensor.
    if (symbol_.version < 905 && (node.op == "argmax" || node.op == "argmin") && node.settings.text("axis", "") == "-1")
      node.settings.erase("axis");
  }

  /// Returns the node's place. Variables are bound by name, so those of one name are one.
  std::size_t add(SymbolNode node) {
    const std::size_t place = symbol_.nodes.size();
    if (node.is_variable()) {
      const auto [first, is_new] = variables_.try_emplace(node.name, place);
      if (!is_new) return first->second;
    }
    symbol_.nodes.push_back(std::move(node));
    return place;
  }

  Symbol symbol_;
  std::vector<std::size_t> places_;  ///< By the file's node id.
  std::unordered_map<std::string, std::size_t> variables_;
};

}  // namespace

Symbol parse_symbol(std::string_view text) {
  try {
    return Parser().parse(Json::parse(text));
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    fail("it is not valid JSON: {}", printable(message.substr(message.find(']') + 2, 200)));
  }
}

}  // namespace nnferry::mxnet::reading

#include "nnferry/formats/mxnet/write/files.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "nnferry/formats/mxnet/format.h"

namespace nnferry::mxnet::writing {
namespace {

using Json = nlohmann::ordered_json;

Json entries(const std::vector<Entry>& list) {
  Json result = Json::array();
  for (const Entry& entry : list) result.push_back({entry.node, entry.output, 0});
  return result;
}

template <typename Integer>
void append(std::string& bytes, Integer number) {
  for (std::size_t i = 0; i < sizeof(number); ++i)
    bytes += static_cast<char>(static_cast<std::uint64_t>(number) >> (8 * i));
}

}  // namespace

std::string symbol_file(const std::vector<SymbolNode>& nodes, const std::vector<Entry>& outputs) {
  Strings lines;
  Json variables = Json::array();
  for (const SymbolNode& node : nodes) {
    if (node.op == "null") variables.push_back(lines.size());
    Json item{{"op", node.op}, {"name", node.name}};
    for (const Setting& setting : node.settings) item["attrs"][setting.name] = setting.text;
    item["inputs"] = entries(node.inputs);
    lines.push_back(item.dump());
  }
  return fmt::format(
      "{{\n  \"nodes\": [\n    {}\n  ],\n  \"arg_nodes\": {},\n  \"heads\": {},\n"
      "  \"attrs\": {{\"mxnet_version\": [\"int\", {}]}}\n}}\n",
      fmt::join(lines, ",\n    "), variables.dump(), entries(outputs).dump(), kNewestVersion);
}

std::vector<Bytes> params_file(const std::vector<SymbolNode>& nodes) {
  std::vector<const SymbolNode*> weights;
  for (const SymbolNode& node : nodes) {
    if (node.weight) weights.push_back(&node);
  }
  std::vector<Bytes> parts;
  std::string pending;
  append(pending, kParamsMagic);
  append<std::uint64_t>(pending, 0);
  append<std::uint64_t>(pending, weights.size());
  for (const SymbolNode* node : weights) {
    const Tensor& tensor = *node->weight;
    append(pending, kArrayV2);
    append(pending, kDenseStorage);
    append(pending, static_cast<std::int32_t>(tensor.rank()));
    for (const std::int64_t size : tensor.dims()) append(pending, size);
    append(pending, kCpuDevice);
    append<std::int32_t>(pending, 0);
    append(pending, flag_of(tensor.dtype()).value());
    parts.push_back(owned_bytes(std::exchange(pending, {})));
    parts.push_back(tensor.bytes());
  }
  append<std::uint64_t>(pending, weights.size());
  for (const SymbolNode* node : weights) {
    const std::string name = std::string(node->is_auxiliary ? kAuxiliaryPrefix : kWeightPrefix) + node->name;
    append<std::uint64_t>(pending, name.size());
    pending += name;
  }
  parts.push_back(owned_bytes(std::move(pending)));
  return parts;
}

}  // namespace nnferry::mxnet::writing

#include "nnferry/formats/torch/write/support.h"

#include <map>
#include <utility>

#include "nnferry/formats/torch/write/emit/registry.h"
#include "nnferry/passes/opset/steps.h"
#include "nnferry/schema/schema.h"

namespace nnferry::pytorch {

std::vector<OperatorSupport> operator_support() {
  std::map<std::pair<std::string, std::string>, OperatorSupport> table;
  const auto row = [&](const std::string& domain, const std::string& name) -> OperatorSupport& {
    return table.try_emplace({domain, name}, OperatorSupport{.domain = domain, .name = name, .handling = "refused"})
        .first->second;
  };
  const auto row_of = [&](const std::string& full_name) -> OperatorSupport& {
    const std::size_t gap = full_name.find("::");
    return gap == std::string::npos ? row("", full_name) : row(full_name.substr(0, gap), full_name.substr(gap + 2));
  };

  // In the reverse of the order in which `normalize` tries them, so that the one that it takes stands.
  for (const schema::Operator& each : schema::operators()) {
    OperatorSupport& entry = row(each.domain, each.name);
    entry.versions = each.versions;
    if (each.has_function_body) entry.handling = "function";
    if (each.is_deprecated && opset::steps().all().contains(each.name)) entry.handling = "step";
  }
  for (const auto& [name, converter] : registered<Converters>().all()) {
    if (!name.starts_with("nnferry::")) row_of(name).handling = "converter";  // No file holds the internal ones.
  }
  for (const char* name : {"Constant", "CastLike"}) row_of(name).handling = "pass";
  for (const auto& [name, steps] : opset::steps().all()) {
    for (const opset::Step& step : steps) {
      if (step.version == Node::kNewest) {
        row_of(name).handling = "step";
      } else if (step.up) {
        row_of(name).steps.push_back(step.version);
      }
    }
  }

  std::vector<OperatorSupport> all;
  for (auto& [key, entry] : table) all.push_back(std::move(entry));
  return all;
}

}  // namespace nnferry::pytorch

#include "nnferry/build/scan.h"

namespace nnferry {

ScanTurn scan(const Terms& states, const Terms& scanned, bool is_reversed,
              const std::function<ScanTurn(const Terms& states, const Terms& rows)>& turn) {
  Builder& b = scanned.at(0).builder();
  const auto divided = [&](const Values& values) {
    const auto middle = values.begin() + std::ssize(states);
    return ScanTurn{terms_of(b, {values.begin(), middle}), terms_of(b, {middle, values.end()})};
  };
  Values inputs = values_of(states);
  std::vector<Type> inner;
  for (const Value* state : inputs) inner.push_back(state->type);
  std::vector<Type> outer = inner;
  for (const Term& each : scanned) {
    if (each.rank() == 0) fail("it scans a tensor without axes");
    inner.push_back(Type::tensor(each.dtype(), Shape(dims_of(each.value()).begin() + 1, dims_of(each.value()).end())));
    inputs.push_back(each.value());
  }
  const std::shared_ptr<Graph> body = b.subgraph(inner, [&](const Values& given) {
    const ScanTurn before = divided(given);
    ScanTurn after = turn(before.states, before.results);
    after.states.insert(after.states.end(), after.results.begin(), after.results.end());
    return values_of(after.states);
  });
  for (std::size_t i = states.size(); i < body->outputs().size(); ++i) {
    Type& stacked = outer.emplace_back(body->outputs()[i]->type);
    if (stacked.shape) stacked.shape->insert(stacked.shape->begin(), dims_of(scanned[0].value()).front());
  }
  Attributes attributes{{"body", body}, {"num_scan_inputs", std::int64_t{std::ssize(scanned)}}};
  if (is_reversed) {
    attributes.set("scan_input_directions", Ints(scanned.size(), 1));
    attributes.set("scan_output_directions", Ints(outer.size() - states.size(), 1));
  }
  return divided(b.opaque("Scan", inputs, attributes, outer));
}

}  // namespace nnferry

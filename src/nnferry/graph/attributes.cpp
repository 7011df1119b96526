#include "nnferry/graph/attributes.h"

#include <algorithm>

#include "nnferry/graph/graph.h"

namespace nnferry {
namespace {

/// A graph that goes away must not stay a user of the values around it.
void release(const AttributeValue* value) {
  const auto* graph = std::get_if<std::shared_ptr<Graph>>(value);
  if (graph != nullptr && graph->use_count() == 1) (*graph)->unlink();
}

}  // namespace

const AttributeValue* Attributes::find(std::string_view name) const {
  const auto found = std::ranges::find(entries_, name, &Attribute::name);
  return found == entries_.end() ? nullptr : &found->value;
}

void Attributes::set(std::string_view name, AttributeValue value) {
  const auto found = std::ranges::find(entries_, name, &Attribute::name);
  if (found == entries_.end()) {
    entries_.push_back({std::string(name), std::move(value)});
  } else {
    release(&found->value);
    found->value = std::move(value);
  }
}

void Attributes::erase(std::string_view name) {
  release(find(name));
  std::erase_if(entries_, [&](const Attribute& entry) { return entry.name == name; });
}

std::int64_t Attributes::integer(std::string_view name, std::int64_t fallback) const {
  return get<std::int64_t>(name).value_or(fallback);
}

double Attributes::real(std::string_view name, double fallback) const { return get<double>(name).value_or(fallback); }

std::string Attributes::text(std::string_view name, std::string_view fallback) const {
  return get<std::string>(name).value_or(std::string(fallback));
}

}  // namespace nnferry

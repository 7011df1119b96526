#include "nnferry/formats/paddle/read/registry.h"

#include <algorithm>

#include "nnferry/formats/paddle/read/signature.h"

namespace nnferry::paddle {

namespace {

/// One format's part of a signature, like `reduce_sum: X @dim -> Out {keepdim=keep_dim}`.
struct Part {
  std::string name;
  Strings inputs;
  Strings outputs;
  Strings braces;

  explicit Part(std::string_view text) {
    const std::size_t brace = std::min(text.find('{'), text.size());
    braces = split(text.substr(brace), "{} ");
    Strings* list = &inputs;
    for (const std::string& word : split(text.substr(0, brace), ": ")) {
      if (name.empty()) {
        name = word;
      } else if (word == "->") {
        list = &outputs;
      } else {
        list->push_back(word);
      }
    }
  }
};

std::vector<Signature::Entry> entries_of(const Strings& words) {
  std::vector<Signature::Entry> entries;
  for (const std::string& word : words)
    entries.push_back({word.substr(0, word.find_first_of("?!*/")), word.find('*') != std::string::npos, {}});
  return entries;
}

Signature own_signature(const Part& part) {
  return {.type = part.name, .operands = entries_of(part.inputs), .results = entries_of(part.outputs)};
}

Signature legacy_signature(const Part& own, Part legacy) {
  Signature signature = own_signature(own);
  signature.is_legacy = true;
  if (legacy.name != "=") signature.type = legacy.name;
  if (legacy.inputs.empty() && legacy.outputs.empty()) {
    legacy.inputs = {"X", "Y"};
    legacy.outputs = {"Out"};
  }
  const auto attach = [](std::vector<Signature::Entry>& entries, const Strings& slots) {
    for (std::size_t i = 0; i < std::min(entries.size(), slots.size()); ++i)
      entries[i].sources = split(slots[i], "/?!*");
  };
  attach(signature.operands, legacy.inputs);
  attach(signature.results, legacy.outputs);
  for (const std::string& pair : legacy.braces) {
    const Strings names = split(pair, "=");
    signature.renamed[names.front()] = names.back();
  }
  return signature;
}

void insert(Registry<Converter>& table, const Signature& signature, const Convert& convert) {
  table.add(signature.type, {std::make_shared<const Signature>(signature), convert});
}

}  // namespace

void Converters::add(std::string_view signature, const Convert& convert) {
  const Strings parts = split(signature, "|");
  insert(pir_, own_signature(Part(parts.front())), convert);
  if (parts.size() > 1) add_legacy(signature, convert);
}

void Converters::add_legacy(std::string_view signature, const Convert& convert) {
  const Strings parts = split(signature, "|");
  const Part own(parts.front());
  for (std::size_t i = parts.size() > 1 ? 1 : 0; i < parts.size(); ++i)
    insert(legacy_, legacy_signature(own, Part(parts[i])), convert);
}

void Converters::refuse(std::initializer_list<std::string_view> names, std::string_view reason) {
  for (const std::string_view name : names) refusals_.add(name, std::string(reason));
}

}  // namespace nnferry::paddle

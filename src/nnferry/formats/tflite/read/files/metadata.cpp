// What TFLite's task libraries keep in a model: a FlatBuffer of facts, and a zip archive of labels after the model.

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "nnferry/formats/tflite/read/files/program.h"
#include "nnferry/formats/tflite/read/files/wire.h"

namespace nnferry::tflite {
namespace {

constexpr std::int64_t kLargestText = 16 << 20;

std::int64_t number_at(std::string_view bytes, std::size_t offset, std::size_t size) {
  std::uint32_t number = 0;
  if (offset + size <= bytes.size()) std::memcpy(&number, bytes.data() + offset, size);
  return number;
}

/// The archive's files that are not compressed, as TFLite's tools write all of them.
std::map<std::string, Bytes> attachments_of(const Bytes& file) {
  const std::int64_t tail_start = std::max<std::int64_t>(file->size() - 65557, 0);
  const std::string tail = slice_bytes(file, tail_start, file->size() - tail_start)->read_all();
  const std::size_t end = tail.rfind("PK\x05\x06");
  if (end == std::string::npos || number_at(tail, end + 12, 4) > kLargestText) return {};
  const std::int64_t list_start = tail_start + static_cast<std::int64_t>(end) - number_at(tail, end + 12, 4);
  const std::int64_t origin = list_start - number_at(tail, end + 16, 4);
  const std::string list = slice_bytes(file, list_start, number_at(tail, end + 12, 4))->read_all();
  std::map<std::string, Bytes> found;
  for (std::string_view entry = list; entry.size() >= 46 && entry.starts_with("PK\x01\x02");) {
    const std::int64_t start = origin + number_at(entry, 42, 4);
    const std::string header = slice_bytes(file, start, 30)->read_all();
    if (number_at(entry, 10, 2) == 0) {
      found[std::string(entry.substr(46, number_at(entry, 28, 2)))] =
          slice_bytes(file, start + 30 + number_at(header, 26, 2) + number_at(header, 28, 2), number_at(entry, 20, 4));
    }
    entry.remove_prefix(std::min<std::size_t>(
        entry.size(), 46 + number_at(entry, 28, 2) + number_at(entry, 30, 2) + number_at(entry, 32, 2)));
  }
  return found;
}

void describe(const wire::TensorFacts& facts, const std::string& name, const std::map<std::string, Bytes>& files,
              Metadata& metadata) {
  for (const wire::Step* step : tables_in(facts.steps())) {
    const wire::Normalization* norm = step->processing_as_Normalization();
    if (norm == nullptr) continue;
    metadata.emplace_back(name + ".mean", fmt::format("{}", fmt::join(numbers_in<float>(norm->mean()), ", ")));
    metadata.emplace_back(name + ".std", fmt::format("{}", fmt::join(numbers_in<float>(norm->deviation()), ", ")));
    break;
  }
  for (const wire::Attachment* attachment : tables_in(facts.attachments())) {
    const bool has_labels = attachment->kind() == 2 || attachment->kind() == 3;  // Of an axis, or of values.
    const auto file = files.find(flatbuffers::GetString(attachment->name()));
    if (!has_labels || file == files.end() || file->second->size() > kLargestText) continue;
    std::string labels = file->second->read_all();
    std::erase(labels, '\r');
    labels.erase(labels.find_last_not_of('\n') + 1);
    metadata.emplace_back(name + ".labels", std::move(labels));
    break;  // Any others are translations.
  }
}

}  // namespace

Metadata read_metadata(const Program& program, const Bytes& file, const Strings& inputs, const Strings& outputs) {
  if (!program.facts || program.facts->size() > kLargestText) return {};
  const std::string bytes = program.facts->read_all();
  const auto* facts = verified<wire::Facts>({reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()});
  if (facts == nullptr) fail("its metadata is damaged");
  Metadata metadata;
  for (const auto& [key, text] : {std::pair("name", facts->name()), std::pair("description", facts->description()),
                                  std::pair("version", facts->version()), std::pair("author", facts->author()),
                                  std::pair("license", facts->license())}) {
    if (text != nullptr && text->size() > 0) metadata.emplace_back(key, text->str());
  }
  const std::vector<const wire::GraphFacts*> graphs = tables_in(facts->graphs());
  if (graphs.empty()) return metadata;
  const std::map<std::string, Bytes> files = attachments_of(file);
  for (const auto& [names, tensors] :
       {std::pair(inputs, tables_in(graphs[0]->inputs())), std::pair(outputs, tables_in(graphs[0]->outputs()))}) {
    for (std::size_t i = 0; i < std::min(names.size(), tensors.size()); ++i)
      describe(*tensors[i], names[i], files, metadata);
  }
  return metadata;
}

}  // namespace nnferry::tflite

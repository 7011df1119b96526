#include "nnferry/formats/torch/write/package/record.h"

#include <nlohmann/json.hpp>

#include "nnferry/graph/error.h"
#include "nnferry/io/checksum.h"
#include "nnferry/io/file.h"

namespace nnferry::pytorch {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(RecordedOptions, inputs, outputs, weights, dynamic_batch, flat,
                                                dequantize, constants, lengths, signature, channels_first)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Record, options, checksums)

namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFile = "__init__.py";
constexpr std::string_view kIntroduction =
    "\n# For `nnferry verify`, and to tell your edits from what was generated:\n";
constexpr std::string_view kMark = "# nnferry: ";

}  // namespace

std::optional<Record> Record::read(const fs::path& package) {
  if (!fs::is_regular_file(package / kFile)) return std::nullopt;
  const std::string text = file_bytes(package / kFile)->read_all();
  const std::size_t mark = text.find(fmt::format("\n{}", kMark));
  if (mark == std::string::npos) return std::nullopt;
  const std::size_t start = mark + 1 + kMark.size();
  try {
    return nlohmann::json::parse(text.substr(start, text.find('\n', start) - start)).get<Record>();
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

std::string Record::appended_to(const std::string& init) const {
  Record whole = *this;
  whole.checksums[std::string(kFile)] = checksum(*owned_bytes(init));
  // In ASCII, so that no name from the model can end the line.
  const std::string line = nlohmann::json(whole).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
  return fmt::format("{}{}{}{}\n", init, kIntroduction, kMark, line);
}

bool Record::is_unchanged(const fs::path& file) const {
  const auto recorded = checksums.find(file.filename().string());
  if (recorded == checksums.end()) return false;
  if (file.filename() != kFile) return checksum(*file_bytes(file)) == recorded->second;
  const std::string text = file_bytes(file)->read_all();
  return appended_to(text.substr(0, text.find(kIntroduction))) == text;
}

}  // namespace nnferry::pytorch

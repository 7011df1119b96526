#include "nnferry/formats/onnx/read/external_data.h"

#include <charconv>
#include <utility>

#include "nnferry/formats/onnx/read/skeleton.h"
#include "nnferry/graph/error.h"
#include "nnferry/io/file.h"
#include "nnferry/io/sibling.h"

namespace nnferry::onnx_format {
namespace {

std::int64_t number(const std::map<std::string, std::string>& entries, const std::string& key, std::int64_t fallback) {
  const auto found = entries.find(key);
  if (found == entries.end()) return fallback;
  const std::string& text = found->second;
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < 0) {
    fail("its external data has the {} '{}'", key, printable(text));
  }
  return value;
}

}  // namespace

ExternalFiles::ExternalFiles(std::filesystem::path path, Bytes model)
    : path_(std::move(path)), files_{{std::string(kOwnFile), std::move(model)}} {}

Bytes ExternalFiles::find(const std::map<std::string, std::string>& entries, std::int64_t size) {
  const auto location = entries.find("location");
  if (location == entries.end()) fail("its external data has no location");
  Bytes file = open(location->second);
  const std::int64_t offset = number(entries, "offset", 0);
  std::int64_t length = number(entries, "length", size);
  if (length == 0) length = size;
  if (offset > file->size() || length > file->size() - offset) {
    fail("its external data file {} is too short: it has {} bytes, but {} are needed from offset {}",
         printable(location->second), file->size(), length, offset);
  }
  return slice_bytes(std::move(file), offset, length);
}

Bytes ExternalFiles::open(const std::string& location) {
  if (const auto found = files_.find(location); found != files_.end()) return found->second;
  if (path_.empty())
    fail("its external data {} cannot be found from a model in memory: pass a path", printable(location));
  const std::filesystem::path file = sibling_file(path_, location, "external data");
  paths_.push_back(file.string());
  return files_[location] = file_bytes(file);
}

}  // namespace nnferry::onnx_format

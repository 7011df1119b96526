#include "nnferry/api/load.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace nnferry {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

std::string head_of(const fs::path& path) { return file_head(path, 4096); }

/// The first format for which `holds` does, or null.
template <typename Holds>
const Format* find_format(const Holds& holds) {
  const auto found = std::ranges::find_if(
      formats(), [&](const Format& each) { return each.reader != nullptr && holds(*each.reader); });
  return found == formats().end() ? nullptr : &*found;
}

const Format* likely_format(std::string_view head) {
  return find_format([&](const Reader& reader) { return reader.starts_like_model(head); });
}

/// What people have in hand when they think that they have a model.
std::optional<std::string_view> name_impostor(std::string_view head) {
  struct Magic {
    std::size_t offset;
    std::string_view bytes;
    std::string_view what;
  };
  constexpr auto kMagics = std::to_array<Magic>({
      {0, kLfsPointer, "a Git LFS pointer, not the model itself; fetch that with `git lfs pull`"},
      {0, "\x80\x02\x8a\x0a", "a PyTorch checkpoint, which holds no graph; export the model to ONNX first"},
      {0, "PK\x03\x04", "a zip archive; unpack it first"},
      {0, "\x1f\x8b", "a gzip archive; unpack it first"},
      {257, "ustar", "a tar archive; unpack it first"},
      {0, "\x89HDF", "an HDF5 file, which nnferry does not read"},
      {0, "GGUF", "a GGUF file, which nnferry does not read"},
      {4, "ORTM", "in ONNX Runtime's own .ort format, which nnferry does not read"},
      {5, "\0\0\0{\""sv, "a safetensors file, which holds weights but no graph"},
  });
  if (head.empty()) return "empty";
  if (head.starts_with("PK") && head.find("data.pkl") != std::string_view::npos) return kMagics[1].what;
  for (const Magic& magic : kMagics) {
    if (head.substr(std::min(magic.offset, head.size())).starts_with(magic.bytes)) return magic.what;
  }
  const auto holds = [&](std::string_view tag) { return head.substr(0, 256).find(tag) != std::string_view::npos; };
  if (likely_format(head) == nullptr &&
      (holds("<html") || holds("<HTML") || holds("<!DOCTYPE") || holds("<!doctype"))) {
    return "a web page, not the model itself; download the raw file";
  }
  return std::nullopt;
}

std::vector<Source> find_proven(const Paths& files) {
  std::vector<Source> found;
  for (const Format& format : formats()) {
    if (format.reader == nullptr) continue;
    for (const fs::path& file : format.reader->find_models(files)) found.push_back({file, &format});
  }
  return found;
}

std::optional<std::string> explain(const Paths& files) {
  std::optional<std::string> what;
  find_format([&](const Reader& reader) { return (what = reader.explain(files)).has_value(); });
  return what;
}

fs::path find_in_folder(const fs::path& folder) {
  const std::string name = printable(folder.string());
  const Paths files = files_at(folder);
  Paths found;
  for (const Source& source : find_proven(files)) found.push_back(source.file);
  std::ranges::copy_if(files, std::back_inserter(found), [](const fs::path& file) {
    return find_format([&](const Reader& reader) { return reader.is_named_as_model(file); }) != nullptr;
  });
  if (found.empty()) {
    if (const std::optional<std::string> what = explain(files)) fail("the folder {} holds {}", name, *what);
    // A file of raw weights may start like a model, so this comes last.
    std::ranges::copy_if(files, std::back_inserter(found),
                         [](const fs::path& file) { return likely_format(head_of(file)) != nullptr; });
  }
  if (found.empty()) fail("the folder {} holds no model", name);
  if (found.size() == 1) return found.front();
  Strings names;
  for (const fs::path& file : found) names.push_back(printable(file.filename().string()));
  std::ranges::sort(names);
  fail("the folder {} holds several models; name one of {}", name, fmt::join(names, ", "));
}

}  // namespace

ReadOptions read_options(const Options& options) {
  ReadOptions reading{.weights = options.weights,
                      .outputs = options.outputs,
                      .renamed_ops = options.renamed_ops,
                      .lengths = options.lengths,
                      .signature = options.signature,
                      .channels_first = options.channels_first,
                      .output_names = options.output_names,
                      .dequantize = options.dequantize};
  for (const std::string& text : options.inputs) reading.inputs.push_back(InputSpec::parse(text));
  for (const std::string& text : options.custom_ops) reading.supplied_ops.push_back(text.substr(0, text.find('=')));
  return reading;
}

Model Source::read(const ReadOptions& options) const {
  for (const Format& other : formats()) {
    const Strings flags = other.reader == nullptr || &other == format ? Strings() : other.reader->own_flags(options);
    if (!flags.empty()) throw WrongUsage(fmt::format("{} applies only when the source is {}", flags[0], other.title));
  }
  std::error_code ignored;
  if (options.weights && fs::is_regular_file(*options.weights, ignored)) {
    if (const std::optional<std::string_view> what = name_impostor(head_of(*options.weights)))
      fail("{} is {}", printable(options.weights->string()), *what);
  }
  try {
    return format->reader->read(file, options);
  } catch (const Refusal&) {
    throw;
  } catch (const Error& error) {
    fail("cannot read {}: {}", printable(file.string()), error.what());
  }
}

Source find_source(const fs::path& path) {
  std::error_code ignored;
  const fs::path file = fs::is_directory(path, ignored) ? find_in_folder(path) : path;
  const std::string name = printable(file.string());
  const std::string head = head_of(file);
  if (const std::optional<std::string_view> what = name_impostor(head)) fail("{} is {}", name, *what);
  if (const std::vector<Source> found = find_proven({file}); !found.empty()) return found.front();
  if (const std::optional<std::string> what = explain({file})) fail("{} is {}", name, *what);
  if (const Format* format = likely_format(head)) return {file, format};
  Strings titles;
  for (const Format& format : formats()) {
    if (format.reader != nullptr) titles.emplace_back(format.title);
  }
  fail("{} is not an {} model", name, listed(titles, "or"));
}

}  // namespace nnferry

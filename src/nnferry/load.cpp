#include "nnferry/load.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "nnferry/io/file.h"
#include "nnferry/mxnet/reader.h"
#include "nnferry/onnx/reader.h"
#include "nnferry/paddle/reader.h"

namespace nnferry {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

std::string head_of(const fs::path& path) { return file_head(path, 4096); }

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
      {4, "TFL3", "a TensorFlow Lite model, which nnferry does not read"},
      {4, "ORTM", "in ONNX Runtime's own .ort format, which nnferry does not read"},
      {5, "\0\0\0{\""sv, "a safetensors file, which holds weights but no graph"},
  });
  if (head.empty()) return "empty";
  if (head.starts_with("PK") && head.find("data.pkl") != std::string_view::npos) return kMagics[1].what;
  for (const Magic& magic : kMagics) {
    if (head.substr(std::min(magic.offset, head.size())).starts_with(magic.bytes)) return magic.what;
  }
  const auto holds = [&](std::string_view tag) { return head.substr(0, 256).find(tag) != std::string_view::npos; };
  if (!onnx_format::recognize(head) && (holds("<html") || holds("<HTML") || holds("<!DOCTYPE") || holds("<!doctype"))) {
    return "a web page, not the model itself; download the raw file";
  }
  return std::nullopt;
}

Model read_onnx(const fs::path& path, const ReadOptions& options) {
  if (options.weights) fail("an ONNX model names its own weights; --weights is for Paddle and MXNet");
  if (!options.renamed_ops.empty()) fail("it is an ONNX model; --rename-op is for Paddle");
  return onnx_format::read(path);
}

struct Found {
  fs::path path;
  Model (*read)(const fs::path&, const ReadOptions&);
};

/// The ONNX models in a folder that have a telling name, or else those that have telling content.
std::vector<Found> find_onnx_files(const fs::path& folder, bool by_name) {
  std::vector<Found> found;
  for (const fs::path& entry : files_at(folder)) {
    const std::string name = entry.filename();
    if (by_name ? name.ends_with(".onnx") || name.ends_with(".onnxtxt") : onnx_format::recognize(head_of(entry)))
      found.push_back({entry, read_onnx});
  }
  return found;
}

std::vector<Found> find_programs(const fs::path& source) {
  std::vector<Found> found;
  for (fs::path& path : paddle::find_programs(source)) found.push_back({std::move(path), paddle::read});
  for (fs::path& path : mxnet::find_programs(source)) found.push_back({std::move(path), mxnet::read});
  return found;
}

std::optional<std::string> explain(const fs::path& source) {
  const std::optional<std::string> what = paddle::explain(source);
  return what ? what : mxnet::explain(source);
}

Found find_in_folder(const fs::path& folder) {
  const std::string name = printable(folder.native());
  std::vector<Found> found = find_programs(folder);
  std::ranges::move(find_onnx_files(folder, true), std::back_inserter(found));
  if (found.empty()) {
    if (const std::optional<std::string> what = explain(folder)) fail("the folder {} holds {}", name, *what);
    // A file of raw weights may start like an ONNX model, so this comes last.
    found = find_onnx_files(folder, false);
  }
  if (found.empty()) fail("the folder {} holds no model", name);
  if (found.size() == 1) return found.front();
  Strings names;
  for (const Found& each : found) names.push_back(printable(each.path.filename().native()));
  std::ranges::sort(names);
  fail("the folder {} holds several models; name one of {}", name, fmt::join(names, ", "));
}

Found recognize(const fs::path& path) {
  const std::string name = printable(path.native());
  const std::string head = head_of(path);
  if (const std::optional<std::string_view> what = name_impostor(head)) fail("{} is {}", name, *what);
  if (const std::vector<Found> found = find_programs(path); !found.empty()) return found.front();
  if (const std::optional<std::string> what = explain(path)) fail("{} is {}", name, *what);
  if (!onnx_format::recognize(head)) fail("{} is not an ONNX, Paddle or MXNet model", name);
  return {path, read_onnx};
}

Model read(const Found& found, const ReadOptions& options) {
  std::error_code ignored;
  if (options.weights && fs::is_regular_file(*options.weights, ignored)) {
    if (const std::optional<std::string_view> what = name_impostor(head_of(*options.weights)))
      fail("{} is {}", printable(options.weights->native()), *what);
  }
  try {
    return found.read(found.path, options);
  } catch (const Refusal&) {
    throw;
  } catch (const Error& error) {
    fail("cannot read {}: {}", printable(found.path.native()), error.what());
  }
}

}  // namespace

Model load_model(const fs::path& source, const ReadOptions& options) {
  std::error_code ignored;
  const Found found = recognize(fs::is_directory(source, ignored) ? find_in_folder(source).path : source);
  Model model = read(found, options);
  if (found.read == read_onnx) {
    override_inputs(*model.graph, options.inputs);
    select_outputs(*model.graph, options.outputs);
  }
  return model;
}

}  // namespace nnferry

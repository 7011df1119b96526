#include "nnferry/load.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "nnferry/io/file.h"
#include "nnferry/onnx/reader.h"

namespace nnferry {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

std::string head_of(const fs::path& path) {
  const Bytes bytes = file_bytes(path);
  return slice_bytes(bytes, 0, std::min<std::int64_t>(bytes->size(), 4096))->read_all();
}

/// What people have in hand when they think that they have a model.
std::optional<std::string_view> name_impostor(std::string_view head) {
  struct Magic {
    std::size_t offset;
    std::string_view bytes;
    std::string_view what;
  };
  constexpr auto kMagics = std::to_array<Magic>({
      {0, "version https://git-lfs", "a Git LFS pointer, not the model itself; fetch that with `git lfs pull`"},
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

fs::path find_model(const fs::path& folder) {
  Strings named;
  Strings recognised;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name.starts_with('.') || !entry.is_regular_file()) continue;
    if (name.ends_with(".onnx") || name.ends_with(".onnxtxt")) named.push_back(name);
    if (named.empty() && onnx_format::recognize(head_of(entry))) recognised.push_back(name);
  }
  // A file of raw weights may start like a model, so a telling name counts first.
  Strings& found = named.empty() ? recognised : named;
  std::ranges::sort(found);
  if (found.empty()) fail("the folder {} holds no model", printable(folder.native()));
  if (found.size() > 1) {
    fail("the folder {} holds several models; name one of {}", printable(folder.native()),
         printable(fmt::format("{}", fmt::join(found, ", "))));
  }
  return folder / found.front();
}

}  // namespace

Model load_model(const fs::path& source) {
  std::error_code ignored;
  const fs::path path = fs::is_directory(source, ignored) ? find_model(source) : source;
  const std::string name = printable(path.native());
  const std::string head = head_of(path);
  if (const std::optional<std::string_view> what = name_impostor(head)) fail("{} is {}", name, *what);
  if (!onnx_format::recognize(head)) fail("{} is not an ONNX model", name);
  try {
    return onnx_format::read(path);
  } catch (const Error& error) {
    fail("cannot read {}: {}", name, error.what());
  }
}

}  // namespace nnferry

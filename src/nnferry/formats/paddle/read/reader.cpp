#include "nnferry/formats/paddle/read/reader.h"

#include <algorithm>
#include <limits>

#include "nnferry/formats/paddle/read/files/weights.h"
#include "nnferry/formats/paddle/read/translator.h"
#include "nnferry/io/file.h"

namespace nnferry::paddle {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kSampledBytes = 4096;

/// The root object has two keys, so `base_code` is near one end whatever their order.
bool is_pir(const fs::path& file, std::string_view head) {
  const std::size_t first = head.find_first_not_of("\xEF\xBB\xBF \t\r\n");
  if (first == std::string_view::npos || head[first] != '{') return false;
  const Bytes bytes = file_bytes(file);
  const std::int64_t size = std::ssize(head);
  const std::string ends = std::string(head) + slice_bytes(bytes, bytes->size() - size, size)->read_all();
  return ends.find("\"base_code\"") != std::string::npos;
}

class PaddleReader final : public Reader {
 public:
  [[nodiscard]] Paths find_models(const Paths& files) const override {
    Paths programs;
    for (const fs::path& file : files) {
      const std::string head = file_head(file, kSampledBytes);
      // Paddle 3 exports often come in both formats, beside one weight file. The JSON sorts first, and counts.
      const bool is_twin =
          file.extension() == ".pdmodel" && std::ranges::count(programs, fs::path(file).replace_extension(".json")) > 0;
      if (!is_twin && (starts_like_legacy(head) || is_pir(file, head))) programs.push_back(file);
    }
    return programs;
  }

  [[nodiscard]] std::optional<std::string> explain(const Paths& files) const override {
    for (const fs::path& file : files) {
      if (is_training_checkpoint(file))
        return fmt::format("Paddle training weights without a program; {}", kExportAdvice);
      if (!starts_like_weights(file_head(file, kSampledBytes)) && !file.string().ends_with(".pdiparams.info")) continue;
      const Paths programs = find_models(files_at(fs::absolute(file).parent_path()));
      if (programs.empty())
        return "Paddle weights without a program; they need the .json, .pdmodel or __model__ file of the same export";
      return fmt::format("Paddle weights, not the program; convert {} beside it",
                         printable(programs.front().filename().string()));
    }
    return std::nullopt;
  }

  [[nodiscard]] Strings own_flags(const ReadOptions& options) const override {
    Strings given;
    if (options.lengths) given.emplace_back("--lengths");
    if (!options.output_names.empty()) given.emplace_back("--output_names");
    return given;
  }

  [[nodiscard]] Model read(const fs::path& program, const ReadOptions& options) const override {
    const Bytes bytes = file_bytes(program);
    if (bytes->size() > std::numeric_limits<std::int32_t>::max()) fail("it is larger than any Paddle program");
    const std::string content = bytes->read_all();
    Program parsed = starts_like_legacy(content) ? parse_legacy(content) : parse_pir(content);
    if (parsed.outputs.empty() && options.outputs.empty())
      fail("it has no outputs, so it is no inference program; {}, or name outputs with --output", kExportAdvice);
    const Weights weights = read_weights(parsed, program, options.weights);

    Model model = translate(parsed, weights.tensors, options);
    model.format = parsed.is_legacy ? "Paddle" : "Paddle PIR";
    model.producer = "PaddlePaddle";
    model.producer_version = parsed.version;
    model.files = weights.files;
    model.files.insert(model.files.begin(), program.string());
    return model;
  }
};

}  // namespace

const Reader& reader() {
  static const PaddleReader kReader;
  return kReader;
}

}  // namespace nnferry::paddle

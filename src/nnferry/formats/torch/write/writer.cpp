#include "nnferry/formats/torch/write/writer.h"

#include "nnferry/formats/torch/write/package/package.h"

namespace nnferry::pytorch {
namespace {

namespace fs = std::filesystem;

TranslateOptions translate_options(const Options& options) {
  TranslateOptions result{.flat = options.flat, .dequantize = options.dequantize};
  for (const std::string& text : options.custom_ops) {
    const CustomOp& custom = result.custom_ops.emplace_back(CustomOp::parse(text));
    if (!custom.file.empty() && file_bytes(custom.file)->read_all().find(custom.function) == std::string::npos) {
      fail("{} does not define {}", printable(custom.file.string()), custom.function);
    }
  }
  return result;
}

void write(const Program& program, const Strings& sources, const Options& options, const fs::path& out,
           const WriteProgress& progress) {
  RecordedOptions recorded{options.inputs,        options.outputs, {},
                           options.dynamic_batch, options.flat,    options.dequantize,
                           options.constants,     options.lengths, options.signature,
                           options.channels_first};
  if (options.weights) {
    recorded.weights = fs::absolute(*options.weights)
                           .lexically_normal()
                           .lexically_relative(fs::absolute(sources.at(0)).lexically_normal().parent_path())
                           .generic_string();
  }
  for (const fs::path& backup : write_package(program, out, {options.force, sources, std::move(recorded)}, progress)) {
    if (!options.on_note) continue;
    options.on_note(fmt::format("{} was not as nnferry wrote it, and is kept as {}", backup.stem().string(),
                                printable(backup.string())));
  }
  if (options.on_summary) options.on_summary(fmt::format("{}: {}", printable(out.string()), summarize(program)));
}

class TorchWriter final : public Writer {
 public:
  [[nodiscard]] Target target() const override { return Target::Torch; }

  [[nodiscard]] Strings own_flags(const Options& options) const override {
    Strings given;
    if (!options.custom_ops.empty()) given.emplace_back("--custom-op");
    if (options.flat) given.emplace_back("--flat");
    return given;
  }

  /// Normalizing would lose what the exporter left of the source's casts and merged parameters.
  [[nodiscard]] bool dequantizes() const override { return true; }

  [[nodiscard]] std::string usage(std::string_view stem) const override {
    return fmt::format("PyTorch as a package folder (-o {})", stem);
  }
  [[nodiscard]] Paths find_result(const fs::path& path) const override {
    return fs::is_regular_file(path / "__init__.py") ? files_of(path) : Paths();
  }
  void check_destination(const fs::path& out, bool force) const override { pytorch::check_destination(out, force); }

  Translation translate(Model& model, const Options& options, const Reload& /*reload*/) const override {
    Diagnostics diagnostics;
    Program program = pytorch::translate(model, diagnostics, translate_options(options));
    return {diagnostics.problems(), std::bind_front(write, std::move(program), model.files, std::cref(options))};
  }

  [[nodiscard]] std::optional<ModuleReport> find_modules(Model& model, const Options& options) const override {
    TranslateOptions wanted = translate_options(options);
    wanted.flat = false;
    wanted.describes_modules = true;
    Diagnostics diagnostics;
    return pytorch::translate(model, diagnostics, wanted).modules;
  }
};

}  // namespace

const Writer& writer() {
  static const TorchWriter kWriter;
  return kWriter;
}

}  // namespace nnferry::pytorch

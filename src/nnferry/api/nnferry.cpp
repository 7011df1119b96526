#include "nnferry/api/nnferry.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "nnferry/analysis/costs.h"
#include "nnferry/api/formats.h"
#include "nnferry/api/load.h"
#include "nnferry/api/report.h"
#include "nnferry/formats/torch/write/support.h"
#include "nnferry/passes/batch/built_in_sizes.h"
#include "nnferry/passes/batch/dynamic_batch.h"
#include "nnferry/passes/normalize/interface.h"
#include "nnferry/passes/quantization/quantization.h"

namespace nnferry {
namespace {

namespace fs = std::filesystem;

void check_options(const Options& options, const Format& target) {
  for (const Format& other : formats()) {
    const Strings flags = other.writer == nullptr || &other == &target ? Strings() : other.writer->own_flags(options);
    if (!flags.empty()) throw WrongUsage(fmt::format("{} applies only when the target is {}", flags[0], other.title));
  }
  target.writer->check_options(options);
}

/// What the name of the output says, if that is a format at all, must be what is written. A folder's name with a slash
/// after it says nothing.
const Format& target_for(const fs::path& out, std::optional<Target> wanted) {
  constexpr std::array kOtherFormats{".bin",       ".ckpt",      ".engine",      ".gguf",      ".h5",          ".ipynb",
                                     ".json",      ".keras",     ".mlmodel",     ".mlpackage", ".npy",         ".npz",
                                     ".onnxjson",  ".onnxtext",  ".onnxtxt",     ".ort",       ".params",      ".pb",
                                     ".pbtxt",     ".pdiparams", ".pdmodel",     ".pkl",       ".prototxt",    ".pt",
                                     ".pt2",       ".pte",       ".pth",         ".py",        ".safetensors", ".tar",
                                     ".textproto", ".tflite",    ".torchscript", ".txt",       ".txtpb",       ".zip"};
  std::string extension = out.extension().string();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  const Format* named = nullptr;
  Strings usages;
  for (const Format& format : formats()) {
    if (format.writer == nullptr) continue;
    if (!extension.empty() && format.writer->extension() == extension) named = &format;
    usages.push_back(format.writer->usage(printable(fs::path(out).replace_extension().string())));
  }
  const Format& target = wanted ? format_of(*wanted) : named != nullptr ? *named : formats().front();
  const bool names_a_format = named != nullptr || std::ranges::count(kOtherFormats, extension) > 0;
  if (names_a_format && !target.writer->may_end_in(extension))
    fail("{} would not be a {} file. nnferry writes {}", printable(out.string()), extension, listed(usages, "and"));
  return target;
}

void tell(const Options& options, const Progress& progress) {
  if (options.on_progress) options.on_progress(progress);
}

/// The model with the inputs and outputs that the options ask for, unless it has problems.
Model prepare(const fs::path& source, const Writer* writer, const Options& options) {
  const ReadOptions reading = read_options(options);
  tell(options, {"reading"});
  const Source found = find_source(source);
  Model model = found.read(reading);
  tell(options, {"converting"});
  const auto read_with = [&](const std::vector<InputSpec>& inputs) {
    ReadOptions other = reading;
    other.inputs = inputs;
    return found.read(other);
  };
  if (model.problems.empty() && !options.dynamic_batch) model.problems = find_built_in_sizes(reading.inputs, read_with);
  if (!model.problems.empty()) return model;
  set_inputs(*model.graph, options.constants);
  Diagnostics diagnostics;
  if (options.dequantize && !writer->dequantizes()) normalize_and_dequantize(model, diagnostics);
  if (options.dynamic_batch && diagnostics.empty()) free_batch(model, diagnostics);
  model.problems = diagnostics.problems();
  return model;
}

/// Runs `work`, and turns the standard library's file errors into ours.
template <typename Work>
auto with_file_errors(const Work& work) {
  try {
    return work();
  } catch (const fs::filesystem_error& error) {
    fail("{}: {}", printable(error.path1().string()), error.code().message());
  }
}

}  // namespace

std::string_view version() { return NNFERRY_VERSION; }

Target parse_target(std::string_view name) {
  for (const Format& format : formats()) {
    if (format.writer != nullptr && format.name == name) return format.writer->target();
  }
  fail("'{}' is not a target; there are {}", printable(name), listed(target_names(), "and"));
}

void convert(const fs::path& source, const fs::path& out, const Options& options) {
  if (out.empty()) fail("the output path is empty");
  const fs::path destination = out.has_filename() ? out : out.parent_path();
  const Format& target = target_for(out, options.to);
  check_options(options, target);
  with_file_errors([&] {
    target.writer->check_destination(destination, options.force);
    Model model = prepare(source, target.writer, options);
    const Translation translation =
        model.problems.empty()
            ? target.writer->translate(model, options, std::bind_front(prepare, source, target.writer))
            : Translation{model.problems};
    if (!translation.problems.empty())
      throw Refusal(fmt::format("cannot convert {} to {}", printable(source.string()), target.title),
                    translation.problems);
    // The stage is announced before any file is made, so that a caller can prepare to be interrupted.
    tell(options, {"writing"});
    translation.write(destination,
                      [&](std::int64_t done, std::int64_t total) { tell(options, {"writing", done, total}); });
  });
}

Report inspect(const fs::path& source, const Options& options) {
  const Format& target = options.to ? format_of(*options.to) : formats().front();
  check_options(options, target);
  return with_file_errors([&] {
    Model model = prepare(source, target.writer, options);
    Report report = describe_source(model, options.lists_nodes);
    report.problems = model.problems.empty()
                          ? target.writer->inspect(model, options, std::bind_front(prepare, source, target.writer))
                          : model.problems;
    report.outputs = describe_outputs(*model.graph);
    // A writer may have proved more of the sizes.
    if (report.multiply_adds.empty() && report.problems.empty())
      report.multiply_adds = count_text(multiply_adds(*model.graph));
    report.target = target.title;
    if (options.lists_modules) {
      const Writer* writer = format_of(Target::Torch).writer;
      Model again = prepare(source, writer, options);
      if (again.problems.empty()) report.modules = writer->find_modules(again, options);
    }
    return report;
  });
}

std::vector<OperatorSupport> operator_support() { return pytorch::operator_support(); }

}  // namespace nnferry

#include "nnferry/nnferry.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "nnferry/io/file.h"
#include "nnferry/load.h"
#include "nnferry/mxnet/writer.h"
#include "nnferry/passes/dynamic_batch.h"
#include "nnferry/report.h"
#include "nnferry/to_onnx.h"
#include "nnferry/torch/package.h"
#include "nnferry/torch/support.h"

namespace nnferry {
namespace {

namespace fs = std::filesystem;

std::string_view title_of(Target target) {
  if (target == Target::Torch) return "PyTorch";
  return target == Target::Onnx ? "ONNX" : "MXNet";
}

void check_options(const Options& options, Target target) {
  check_onnx_options(options.onnx, target);
  if (target != Target::Torch && !options.custom_ops.empty()) {
    throw WrongUsage("--custom-op applies only when the target is PyTorch");
  }
  if (target != Target::Torch && options.flat) throw WrongUsage("--flat applies only when the target is PyTorch");
}

/// What the name of the output says, if that is a format at all, must be what is written. A folder's name with a slash
/// after it says nothing.
Target target_for(const fs::path& out, std::optional<Target> wanted) {
  constexpr std::array kOtherFormats{".bin",       ".ckpt",      ".engine",      ".gguf",      ".h5",          ".ipynb",
                                     ".json",      ".keras",     ".mlmodel",     ".mlpackage", ".npy",         ".npz",
                                     ".onnxjson",  ".onnxtext",  ".onnxtxt",     ".ort",       ".params",      ".pb",
                                     ".pbtxt",     ".pdiparams", ".pdmodel",     ".pkl",       ".prototxt",    ".pt",
                                     ".pt2",       ".pte",       ".pth",         ".py",        ".safetensors", ".tar",
                                     ".textproto", ".tflite",    ".torchscript", ".txt",       ".txtpb",       ".zip"};
  std::string extension = out.extension();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  const Target target = wanted.value_or(extension == ".onnx" ? Target::Onnx : Target::Torch);
  if (target == Target::Mxnet) return target;  // The name is only how those of its files start.
  const bool is_misleading =
      target == Target::Onnx
          ? extension != ".pb" && extension != ".bin" && std::ranges::count(kOtherFormats, extension) > 0
          : extension == ".onnx" || std::ranges::count(kOtherFormats, extension) > 0;
  if (!is_misleading) return target;
  const std::string stem = printable(fs::path(out).replace_extension().native());
  fail(
      "{0} would not be a {1} file. nnferry writes PyTorch as a package folder (-o {2}), binary "
      "ONNX (-o {2}.onnx), and MXNet (-o {2} --to mxnet)",
      printable(out.native()), extension, stem);
}

void tell(const Options& options, const Progress& progress) {
  if (options.on_progress) options.on_progress(progress);
}

/// The model with the inputs and outputs that the options ask for, unless it has problems.
Model prepare(const fs::path& source, const Options& options) {
  ReadOptions reading{.weights = options.weights, .outputs = options.outputs, .renamed_ops = options.renamed_ops};
  for (const std::string& text : options.inputs) reading.inputs.push_back(InputSpec::parse(text));
  tell(options, {"reading"});
  Model model = load_model(source, reading);
  tell(options, {"converting"});
  if (options.dynamic_batch && model.problems.empty()) {
    Diagnostics diagnostics;
    free_batch(model, diagnostics);
    model.problems = diagnostics.problems();
  }
  return model;
}

pytorch::TranslateOptions torch_options(const Options& options) {
  pytorch::TranslateOptions result{.flat = options.flat};
  for (const std::string& text : options.custom_ops) {
    const pytorch::CustomOp& custom = result.custom_ops.emplace_back(pytorch::CustomOp::parse(text));
    if (!custom.file.empty() && file_bytes(custom.file)->read_all().find(custom.function) == std::string::npos) {
      fail("{} does not define {}", printable(custom.file.native()), custom.function);
    }
  }
  return result;
}

void refuse_if_any(std::vector<Problem> problems, const fs::path& source, Target target) {
  if (problems.empty()) return;
  throw Refusal(fmt::format("cannot convert {} to {}", printable(source.native()), title_of(target)),
                std::move(problems));
}

/// The stage is announced before any file is made, so that a caller can prepare to be interrupted.
WriteProgress write_progress(const Options& options) {
  tell(options, {"writing"});
  return [&options](std::int64_t done, std::int64_t total) { tell(options, {"writing", done, total}); };
}

Model prepare_or_refuse(const fs::path& source, const Options& options, Target target) {
  Model model = prepare(source, options);
  refuse_if_any(model.problems, source, target);
  return model;
}

void convert_to_torch(const fs::path& source, const fs::path& out, const Options& options) {
  pytorch::check_destination(out, options.force);
  Model model = prepare_or_refuse(source, options, Target::Torch);
  Diagnostics diagnostics;
  const pytorch::Program program = pytorch::translate(model, diagnostics, torch_options(options));
  refuse_if_any(diagnostics.problems(), source, Target::Torch);
  pytorch::RecordedOptions recorded{options.inputs, options.outputs, {}, options.dynamic_batch, options.flat};
  if (options.weights) {
    recorded.weights = fs::absolute(*options.weights)
                           .lexically_normal()
                           .lexically_relative(fs::absolute(model.files.at(0)).lexically_normal().parent_path());
  }
  const pytorch::Destination destination{options.force, model.files, std::move(recorded)};
  for (const fs::path& backup : pytorch::write_package(program, out, destination, write_progress(options))) {
    if (!options.on_note) continue;
    options.on_note(fmt::format("{} was not as nnferry wrote it, and is kept as {}", backup.stem().native(),
                                printable(backup.native())));
  }
  if (options.on_summary)
    options.on_summary(fmt::format("{}: {}", printable(out.native()), pytorch::summarize(program)));
}

void convert_to_onnx(const fs::path& source, const fs::path& out, const Options& options) {
  onnx_format::check_destination(out, options.force);
  Model model = prepare_or_refuse(source, options, Target::Onnx);
  const OnnxResult result = translate_to_onnx(model, options, std::bind_front(prepare, source));
  refuse_if_any(result.problems, source, Target::Onnx);
  result.writer.value().write(out, options.onnx.external_data, options.force, write_progress(options));
}

void convert_to_mxnet(const fs::path& source, const fs::path& out, const Options& options) {
  mxnet::check_destination(out, options.force);
  Model model = prepare_or_refuse(source, options, Target::Mxnet);
  Diagnostics diagnostics;
  const mxnet::Checkpoint checkpoint = mxnet::translate(model, diagnostics);
  refuse_if_any(diagnostics.problems(), source, Target::Mxnet);
  mxnet::write_checkpoint(checkpoint, out, model.files, options.force, write_progress(options));
}

std::vector<Problem> try_converting(Model& model, const fs::path& source, const Options& options, Target target) {
  if (!model.problems.empty()) return model.problems;
  if (target == Target::Onnx) return inspect_for_onnx(model, options, std::bind_front(prepare, source));
  Diagnostics diagnostics;
  if (target == Target::Torch) {
    pytorch::translate(model, diagnostics, torch_options(options));
  } else {
    mxnet::translate(model, diagnostics);
  }
  return diagnostics.problems();
}

/// Runs `work`, and turns the standard library's file errors into ours.
template <typename Work>
auto with_file_errors(const Work& work) {
  try {
    return work();
  } catch (const fs::filesystem_error& error) {
    fail("{}: {}", printable(error.path1().native()), error.code().message());
  }
}

}  // namespace

std::string_view version() { return NNFERRY_VERSION; }

Target parse_target(std::string_view name) {
  if (name == "torch") return Target::Torch;
  if (name == "onnx") return Target::Onnx;
  if (name == "mxnet") return Target::Mxnet;
  fail("'{}' is not a target; there are torch, onnx and mxnet", printable(name));
}

void convert(const fs::path& source, const fs::path& out, const Options& options) {
  if (out.empty()) fail("the output path is empty");
  const fs::path destination = out.has_filename() ? out : out.parent_path();
  const Target target = target_for(out, options.to);
  check_options(options, target);
  with_file_errors([&] {
    if (target == Target::Torch) return convert_to_torch(source, destination, options);
    (target == Target::Onnx ? convert_to_onnx : convert_to_mxnet)(source, destination, options);
  });
}

Report inspect(const fs::path& source, const Options& options) {
  const Target target = options.to.value_or(Target::Torch);
  check_options(options, target);
  return with_file_errors([&] {
    Model model = prepare(source, options);
    Report report = describe_source(model);
    report.problems = try_converting(model, source, options, target);
    report.outputs = describe_outputs(*model.graph);
    report.target = title_of(target);
    return report;
  });
}

std::vector<OperatorSupport> operator_support() { return pytorch::operator_support(); }

}  // namespace nnferry

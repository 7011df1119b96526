#include "nnferry/nnferry.h"

#include "nnferry/io/file.h"
#include "nnferry/load.h"
#include "nnferry/passes/interface.h"
#include "nnferry/report.h"
#include "nnferry/torch/package.h"
#include "nnferry/torch/support.h"

namespace nnferry {
namespace {

namespace fs = std::filesystem;

std::string_view title_of(Target target) {
  if (target == Target::Torch) return "PyTorch";
  return target == Target::Onnx ? "ONNX" : "MXNet";
}

void require_writer(Target target) {
  if (target != Target::Torch) fail("this release cannot write {}; it converts to PyTorch", title_of(target));
}

void tell(const Options& options, const Progress& progress) {
  if (options.on_progress) options.on_progress(progress);
}

Model prepare(const fs::path& source, const Options& options) {
  std::vector<InputSpec> inputs;
  for (const std::string& text : options.inputs) inputs.push_back(InputSpec::parse(text));
  tell(options, {"reading"});
  Model model = load_model(source);
  override_inputs(*model.graph, inputs);
  select_outputs(*model.graph, options.outputs);
  tell(options, {"converting"});
  return model;
}

pytorch::TranslateOptions torch_options(const Options& options) {
  pytorch::TranslateOptions result;
  for (const std::string& text : options.custom_ops) {
    const pytorch::CustomOp& custom = result.custom_ops.emplace_back(pytorch::CustomOp::parse(text));
    if (!custom.file.empty() && file_bytes(custom.file)->read_all().find(custom.function) == std::string::npos) {
      fail("{} does not define {}", printable(custom.file.native()), custom.function);
    }
  }
  return result;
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
  const Target target = options.to.value_or(destination.extension() == ".onnx" ? Target::Onnx : Target::Torch);
  require_writer(target);
  with_file_errors([&] {
    pytorch::check_destination(destination, options.force);
    Model model = prepare(source, options);
    Diagnostics diagnostics;
    const pytorch::Program program = pytorch::translate(model, diagnostics, torch_options(options));
    if (!diagnostics.empty()) {
      throw Refusal(fmt::format("cannot convert {} to {}", printable(source.native()), title_of(target)),
                    diagnostics.problems());
    }
    pytorch::write_package(program, destination, model.files,
                           [&](std::int64_t done, std::int64_t total) { tell(options, {"writing", done, total}); });
  });
}

Report inspect(const fs::path& source, const Options& options) {
  const Target target = options.to.value_or(Target::Torch);
  require_writer(target);
  return with_file_errors([&] {
    Model model = prepare(source, options);
    Report report = describe_source(model);
    Diagnostics diagnostics;
    pytorch::translate(model, diagnostics, torch_options(options));
    report.outputs = describe_outputs(*model.graph);
    report.target = title_of(target);
    report.problems = diagnostics.problems();
    return report;
  });
}

std::vector<OperatorSupport> operator_support() { return pytorch::operator_support(); }

}  // namespace nnferry

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <new>

#include "cli/commands.h"
#include "cli/progress_line.h"
#include "nnferry/api/formats.h"
#include "nnferry/api/nnferry.h"
#include "nnferry/formats/torch/write/emit/custom_op.h"
#include "nnferry/io/platform/process.h"
#include "nnferry/passes/normalize/interface.h"

namespace nnferry::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;

void add_model_options(CLI::App& command, std::string& source, Options& options) {
  command.add_option("SRC", source, "The model: a file, or a folder that holds one")->required()->type_name("");
  command
      .add_option_function<std::string>(
          "--to", [&](const std::string& name) { options.to = parse_target(name); }, "The target format")
      ->check(CLI::IsMember(target_names()))
      ->type_name("");
  command
      .add_option("--weights", options.weights, "A Paddle or MXNet program's weights, if they are not found beside it")
      ->type_name("FILE");
  command
      .add_option("--input", options.inputs,
                  "Fix or free an input's dimensions, like image:batch,3,224,224; or cut the graph at an inner value")
      ->check(check_spec<InputSpec>)
      ->allow_extra_args(false)
      ->type_name("NAME:DIMS[:DTYPE]");
  command.add_option("--output", options.outputs, "Cut the graph at this value")
      ->allow_extra_args(false)
      ->type_name("NAME");
  command
      .add_option("--custom-op", options.custom_ops, "Call a Python function for an operator; MODULE may be FILE.py")
      ->check(check_spec<pytorch::CustomOp>)
      ->allow_extra_args(false)
      ->type_name("DOMAIN::NAME=MODULE:FUNCTION[:TYPES]");
  const auto rename = [&](const std::vector<std::string>& pairs) {
    for (const std::string& pair : pairs) {
      const std::size_t equals = pair.find('=');
      if (equals == std::string::npos || equals == 0 || equals + 1 == pair.size())
        throw CLI::ValidationError("--rename-op", "expected OP=[DOMAIN::]NAME");
      options.renamed_ops[pair.substr(0, equals)] = pair.substr(equals + 1);
    }
  };
  command
      .add_option_function<std::vector<std::string>>("--rename-op", rename,
                                                     "Map a custom Paddle operator to a custom ONNX one")
      ->allow_extra_args(false)
      ->type_name("OP=[DOMAIN::]NAME");
  command.add_option("--set", options.constants, "Make an input a constant, like use_cache_branch=true")
      ->allow_extra_args(false)
      ->type_name("NAME=VALUE");
  command.add_flag("--lengths", options.lengths, "For Paddle: take batches of sequences, with their lengths as inputs");
  command.add_option("--signature", options.signature, "For TFLite: the one to convert, if there are several")
      ->type_name("NAME");
  command.add_flag("--channels-first", options.channels_first,
                   "For TFLite: take and give images with their channels first");
  command.add_flag("--dequantize", options.dequantize, "Give the float model of a quantized one");
  command.add_flag("--dynamic-batch", options.dynamic_batch, "Free a batch size that the export froze");
  command.add_flag("--flat", options.flat, "For PyTorch: one class that follows the graph node by node");
}

void add_onnx_options(CLI::App& command, OnnxOptions& options) {
  CLI::App& group = *command.add_option_group("For the target ONNX");
  group.add_option("--opset", options.opset, "Move the model to this opset, from 7 up")->type_name("N");
  group.add_flag("--inline", options.inline_functions, "Expand the model's own functions");
  group.add_flag("--simplify", options.simplify, "Fold, merge and fuse nodes, and print what that saved");
  group.add_flag("--fp16", options.fp16, "Store and compute in float16; inputs and outputs keep their types");
  group.add_option("--keep-float32", options.float32_nodes, "With --fp16: keep this node in float32")
      ->allow_extra_args(false)
      ->type_name("NODE");
  group.add_flag("--allow-lossy-casts", options.allow_lossy_casts,
                 "Use a narrower type where the opset lacks the right one");
  group.add_flag("--external-data", options.external_data, "Put the weights in OUT.data, even below 2 GB");
}

int run(std::vector<std::string> arguments) {
  CLI::App app("Converts trained neural networks: exactly, or not at all.", "nnferry");
  app.allow_windows_style_options(false);  // A path may start with a slash there too.
  app.set_version_flag("--version", "nnferry " + std::string(version()));
  app.require_subcommand(1);
  std::string source;
  std::string out;
  Options options;
  bool as_json = false;
  bool verifies = false;

  CLI::App& convert_command = *app.add_subcommand("convert", "Convert a model");
  add_model_options(convert_command, source, options);
  convert_command.add_option("-o,--out", out, "Where to write it")->required()->type_name("OUT");
  convert_command.add_flag("--force", options.force, "Replace what an earlier conversion wrote");
  convert_command.add_flag("--verify", verifies, "Then run the source and the result, and compare them");
  add_onnx_options(convert_command, options.onnx);
  convert_command.callback([&] {
    run_convert(source, out, options);
    if (verifies) verify_conversion(source, out, options);
  });

  CLI::App& inspect_command =
      *app.add_subcommand("inspect", "Describe a model, and list all that a target would refuse");
  add_model_options(inspect_command, source, options);
  inspect_command.add_flag("--nodes", options.lists_nodes, "List the nodes, with their outputs' types and shapes");
  inspect_command.add_flag("--tree", options.lists_modules,
                           "Show the modules, with their shapes, parameters and multiply-adds");
  inspect_command.add_flag("--json", as_json, "Print JSON");
  add_onnx_options(inspect_command, options.onnx);
  inspect_command.callback([&] {
    const Report report = inspect(source, options);
    fmt::print("{}", as_json ? to_json(report) : to_text(report));
  });

  add_verify_command(app);
  CLI::App& cases = *app.add_subcommand("cases", "Make and run operator test cases")->require_subcommand(1);
  add_cases_generate_command(cases);
  add_cases_sweep_commands(cases);
  add_paddle2onnx_command(app);

  std::ranges::reverse(arguments);
  try {
    app.parse(arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  } catch (const WrongUsage& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return kWrongUsage;
  }
  return 0;
}

}  // namespace

void run_convert(const std::string& source, const std::string& out, Options options) {
  std::optional<ProgressLine> line(std::in_place);
  options.on_note = [&](const std::string& note) {
    line.reset();
    fmt::print(stderr, "note: {}\n", note);
  };
  options.on_summary = [&](const std::string& summary) {
    line.reset();
    fmt::print("{}\n", summary);
  };
  bool is_writing = false;
  options.on_progress = [&](const Progress& progress) {
    if (platform::is_interrupted()) fail("interrupted");
    // Once output is being written, an interruption only asks for a stop, so that it is cleared away.
    if (progress.stage == "writing" && !std::exchange(is_writing, true)) platform::defer_interruptions();
    line->update(progress);
  };
  convert(source, out, options);
}

}  // namespace nnferry::cli

int main(int argc, char** argv) {
  try {
    return nnferry::cli::run(nnferry::platform::start_command(argc, argv));
  } catch (const std::bad_alloc&) {
    std::fputs("error: out of memory\n", stderr);
  } catch (const std::exception& error) {
    if (nnferry::platform::is_interrupted()) nnferry::platform::end_as_interrupted();
    std::fprintf(stderr, "error: %s\n", error.what());
  }
  return nnferry::cli::kFailed;
}

// `nnferry verify`: the work is Python's, since it runs the frameworks.

#include <CLI/CLI.hpp>

#include "cli/commands.h"
#include "cli/python.h"
#include "nnferry/api/formats.h"
#include "nnferry/passes/normalize/interface.h"

namespace nnferry::cli {
namespace {

/// As one word, so that a value may start with a dash.
std::string word_for(std::string_view option, const std::string& value) { return fmt::format("{}={}", option, value); }

[[noreturn]] void start(const std::string& source, const std::string& out, Strings words) {
  words.insert(words.end(), {"--", source, out});
  become_python("nnferry.verify", words);
}

}  // namespace

void add_verify_command(CLI::App& app) {
  CLI::App* command = app.add_subcommand("verify", "Run a source and its result, and compare them");
  const auto* source = command->add_option("SRC", "The source model")->required();
  const auto* out = command->add_option("OUT", "What convert wrote: its -o")->required();
  std::vector<const CLI::Option*> options;
  const auto add = [&](const char* name, const char* value, const char* help) {
    CLI::Option* option = command->add_option(name)->description(help)->type_name(value);
    options.push_back(option);
    return option;
  };
  add("--inputs", "FILE.npz", "Run on these inputs, and not on seeded ones");
  add("--input", "NAME:DIMS[:DTYPE]", "Fix or free an input's dimensions")->take_all()->check(check_spec<InputSpec>);
  add("--output", "NAME", "The result was cut at this value")->take_all();
  add("--set", "NAME=VALUE", "This input was made a constant")->take_all();
  add("--weights", "FILE", "A Paddle or MXNet source's weights, if they are not found beside it");
  add("--seed", "N", "Of the seeded inputs")->check(CLI::NonNegativeNumber);
  add("--paddle-python", "PYTHON", "The interpreter that has Paddle; default $NNFERRY_PADDLE_PYTHON");
  add("--mxnet-python", "PYTHON", "The interpreter that has MXNet; default $NNFERRY_MXNET_PYTHON");
  add("--tflite-python", "PYTHON", "The interpreter that has LiteRT; default $NNFERRY_TFLITE_PYTHON");
  add("--signature", "NAME", "The TFLite signature that was converted");
  const std::array flags{command->add_flag("--dynamic-batch")->description("The batch size was freed"),
                         command->add_flag("--dequantize")->description("The rounding was taken out"),
                         command->add_flag("--lengths")->description("The sequences' lengths were made inputs"),
                         command->add_flag("--channels-first")->description("The images' channels were put first")};
  command->callback([=] {
    Strings words;
    for (const CLI::Option* option : options) {
      for (const std::string& value : option->results()) words.push_back(word_for(option->get_name(), value));
    }
    for (const CLI::Option* flag : flags) {
      if (flag->count() > 0) words.push_back(flag->get_name());
    }
    start(source->results().front(), out->results().front(), std::move(words));
  });
}

void verify_conversion(const std::string& source, const std::string& out, const Options& options) {
  Strings words;
  for (const std::string& spec : options.inputs) words.push_back(word_for("--input", spec));
  for (const std::string& name : options.outputs) words.push_back(word_for("--output", name));
  if (options.weights) words.push_back(word_for("--weights", options.weights->string()));
  for (const std::string& setting : options.constants) words.push_back(word_for("--set", setting));
  if (options.dequantize) words.emplace_back("--dequantize");
  if (options.dynamic_batch) words.emplace_back("--dynamic-batch");
  if (options.lengths) words.emplace_back("--lengths");
  if (options.channels_first) words.emplace_back("--channels-first");
  if (!options.signature.empty()) words.push_back(word_for("--signature", options.signature));
  // A package and a checkpoint can share one name.
  start(source, options.to ? format_of(*options.to).writer->files_of(out).front().string() : out, std::move(words));
}

}  // namespace nnferry::cli

// `nnferry paddle2onnx` takes the flags of paddle2onnx 1.x and 2.x.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "cli/commands.h"

namespace nnferry::cli {
namespace {

namespace fs = std::filesystem;
using Arguments = std::vector<std::string>;
using Json = nlohmann::ordered_json;

struct Flags {
  std::string folder;
  std::string program;
  std::string weights;
  std::string out;
  int opset = 9;
  bool raises_opset = true;
  bool fp16 = false;
  std::string shapes;
  std::string custom_ops;
  std::string backend = "onnxruntime";
  std::string calibration_file;
  std::string external_file;
  std::string output_names;
  bool falls_back = false;
  bool decomposes = false;
};

void declare(CLI::App& app, Flags& flags) {
  app.set_version_flag("-v,--version", "nnferry " + std::string(version()));
  app.add_option("-m,--model_dir", flags.folder, "The folder that holds the model")->required();
  app.add_option("--model_filename", flags.program, "Also -mf. The program in it; found by itself if omitted");
  app.add_option("--params_filename", flags.weights, "Also -pf. The weights in it; found by themselves if omitted");
  app.add_option("-s,--save_file", flags.out, "The ONNX file to write or replace")->required();
  app.add_option("--opset_version", flags.opset, "Also -ov. From 7 up; the default is 9");
  app.add_option("--enable_auto_update_opset", flags.raises_opset, "Take the next opset that works; True by default");
  app.add_option("--input_shape_dict", flags.shapes,
                 "Also -isd. Like \"{'x': [-1, 3, 48, -1]}\", where -1 is a free size");
  app.add_option("--export_fp16_model", flags.fp16, "Store and compute in float16");
  app.add_option("--custom_ops", flags.custom_ops, "Like \"{'paddle_op': 'onnx_op'}\"");
  app.add_option("--output_names", flags.output_names, "Also -on. Like \"['boxes']\" or \"{'old': 'new'}\"");
  app.add_option("-d,--deploy_backend", flags.backend, "Refused where it would change the model")
      ->transform(CLI::IsMember({"onnxruntime", "tensorrt", "rknn", "others"}, CLI::ignore_case));
  CLI::App& idle = *app.add_option_group("Without effect, since the result is always folded and checked");
  for (const char* name : {"--enable_onnx_checker", "--enable_dev_version", "--enable_verbose"})
    idle.add_option_function<bool>(name, [](bool /*value*/) {});
  idle.add_option("--optimize_tool")->check(CLI::IsMember({"polygraphy", "onnxoptimizer", "None"}));
  CLI::App& limited = *app.add_option_group("Only with their defaults");
  limited.add_option("--save_calibration_file", flags.calibration_file);
  limited.add_option("--external_filename", flags.external_file);
  limited.add_option("--enable_paddle_fallback", flags.falls_back);
  limited.add_option("--enable_dist_prim_all", flags.decomposes);
}

/// Python's argparse takes short flags of several letters, and any unambiguous start of a long flag.
std::string spelled_out(const std::string& argument, const CLI::App& app) {
  const std::string name = argument.substr(0, argument.find('='));
  const std::string value = argument.substr(name.size());
  if (name == "-mf") return "--model_filename" + value;
  if (name == "-pf") return "--params_filename" + value;
  if (name == "-ov") return "--opset_version" + value;
  if (name == "-isd") return "--input_shape_dict" + value;
  if (name == "-on") return "--output_names" + value;
  std::vector<const CLI::App*> groups = app.get_subcommands({});
  groups.push_back(&app);
  Arguments matches;
  for (const CLI::App* group : groups) {
    for (const CLI::Option* option : group->get_options()) {
      const std::string full = option->get_name();
      const bool is_short = name.size() == 2 && name[0] == '-' && option->check_sname(name.substr(1));
      const bool is_start = name.size() > 2 && name.starts_with("--") && full.starts_with(name);
      if ((is_short || is_start) && std::ranges::count(matches, full) == 0) matches.push_back(full);
    }
  }
  return matches.size() == 1 ? matches.front() + value : argument;
}

/// Python's syntax for strings, numbers, lists, tuples and dicts. Nothing counts as an empty dict.
Json parse_literal(std::string_view text) {
  if (text.empty() || text == "None") return Json::object();
  std::string json;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (const std::size_t end = text.find(letter, i + 1);
        (letter == '\'' || letter == '"') && end != std::string::npos) {
      json += Json(text.substr(i + 1, end - i - 1)).dump(-1, ' ', false, Json::error_handler_t::replace);
      i = end;
    } else if (text.substr(i).starts_with("None")) {
      json += "-1";
      i += 3;
    } else if (letter != ' ') {
      if (std::string_view(")]}").find(letter) != std::string::npos && json.ends_with(',')) json.pop_back();
      json += letter == '(' ? '[' : letter == ')' ? ']' : letter;
    }
  }
  const auto is_shallow = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) { return depth < 4; };
  return Json::parse(json, is_shallow, false);
}

Json parse_dict(std::string_view flag, std::string_view text) {
  Json dict = parse_literal(text);
  if (!dict.is_object()) throw WrongUsage(fmt::format("{} takes a Python dict, not {}", flag, printable(text)));
  return dict;
}

Arguments input_specs(std::string_view text) {
  Arguments specs;
  const Json shapes = parse_dict("--input_shape_dict", text);
  for (const auto& [name, sizes] : shapes.items()) {
    if (!sizes.is_array() || !std::ranges::all_of(sizes, [](const Json& size) { return size.is_number_integer(); }))
      throw WrongUsage(fmt::format("--input_shape_dict needs a list of integers for '{}'", printable(name)));
    std::string spec = name + ':';
    for (const Json& size : sizes) spec += (size < 0 ? "?" : size.dump()) + ',';
    if (spec.ends_with(',')) spec.pop_back();
    specs.push_back(spec);
  }
  return specs;
}

void refuse_unhonoured(const Flags& flags) {
  const auto refuse_if = [](bool is_asked, std::string_view flag, std::string_view reason) {
    if (is_asked) fail("{} cannot be honoured: {}", flag, reason);
  };
  refuse_if(!flags.calibration_file.empty() && flags.calibration_file != "calibration.cache", "--save_calibration_file",
            "the scales are in the model's QuantizeLinear and DequantizeLinear nodes");
  refuse_if(!flags.external_file.empty() && flags.external_file != "external_data" &&
                flags.external_file != fs::path(flags.out).filename().string() + ".data",
            "--external_filename", "weights above 2 GB go to the saved file's name with .data added");
  refuse_if(flags.falls_back, "--enable_paddle_fallback", "nnferry does not run Paddle; see --custom_ops");
  refuse_if(flags.decomposes, "--enable_dist_prim_all", "nnferry does not run Paddle, and converts whole operators");
}

/// paddle2onnx's backends differ in how they spell quantization, and TensorRT's also has a plugin for suppression.
void refuse_backend(const std::string& backend, const fs::path& source, const Options& options) {
  if (backend == "onnxruntime") return;
  for (const auto& [op, count] : inspect(source, options).operators) {
    if (op.find("quantize") != std::string::npos || (backend == "tensorrt" && op.starts_with("multiclass_nms")))
      fail(
          "--deploy_backend cannot be honoured for {}: nnferry writes standard ONNX, with QDQ for quantized models; "
          "leave it out",
          printable(op));
  }
}

void convert_with(const Flags& flags) {
  refuse_unhonoured(flags);
  Options options{.to = Target::Onnx, .inputs = input_specs(flags.shapes), .force = true};
  if (!flags.weights.empty() && flags.weights != "None") options.weights = fs::path(flags.folder) / flags.weights;
  options.onnx.opset = flags.opset;
  options.onnx.raise_opset = flags.raises_opset;
  options.onnx.fp16 = flags.fp16;
  const Json renamed = parse_dict("--custom_ops", flags.custom_ops);
  for (const auto& [name, target] : renamed.items()) {
    if (!target.is_string()) throw WrongUsage(fmt::format("--custom_ops needs a name for '{}'", printable(name)));
    options.renamed_ops[name] = target.get<std::string>().empty() ? name : target.get<std::string>();
  }
  const Json names = parse_literal(flags.output_names);
  if (!names.is_structured()) throw WrongUsage("--output_names takes a Python list or dict");
  for (const auto& [old, name] : names.items()) {
    if (!name.is_string()) throw WrongUsage("--output_names takes names");
    options.output_names.emplace_back(names.is_object() ? old : "", name.get<std::string>());
  }
  const fs::path source = flags.program.empty() ? fs::path(flags.folder) : fs::path(flags.folder) / flags.program;
  refuse_backend(flags.backend, source, options);
  run_convert(source.string(), flags.out, options);
}

void run(Arguments arguments) {
  CLI::App app("Converts a Paddle model to ONNX, with the flags of paddle2onnx 1.x and 2.x.", "nnferry paddle2onnx");
  app.allow_windows_style_options(false);  // A path may start with a slash there too.
  app.option_defaults()->take_last();
  Flags flags;
  declare(app, flags);
  for (std::string& argument : arguments) argument = spelled_out(argument, app);
  std::ranges::reverse(arguments);
  try {
    app.parse(arguments);
  } catch (const CLI::Success& request) {  // For help or the version.
    app.exit(request);
    return;
  }
  convert_with(flags);
}

}  // namespace

void add_paddle2onnx_command(CLI::App& app) {
  CLI::App* command = app.add_subcommand("paddle2onnx", "Convert a Paddle model, with the flags of paddle2onnx");
  command->set_help_flag();
  command->prefix_command()->callback([command] { run(command->remaining()); });
}

}  // namespace nnferry::cli

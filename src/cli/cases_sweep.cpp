// `nnferry cases sweep` and `nnferry cases run`. Both need frameworks, so they go on in Python.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <memory>

#include "cli/commands.h"
#include "cli/python.h"
#include "nnferry/cases/sweep/sweep.h"
#include "nnferry/graph/error.h"

namespace nnferry::cli {
namespace {

struct Arguments {
  std::string folder;
  std::vector<std::string> ops;
  std::string backend;
  std::string apart;
  std::string shrunk;
  bool draws_graphs = false;
  int count = 20;
  std::int64_t seed = 0;
  double timeout = 60;
  bool as_json = false;
};

void add_shared_options(CLI::App& command, Arguments& arguments) {
  command.add_option("--op", arguments.ops, "Only this operator")->allow_extra_args(false)->type_name("OP");
  command.add_option("--timeout", arguments.timeout, "Give a case up after this long (default 60)")
      ->check(CLI::Range(0.001, 1e6).description(""))
      ->type_name("SECONDS");
  command.add_flag("--json", arguments.as_json, "Print JSON");
}

[[noreturn]] void continue_in_python(const Arguments& arguments, std::vector<std::string> words) {
  words.push_back("--folder=" + arguments.folder);
  words.push_back(fmt::format("--timeout={}", arguments.timeout));
  for (const std::string& op : arguments.ops) words.push_back("--op=" + op);
  if (arguments.as_json) words.emplace_back("--json");
  become_python("nnferry.cases.commands", words);
}

void sweep(const Arguments& arguments) {
  const std::vector<std::string> known = cases::sweep::operators();
  for (const std::string& op : arguments.ops) {
    if (!std::ranges::binary_search(known, op))
      fail("{} is not an operator of ONNX's default domain with a deterministic answer", printable(op));
  }
  std::vector<std::string> words{"sweep", fmt::format("--count={}", arguments.count),
                                 fmt::format("--seed={}", arguments.seed)};
  if (arguments.draws_graphs) words.emplace_back("--graphs");
  if (!arguments.apart.empty()) words.push_back("--apart=" + arguments.apart);
  continue_in_python(arguments, std::move(words));
}

}  // namespace

void add_cases_sweep_commands(CLI::App& cases) {
  const auto arguments = std::make_shared<Arguments>();

  CLI::App& sweep_command = *cases.add_subcommand("sweep", "Draw seeded cases, with answers that two judges agree on");
  sweep_command.add_option("-o,--out", arguments->folder, "Where to write them")->required()->type_name("DIR");
  sweep_command.add_option("--count", arguments->count, "How many for each operator, or how many graphs (default 20)")
      ->check(CLI::Range(1, 100'000'000).description(""))
      ->type_name("N");
  sweep_command.add_option("--seed", arguments->seed, "Another seed gives other cases (default 0)")
      ->check(CLI::Range(std::int64_t{0}, INT64_MAX).description(""))
      ->type_name("N");
  sweep_command.add_option("--apart", arguments->apart, "Keep those on which the judges differ, or that one runs")
      ->type_name("DIR");
  add_shared_options(sweep_command, *arguments);
  sweep_command.add_flag("--graphs", arguments->draws_graphs, "Draw graphs of 5 to 60 nodes, not single nodes")
      ->excludes("--op");
  sweep_command.callback([arguments] { sweep(*arguments); });

  CLI::App& run_command = *cases.add_subcommand("run", "Run a folder of cases on a backend");
  run_command.add_option("DIR", arguments->folder, "Cases in ONNX's backend-test layout")->required()->type_name("");
  run_command
      .add_option("--backend", arguments->backend,
                  "torch, flat, mxnet, onnxruntime, opset, opset:N, simplify, or the module of an onnx.backend")
      ->required()
      ->type_name("NAME");
  run_command.add_option("--shrink", arguments->shrunk, "Save each failure as the smallest graph that still fails")
      ->type_name("DIR");
  add_shared_options(run_command, *arguments);
  run_command.callback([arguments] {
    std::vector<std::string> words{"run", "--backend=" + arguments->backend};
    if (!arguments->shrunk.empty()) words.push_back("--shrink=" + arguments->shrunk);
    continue_in_python(*arguments, std::move(words));
  });
}

}  // namespace nnferry::cli

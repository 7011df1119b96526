#include <CLI/CLI.hpp>
#include <algorithm>
#include <memory>

#include "cli/commands.h"
#include "cli/git.h"
#include "nnferry/cases/cases.h"

namespace nnferry::cli {
namespace {

namespace fs = std::filesystem;

struct Request {
  std::string out;
  std::optional<std::string> from;
  std::vector<std::string> ops;
  std::optional<std::string> revision;
};

/// The shipped cases have a history only in a checkout of nnferry.
fs::path shipped_folder() {
  const std::optional<fs::path> tree = working_tree_of(".");
  const fs::path folder = tree.value_or("") / "src/nnferry/cases/files";
  if (!tree || !fs::is_directory(folder)) throw WrongUsage("--changed needs --from DIR, a folder in a git repository");
  return folder;
}

std::set<std::string> changed_ops(const fs::path& folder, const std::string& revision) {
  std::set<std::string> ops;
  for (const std::string& text : changed_texts(folder, ".onnxtxt", revision)) {
    try {
      cases::Collection collection;
      collection.add_file(text, "");
      ops.insert(collection.cases().front().op);
    } catch (const Error&) {
      continue;  // The file was broken then. Today's files have all been read.
    }
  }
  return ops;
}

void generate(Request request) {
  if (request.revision && !request.from) request.from = shipped_folder().string();
  std::vector<cases::Case> chosen =
      request.from ? cases::Collection::from_folder(*request.from).cases() : cases::collect_testcases();
  if (chosen.empty()) fail("the folder {} holds no .onnxtxt file", printable(request.from.value_or("")));
  for (const std::string& op : request.ops) {
    if (std::ranges::count(chosen, op, &cases::Case::op) == 0) fail("there is no case for {}", printable(op));
  }
  if (!request.ops.empty()) {
    std::erase_if(chosen, [&](const cases::Case& each) { return std::ranges::count(request.ops, each.op) == 0; });
  }
  if (request.revision) {
    const std::set<std::string> ops = changed_ops(*request.from, *request.revision);
    std::erase_if(chosen, [&](const cases::Case& each) { return !ops.contains(each.op); });
  }
  cases::write(chosen, request.out);
  fmt::print("wrote {} case{} to {}\n", chosen.size(), chosen.size() == 1 ? "" : "s", printable(request.out));
}

}  // namespace

void add_cases_generate_command(CLI::App& cases) {
  const auto request = std::make_shared<Request>();
  CLI::App& command = *cases.add_subcommand("generate", "Write cases in the layout of ONNX's backend test");
  command.add_option("-o,--out", request->out, "Each case becomes a folder in it")->required()->type_name("DIR");
  command.add_option("--from", request->from, "Read the .onnxtxt files in it, and not the shipped ones")
      ->type_name("DIR");
  command.add_option("--op", request->ops, "Only this operator's cases")->allow_extra_args(false)->type_name("OP");
  command.add_option("--changed", request->revision, "Only operators whose case files differ from this git revision")
      ->type_name("REV");
  command.callback([request] { generate(*request); });
}

}  // namespace nnferry::cli

// Cases as the folders of ONNX's backend test.

#include <algorithm>

#include "nnferry/cases/family.h"
#include "nnferry/io/file.h"
#include "nnferry/io/staging.h"

namespace nnferry::cases {
namespace {

namespace fs = std::filesystem;

void put(const fs::path& path, std::string_view contents) {
  File file = File::create(path);
  file.write(0, std::as_bytes(std::span(contents)));
  file.close();
}

void put_values(const fs::path& folder, std::string_view stem, const std::vector<std::string>& values) {
  for (std::size_t i = 0; i < values.size(); ++i) put(folder / fmt::format("{}_{}.pb", stem, i), values[i]);
}

void write_case(const Case& each, const fs::path& folder) {
  if (!fs::create_directory(folder)) fail("there are two cases named {}", each.name);
  put(folder / "model.onnx", each.model);
  if (each.rtol != kRelativeTolerance || each.atol != kAbsoluteTolerance) {
    put(folder / "data.json", fmt::format("{{\"atol\": {}, \"rtol\": {}}}\n", each.atol, each.rtol));
  }
  for (std::size_t number = 0; const DataSet& data : each.data_sets) {
    const fs::path set = folder / fmt::format("test_data_set_{}", number++);
    fs::create_directory(set);
    put_values(set, "input", data.inputs);
    put_values(set, "output", data.outputs);
  }
}

bool is_part_of_case(const fs::directory_entry& entry) {
  const std::string name = entry.path().filename().string();
  if (entry.is_directory()) return name.starts_with("test_data_set_");
  return name == "model.onnx" || name == "data.json" ||
         (name.ends_with(".pb") && (name.starts_with("input_") || name.starts_with("output_")));
}

void check_replaceable(const fs::path& folder) {
  if (!is_occupied(folder)) return;
  if (fs::is_symlink(folder) || !fs::is_directory(folder) ||
      !std::ranges::all_of(fs::recursive_directory_iterator(folder), is_part_of_case)) {
    fail("{} exists and is more than a case, so it is not replaced", printable(folder.string()));
  }
}

}  // namespace

void write(const std::vector<Case>& cases, const fs::path& folder) try {
  if (folder.empty()) fail("the output path is empty");
  if (is_occupied(folder) && !fs::is_directory(folder)) fail("{} is not a folder", printable(folder.string()));
  std::vector<std::string> names;
  for (const Case& each : cases) {
    check_name(each.name);
    check_replaceable(folder / each.name);
    names.push_back(each.name);
  }
  {
    Staging staging(folder / "cases");
    for (const Case& each : cases) write_case(each, staging.folder() / each.name);
    staging.publish_files(folder, [&] { return Staging::Plan{names}; });
  }
  fs::create_directories(folder);
} catch (const fs::filesystem_error& error) {
  fail("{}: {}", printable(error.path1().string()), error.code().message());
}

}  // namespace nnferry::cases

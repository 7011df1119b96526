// Real models through every reader and writer, so that the sanitizers see them. Their numbers are checked in Python.

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <map>
#include <set>

#include "nnferry/api/nnferry.h"
#include "nnferry/io/staging.h"

namespace nnferry {
namespace {

namespace fs = std::filesystem;

bool is_graph_file(const fs::path& path) {
  const std::string name = path.filename().string();
  const std::set<std::string> extensions{".onnx", ".onnxtxt", ".pdmodel", ".json", ".tflite"};
  return extensions.contains(path.extension().string()) || name == "__model__";
}

std::map<std::string, Options> routes() {
  return {
      {"PyTorch", {}},
      {"FlatPyTorch", {.flat = true}},
      {"Opset11", {.to = Target::Onnx, .onnx = {.opset = 11}}},
      {"SimplifiedFloat16", {.to = Target::Onnx, .onnx = {.simplify = true, .fp16 = true, .external_data = true}}},
      {"Mxnet", {.to = Target::Mxnet}},
  };
}

class SharedModels : public testing::TestWithParam<std::pair<const std::string, Options>> {};

TEST_P(SharedModels, AreWrittenOrRefused) {
  const char* models = std::getenv("NNFERRY_TEST_MODELS");
  if (models == nullptr) GTEST_SKIP() << "NNFERRY_TEST_MODELS is not set";
  std::set<std::string> formats;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(fs::canonical(models).parent_path())) {
    if (!is_graph_file(entry)) continue;
    SCOPED_TRACE(entry.path());
    const Staging scratch(fs::temp_directory_path() / "test");
    try {
      convert(entry, scratch.folder() / "out", GetParam().second);
      EXPECT_FALSE(fs::is_empty(scratch.folder()));
      formats.insert(entry.path().extension().string());
    } catch (const Error&) {
      EXPECT_TRUE(fs::is_empty(scratch.folder()));
    }
  }
  for (const char* extension : {".onnx", ".pdmodel", ".json", ".tflite"})
    EXPECT_TRUE(formats.contains(extension)) << extension;
}

INSTANTIATE_TEST_SUITE_P(Routes, SharedModels, testing::ValuesIn(routes()),
                         [](const auto& each) { return each.param.first; });

}  // namespace
}  // namespace nnferry

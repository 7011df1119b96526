#pragma once

#include <filesystem>
#include <fstream>
#include <string_view>

#include "nnferry/api/nnferry.h"

namespace nnferry::fuzz {

constexpr std::string_view kSeparator = "<weights>";

/// Converts a fuzzer's input: a byte that chooses the options, a graph's file, and perhaps `<weights>` and a second
/// file. Lets through every exception but the library's own.
inline void convert_input(std::string_view input, const std::filesystem::path& graph,
                          const std::filesystem::path& weights) {
  if (input.empty()) return;
  const Options choices[] = {
      {.to = Target::Torch},
      {.to = Target::Torch, .flat = true},
      {.to = Target::Torch, .dynamic_batch = true},
      {.to = Target::Mxnet},
      {.to = Target::Onnx},
      {.to = Target::Onnx, .onnx = {.opset = 9}},
      {.to = Target::Onnx, .onnx = {.opset = 21, .inline_functions = true, .external_data = true}},
      {.to = Target::Onnx, .onnx = {.simplify = true, .fp16 = true}},
  };
  const Options& options = choices[static_cast<unsigned char>(input.front()) % std::size(choices)];
  input.remove_prefix(1);
  const std::size_t end = input.find(kSeparator);
  std::filesystem::remove_all(graph.parent_path());
  std::filesystem::create_directories(graph.parent_path());
  std::ofstream(graph, std::ios::binary) << input.substr(0, end);
  if (end != std::string_view::npos) std::ofstream(weights, std::ios::binary) << input.substr(end + kSeparator.size());
  try {
    convert(graph, graph.parent_path() / "out", options);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): most inputs are refused.
  }
}

}  // namespace nnferry::fuzz

#pragma once

#include <cstdint>
#include <string>
#include <vector>

/// Seeded, valid test cases of one node or of a small graph. They have no answers yet: the judges in `nnferry.cases`
/// give those.
namespace nnferry::cases::sweep {

/// The operators that cases can be drawn for, sorted: those of the default domain that have a deterministic answer.
std::vector<std::string> operators();

/// Serialized ONNX messages.
struct DrawnCase {
  std::string model;  ///< Its outputs have types but no shapes.
  /// The inputs of each data set. A second one has other sizes in the model's free dimensions.
  std::vector<std::vector<std::string>> data_sets;
};

/// The same arguments give the same bytes, on every platform. Throws if `op` is not one of `operators()`.
DrawnCase draw_case(const std::string& op, std::uint64_t seed, std::uint64_t index);

/// A graph of 5 to 60 nodes, with data sets in which its free sizes are 0, 1 and more. Not every data set fits the
/// graph: the judges tell which do.
DrawnCase draw_graph(std::uint64_t seed, std::uint64_t index);

}  // namespace nnferry::cases::sweep

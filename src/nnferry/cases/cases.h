#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "nnferry/graph/error.h"

/// Test cases for single operators, in the form of ONNX's backend test. Failures are thrown as `Error`.
namespace nnferry::cases {

inline constexpr double kRelativeTolerance = 1e-3;
inline constexpr double kAbsoluteTolerance = 1e-7;

/// A value that a node takes or gives.
struct Data {
  enum class Kind : std::uint8_t { Tensor, Sequence, Optional };

  Kind kind = Kind::Tensor;
  std::string dtype;  ///< Of a tensor, like `float32`, `bfloat16` or `string`.
  std::vector<std::int64_t> dims;
  std::string bytes;                 ///< The elements, as in ONNX's `raw_data`.
  std::vector<std::string> strings;  ///< The elements, if they are strings.
  std::vector<Data> items;           ///< What a sequence holds, or the one value of an optional that has one.

  /// For the types that C++ has: integers, `float`, `double`, `bool` and `std::string`.
  template <typename T>
  static Data tensor(std::vector<std::int64_t> dims, const std::vector<T>& elements) {
    Data data{.dims = std::move(dims)};
    if constexpr (std::is_same_v<T, std::string>) {
      data.dtype = "string";
      data.strings = elements;
    } else {
      static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8);
      data.dtype = std::is_floating_point_v<T> ? "float" : (std::is_signed_v<T> ? "int" : "uint");
      data.dtype = std::is_same_v<T, bool> ? "bool" : data.dtype + std::to_string(8 * sizeof(T));
      for (const T element : elements) data.bytes.append(reinterpret_cast<const char*>(&element), sizeof(T));
    }
    return data;
  }
  static Data sequence(std::vector<Data> items) { return {.kind = Kind::Sequence, .items = std::move(items)}; }
  static Data optional(Data value) { return {.kind = Kind::Optional, .items = {std::move(value)}}; }
  static Data none() { return {.kind = Kind::Optional}; }
};

/// Each value is a serialized `TensorProto`, `SequenceProto` or `OptionalProto`, as its type in the graph asks.
struct DataSet {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
};

struct Case {
  std::string name;
  std::string op;     ///< The operator under test, without its domain. An expanded case has it too.
  std::string model;  ///< A serialized `ModelProto`.
  std::vector<DataSet> data_sets;
  double rtol = kRelativeTolerance;
  double atol = kAbsoluteTolerance;
};

struct ExpectOptions {
  /// By domain; the default domain is the empty string. Without any, the version that last changed the operator.
  std::map<std::string, int> opsets;
  /// In ONNX's text syntax, like `optional(seq(float[N, 3]))`. One that is empty or left out is that of the value.
  std::vector<std::string> input_types;
  std::vector<std::string> output_types;
  double rtol = kRelativeTolerance;
  double atol = kAbsoluteTolerance;
};

/// Cases with names that differ. Whatever adds a case also adds its expansions, and adds nothing if it throws.
class Collection {
 public:
  /// The cases that come with nnferry.
  static Collection shipped();
  /// The cases of the `.onnxtxt` files in a folder and in those inside it.
  static Collection from_folder(const std::filesystem::path& folder);

  /// `node` is in ONNX's text syntax, like `y = Clip(x, "", max)`. Omitted inputs and outputs have no value.
  void expect(std::string_view node, const std::vector<Data>& inputs, const std::vector<Data>& outputs,
              const std::string& name, const ExpectOptions& options = {});
  /// Adds the case that a file holds. Messages call the file `label`.
  void add_file(std::string_view text, const std::string& label);

  [[nodiscard]] const std::vector<Case>& cases() const { return cases_; }
  /// Those for one operator.
  [[nodiscard]] std::vector<Case> cases(std::string_view op) const;

 private:
  void add(std::vector<Case> family);

  std::vector<Case> cases_;
  std::set<std::string> names_;
};

/// The shipped cases for one operator, or all of them.
std::vector<Case> collect_testcases(const std::optional<std::string>& op = std::nullopt);

/// Writes each case as `folder/NAME/model.onnx` and `folder/NAME/test_data_set_N/*.pb`: all of them or none.
/// It replaces earlier cases of the same names, and leaves everything else in `folder` alone.
void write(const std::vector<Case>& cases, const std::filesystem::path& folder);

}  // namespace nnferry::cases

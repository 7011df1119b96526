#pragma once

#include <map>
#include <string>
#include <vector>

#include "nnferry/analysis/inference.h"
#include "nnferry/convert/reader.h"
#include "nnferry/formats/tflite/read/layout.h"
#include "nnferry/formats/tflite/read/state.h"
#include "nnferry/graph/diagnostics.h"

namespace nnferry::tflite {

/// What a tensor has become.
struct Held {
  Value* value = nullptr;  ///< In its stored type. For complex numbers, their real parts.
  bool is_first = false;   ///< Whether `value` has its channels first.
  Value* imaginary = nullptr;
  /// In place of a value, so that each reader can have its own view of it.
  const TensorInfo* constant = nullptr;
  bool is_widened = false;  ///< The constant has passed DEQUANTIZE.
  std::string handle;       ///< In place of a value: the name of a variable or a table.
  /// The channels-first image that `value` is a flattening of, or that its indices of maxima point into.
  Value* image = nullptr;
  bool has_maxima = false;

  [[nodiscard]] bool is_there() const { return value != nullptr || constant != nullptr || !handle.empty(); }
};

/// What all the graphs of one conversion share.
class Translator {
 public:
  Translator(const Program& program, Graph& graph, const ReadOptions& options)
      : program_(&program),
        options_(&options),
        graph_(&graph),
        builder_(graph, nullptr, nullptr, &inference_),
        states_(program, graph) {
    builder_.assume_no_empty_tensors();
  }

  [[nodiscard]] const Program& program() const { return *program_; }
  [[nodiscard]] const ReadOptions& options() const { return *options_; }
  [[nodiscard]] Builder& builder() { return builder_; }
  [[nodiscard]] States& states() { return states_; }
  /// 1 in the model's own graph.
  [[nodiscard]] int depth() const { return depth_; }

  /// Runs one of the file's graphs where the Builder is. Its results have TFLite's layout.
  std::vector<Held> call(std::int64_t graph, const std::vector<Held>& arguments);
  /// Once the model's own outputs are there: adds those of the states, and removes what no output needs.
  void finish(Model& model);

 private:
  friend class Frame;

  const Program* program_;
  const ReadOptions* options_;
  Graph* graph_;
  Inference inference_;
  Builder builder_;
  States states_;
  int depth_ = 0;
  std::size_t operations_run_ = 0;
  /// Of the operations that have no result which could keep their stand-in alive.
  Diagnostics diagnostics_;
};

/// One run of one of the file's graphs.
class Frame {
 public:
  /// How a reader wants a tensor.
  struct Form {
    bool is_first = false;
    std::int64_t rank = 0;  ///< With `is_first`: that of the operands which it broadcasts with.
    bool is_imaginary = false;
  };

  Frame(Translator& translator, std::int64_t graph);
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame() { --translator_->depth_; }

  [[nodiscard]] Translator& translator() const { return *translator_; }
  [[nodiscard]] const Subgraph& graph() const { return *graph_; }
  [[nodiscard]] bool is_image(TensorId id) const { return is_image_[id]; }

  /// Throws if nothing has computed it.
  const Held& held(TensorId id);
  void bind(TensorId id, Held held);
  /// As `bind`, and whatever computes the tensor later is left out.
  void pin(TensorId id, Held held);
  /// Empty if it is not known.
  std::optional<Shape> dims(TensorId id);

  Term stored(TensorId id, const Form& form);
  /// The same, but as real numbers if it is quantized.
  Term real(TensorId id, const Form& form);

  /// What `make` gives, which is called only once for a tensor and a key.
  Term cached(TensorId id, const Ints& key, const std::function<Term()>& make);

  void run();

 private:
  Term view(TensorId id, const Form& form, bool is_real);
  void run(const Operation& operation);
  void convert(const Operation& operation);
  /// A node with the operation's operands as they are stored, and results of their recorded types.
  void add_opaque(const Operation& operation, std::string_view name, Attributes attributes);
  [[nodiscard]] bool reads_stand_in(const Operation& operation) const;

  Translator* translator_;
  const Subgraph* graph_;
  std::vector<bool> is_image_;
  std::vector<bool> is_pinned_;
  std::vector<Held> held_;
  std::vector<std::map<Ints, Term>> views_;
};

}  // namespace nnferry::tflite

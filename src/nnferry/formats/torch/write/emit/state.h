#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "nnferry/formats/torch/write/python/names.h"
#include "nnferry/formats/torch/write/python/statement.h"
#include "nnferry/graph/graph.h"

namespace nnferry::pytorch {

/// A tensor of the module.
struct StoredTensor {
  enum class Kind : std::uint8_t {
    Parameter,
    Frozen,         ///< A parameter that does not train.
    Buffer,         ///< One in the state dict, such as a running mean or a quantized weight.
    Constant,       ///< A buffer outside the state dict.
    SavedConstant,  ///< One that the state dict has all the same, since the original's had it.
  };

  std::string key;
  Tensor tensor;
  Kind kind;

  [[nodiscard]] bool is_constant() const { return kind == Kind::Constant || kind == Kind::SavedConstant; }
  [[nodiscard]] bool is_parameter() const { return kind == Kind::Parameter || kind == Kind::Frozen; }
};

/// A key of the state dict whose tensor is the one stored under another.
struct Tie {
  std::string key;
  std::string stored_key;
};

/// One of a layer's tensors: a constant of the graph, in the layout that the layer wants.
struct LayerTensor {
  enum class Layout : std::uint8_t { AsIs, Transposed, Other };

  std::string name;
  const Value* value;  ///< Null for a tensor that the source does not have.
  Layout layout = Layout::AsIs;
  std::optional<Tensor> tensor;  ///< For `Layout::Other`, and without a value.
  std::string part;              ///< Set for one of several tensors that together stand for the value. It tells which.
};

/// An attribute of the flat module.
struct Member {
  enum class Kind : std::uint8_t { Layer, Parameter, Buffer, Strings };

  /// What the source module's state dict called one of its tensors.
  struct Key {
    Strings path;
    bool is_shared;  ///< Other nodes use that tensor too.
  };

  /// A tensor that is stored for it. That of a parameter or a buffer has no name.
  struct Entry {
    std::string name;
    DType dtype;
    bool follows_module;  ///< Whether `half()` and its kin change its type.
  };

  Kind kind;
  std::string name;
  py::Expr value;         ///< A layer's constructor, zeros in a tensor's shape, or the array of strings.
  std::string kind_name;  ///< Like `conv` or `weight`.
  std::vector<Key> keys;
  std::vector<Entry> entries;
  std::shared_ptr<const Origin> origin;  ///< Of a layer's first call.
  bool is_saved = true;                  ///< Whether the state dict has it.

  /// Whether it is a buffer of floats, which keeps its type.
  [[nodiscard]] bool is_fixed_table() const;
  /// Whether it was trained, as opposed to a mask or a table. Quantized weights are buffers.
  [[nodiscard]] bool holds_weights() const;
  /// Makes it the attribute `attribute` of `self`.
  [[nodiscard]] py::Statement declaration(std::string_view attribute) const;
};

/// The layers, parameters and buffers of the generated module. It stores each of the source's tensors once.
class State {
 public:
  /// With `keeps_keys`, the source is a PyTorch module, and a layer is declared only if that gives its weight the key
  /// that it had. `frozen` has the bytes of the weights that do not train.
  State(bool keeps_keys, std::unordered_set<const ByteSource*> frozen)
      : keeps_keys_(keeps_keys), frozen_(std::move(frozen)) {}

  /// An expression for the constant, in the source's layout. Declares a parameter or buffer if it has no home yet.
  py::Expr reference(const Value& constant);
  /// A buffer for a tensor that a converter made.
  py::Expr buffer(std::string_view hint, const Tensor& tensor);

  /// Declares a submodule, named after its weights, its scope or else `kind`, or finds the same one again. Empty if
  /// one of its tensors is needed in another layout too; the caller then computes with `reference`.
  std::optional<py::Expr> layer(const Node& node, std::string_view kind, const py::Expr& constructor,
                                const std::vector<LayerTensor>& tensors);

  /// A submodule that the source does not have, so that it belongs wherever it is called.
  py::Expr side_layer(std::string_view kind, const py::Expr& constructor, const std::vector<LayerTensor>& tensors);

  /// An expression for some stored tensor. If a type is given, one that has it and follows the module.
  [[nodiscard]] std::optional<py::Expr> any_tensor(std::optional<DType> dtype) const;

  [[nodiscard]] const std::vector<Member>& members() const { return members_; }
  [[nodiscard]] const std::vector<StoredTensor>& tensors() const { return tensors_; }
  [[nodiscard]] const std::vector<Tie>& ties() const { return ties_; }

 private:
  struct Home {
    std::string key;
    LayerTensor::Layout layout;
    bool is_parameter;
  };

  py::Expr declare(std::string_view hint, const Tensor& tensor, StoredTensor::Kind kind, const std::string& identity,
                   std::vector<Member::Key> keys = {});
  [[nodiscard]] StoredTensor::Kind kind_of(const Value& constant) const;
  [[nodiscard]] std::vector<Member::Key> keys_of(const Value* value, std::string_view entry) const;
  [[nodiscard]] bool can_hold(const LayerTensor& tensor) const;

  bool keeps_keys_;
  std::unordered_set<const ByteSource*> frozen_;
  py::Names names_ = py::Names::for_attributes();
  std::vector<Member> members_;
  std::vector<StoredTensor> tensors_;
  std::vector<Tie> ties_;
  std::unordered_map<std::string, Home> homes_;
  std::unordered_map<std::string, py::Expr> layers_;
  std::vector<Bytes> identified_;  ///< Keeps alive the sources whose addresses are in keys.
};

/// What a class with these attributes derives from.
py::Expr base_class(bool has_fixed_tables, bool is_sequential);

/// `self.conv.weight` for the key `conv.weight`, and `self.layers[0].bias` for `layers.0.bias`.
py::Expr attribute_at(const py::Expr& module, std::string_view key);

}  // namespace nnferry::pytorch

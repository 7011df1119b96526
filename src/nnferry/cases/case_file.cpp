// A case from its file: a model in ONNX's text syntax, whose initializers hold the inputs and the answers.

#include <charconv>
#include <cmath>

#include "nnferry/cases/data.h"
#include "nnferry/cases/family.h"
#include "nnferry/formats/onnx/write/checker.h"
#include "nnferry/schema/proto.h"

namespace nnferry::cases {
namespace {

/// The values that a file lists: `x` in the first data set and `x@1` in the second, `x[0]` for a sequence's element.
class Listing {
 public:
  /// Leaves the graph only the initializers that are its node's constants.
  explicit Listing(onnx::GraphProto& graph) {
    const auto is_port = [&](const std::string& name) {
      const auto is_it = [&](const onnx::ValueInfoProto& info) { return info.name() == name; };
      return std::ranges::any_of(graph.input(), is_it) || std::ranges::any_of(graph.output(), is_it);
    };
    onnx::GraphProto listed;
    listed.mutable_initializer()->Swap(graph.mutable_initializer());
    for (const onnx::TensorProto& tensor : listed.initializer()) {
      const std::string& name = tensor.name();
      const auto uses_it = [&](const onnx::NodeProto& node) { return std::ranges::count(node.input(), name) > 0; };
      if (!is_port(name) && std::ranges::any_of(graph.node(), uses_it)) {
        *graph.add_initializer() = tensor;
      } else if (!tensors_.emplace(name, tensor).second) {
        fail("'{}' is given twice", printable(name));
      }
    }
    for (const onnx::ValueInfoProto& info : graph.value_info()) empties_.insert(info.name());
    graph.clear_value_info();
  }

  /// Whether a value of the data set with this suffix is still to be taken.
  [[nodiscard]] bool has_set(const std::string& suffix) const {
    const auto is_in_it = [&](const std::string& name) {
      return name.ends_with(suffix) || name.find(suffix + "[") != std::string::npos;
    };
    return std::ranges::any_of(empties_, is_in_it) ||
           std::ranges::any_of(tensors_, [&](const auto& entry) { return is_in_it(entry.first); });
  }

  Strings take_all(const google::protobuf::RepeatedPtrField<onnx::ValueInfoProto>& ports, const std::string& suffix) {
    Strings messages;
    for (const onnx::ValueInfoProto& port : ports) {
      try {
        const std::optional<Data> data = take(port.name() + suffix, schema::read_type(port.type()));
        if (!data) fail("it is given no value");
        messages.push_back(serialize(*data, port));
      } catch (const Error& error) {
        fail("'{}': {}", printable(port.name() + suffix), error.what());
      }
    }
    return messages;
  }

  void check_all_taken() const {
    if (tensors_.empty() && empties_.empty()) return;
    fail("'{}' belongs to no input or output",
         printable(tensors_.empty() ? *empties_.begin() : tensors_.begin()->first));
  }

 private:
  std::optional<Data> take(const std::string& name, const Type& type) {
    if (type.kind == Type::Kind::Optional) {
      const std::optional<Data> value = take(name, *type.element);
      return value ? Data::optional(*value) : Data::none();
    }
    if (type.kind == Type::Kind::Sequence) {
      std::vector<Data> items;
      while (auto item = take(fmt::format("{}[{}]", name, items.size()), *type.element)) items.push_back(*item);
      return !items.empty() || empties_.erase(name) > 0 ? std::optional(Data::sequence(items)) : std::nullopt;
    }
    const auto entry = tensors_.extract(name);
    if (entry.empty()) return std::nullopt;
    const Tensor tensor = schema::read_tensor(entry.mapped(), no_external_data);
    // The text syntax takes 16-bit floats only as their bits.
    const bool is_narrowed =
        tensor.dtype() == DType::Float32 && is_trainable(type.dtype) && bit_width(type.dtype) == 16;
    return data_of(is_narrowed ? Tensor::from_floats(type.dtype, tensor.dims(), tensor.floats()) : tensor);
  }

  std::map<std::string, onnx::TensorProto> tensors_;
  std::set<std::string> empties_;  ///< Declared without a value, which is how an empty sequence is written.
};

double take_tolerance(onnx::ModelProto& model, std::string_view key, double tolerance) {
  auto& entries = *model.mutable_metadata_props();
  const auto found = std::ranges::find(entries, key, [](const auto& entry) -> std::string_view { return entry.key(); });
  if (found == entries.end()) return tolerance;
  const std::string& text = found->value();
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), tolerance);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(tolerance) || tolerance < 0) {
    fail("{} is '{}', which is not a tolerance", key, printable(text));
  }
  entries.erase(found);
  return tolerance;
}

std::vector<Case> read_family(std::string_view text) {
  auto model = parse_text<onnx::ModelProto>(text);
  Case pattern{.rtol = take_tolerance(model, "rtol", kRelativeTolerance),
               .atol = take_tolerance(model, "atol", kAbsoluteTolerance)};
  onnx::GraphProto& graph = *model.mutable_graph();
  Listing listing(graph);
  for (std::string suffix; suffix.empty() || listing.has_set(suffix);
       suffix = fmt::format("@{}", pattern.data_sets.size())) {
    pattern.data_sets.push_back({listing.take_all(graph.input(), suffix), listing.take_all(graph.output(), suffix)});
  }
  listing.check_all_taken();
  std::vector<Case> family = family_of(model, pattern);
  if (model.ParseFromString(family.front().model)) onnx_format::check_result(model, nullptr);
  return family;
}

}  // namespace

void Collection::add_file(std::string_view text, const std::string& label) {
  try {
    add(read_family(text));
  } catch (const Error& error) {
    fail("{}: {}", printable(label), error.what());
  }
}

}  // namespace nnferry::cases

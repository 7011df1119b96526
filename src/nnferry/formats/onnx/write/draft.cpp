#include "nnferry/formats/onnx/write/draft.h"

#include <limits>
#include <utility>

#include "nnferry/formats/onnx/messages.h"

namespace nnferry::onnx_format {
namespace {

/// Smaller tensors stay in the message, where shape inference can read them.
constexpr std::int64_t kLargeTensor = 1024;
/// Protobuf's parsers stop a few bytes short of 2 GiB.
constexpr std::int64_t kLargestMessage = std::numeric_limits<std::int32_t>::max() - 1024;
constexpr std::uint64_t kRawDataTag = (onnx::TensorProto::kRawDataFieldNumber << 3) | kDelimited;

bool is_external(const onnx::TensorProto& tensor) { return tensor.data_location() == onnx::TensorProto::EXTERNAL; }

void add_entry(onnx::TensorProto& tensor, const std::string& key, const std::string& value) {
  onnx::StringStringEntryProto& entry = *tensor.add_external_data();
  entry.set_key(key);
  entry.set_value(value);
}

void clear_contents(onnx::TensorProto& tensor) {
  onnx::TensorProto bare;
  if (tensor.has_name()) bare.set_name(tensor.name());
  if (tensor.has_doc_string()) bare.set_doc_string(tensor.doc_string());
  *bare.mutable_metadata_props() = tensor.metadata_props();
  tensor.Swap(&bare);
}

/// Visits every tensor of a model, and says whether it is a part of a sparse one.
struct TensorVisitor {
  std::function<void(onnx::TensorProto&, bool)> visit;

  void operator()(onnx::TensorProto& tensor) const { visit(tensor, false); }
  void operator()(onnx::SparseTensorProto& tensor) const {
    visit(*tensor.mutable_values(), true);
    visit(*tensor.mutable_indices(), true);
  }
  void operator()(onnx::AttributeProto& attribute) const {
    if (attribute.has_t()) (*this)(*attribute.mutable_t());
    if (attribute.has_g()) (*this)(*attribute.mutable_g());
    if (attribute.has_sparse_tensor()) (*this)(*attribute.mutable_sparse_tensor());
    each(attribute.mutable_tensors());
  }
  void operator()(onnx::NodeProto& node) const { each(node.mutable_attribute()); }
  void operator()(onnx::GraphProto& graph) const {
    each(graph.mutable_node());
    each(graph.mutable_initializer());
    each(graph.mutable_sparse_initializer());
  }
  void operator()(onnx::FunctionProto& function) const {
    each(function.mutable_node());
    each(function.mutable_attribute_proto());
  }
  void operator()(onnx::TrainingInfoProto& training) const {
    if (training.has_initialization()) (*this)(*training.mutable_initialization());
    if (training.has_algorithm()) (*this)(*training.mutable_algorithm());
  }
  void operator()(onnx::ModelProto& model) const {
    (*this)(*model.mutable_graph());
    each(model.mutable_training_info());
    each(model.mutable_functions());
  }

  template <typename Messages>
  void each(Messages* messages) const {
    for (auto& message : *messages) (*this)(message);
  }
};

/// Text and unread bytes, one after another.
class Rope {
 public:
  [[nodiscard]] std::int64_t size() const { return size_ + std::ssize(text_); }

  void add(std::string_view text) { text_ += text; }
  void add_varint(std::uint64_t value) { append_varint(text_, value); }
  void add(Bytes bytes) {
    flush();
    size_ += bytes->size();
    parts_.push_back(std::move(bytes));
  }
  void add_delimited(Rope inner) {
    add_varint(static_cast<std::uint64_t>(inner.size()));
    for (Bytes& part : inner.parts_) add(std::move(part));
    add(inner.text_);
  }

  std::vector<Bytes> finish() {
    flush();
    return std::move(parts_);
  }

 private:
  void flush() {
    size_ += std::ssize(text_);
    if (!text_.empty()) parts_.push_back(owned_bytes(std::exchange(text_, {})));
  }

  std::vector<Bytes> parts_;
  std::int64_t size_ = 0;  ///< Of `parts_`.
  std::string text_;
};

/// Takes the value of a field whose tag has been taken.
std::string_view take_payload(std::string_view& wire, std::uint64_t tag) {
  std::size_t length = 0;
  switch (tag & 7) {
    case kVarint: take_varint(wire); break;
    case kFixed64: length = 8; break;
    case kFixed32: length = 4; break;
    case kDelimited: length = take_varint(wire).value(); break;
    default: fail("the model has a field that is a protobuf group, which ONNX does not use");
  }
  const std::string_view payload = wire.substr(0, length);
  wire.remove_prefix(payload.size());
  return payload;
}

/// Rewrites a serialized draft so that its stand-ins hold their weights, or point into a data file.
class Splicer {
 public:
  /// An empty `data_name` keeps the weights in the message.
  Splicer(const std::vector<Bytes>& weights, std::string data_name)
      : weights_(&weights), data_name_(std::move(data_name)) {}

  Rope splice(Message message, std::string_view wire) {
    if (message == Message::Tensor) return splice_tensor(wire);
    Rope out;
    while (!wire.empty()) {
      const std::string_view start = wire;
      const std::uint64_t tag = take_varint(wire).value();
      const std::string_view payload = take_payload(wire, tag);
      if (const auto inner = (tag & 7) == kDelimited ? nested_message(message, tag >> 3) : std::nullopt) {
        out.add_varint(tag);
        out.add_delimited(splice(*inner, payload));
      } else {
        out.add(start.substr(0, start.size() - wire.size()));
      }
    }
    return out;
  }

  std::vector<Bytes> finish_data() { return data_.finish(); }

 private:
  Rope splice_tensor(std::string_view wire) {
    Rope out;
    onnx::TensorProto tensor;
    if (!tensor.ParseFromArray(wire.data(), static_cast<int>(wire.size())) || !is_external(tensor)) {
      out.add(wire);
      return out;
    }
    const Bytes& bytes = weights_->at(std::stoul(tensor.external_data(0).value().substr(1)));
    tensor.clear_external_data();
    if (data_name_.empty()) {
      tensor.clear_data_location();
      out.add(tensor.SerializeAsString());
      out.add_varint(kRawDataTag);
      out.add_varint(static_cast<std::uint64_t>(bytes->size()));
      out.add(bytes);
    } else {
      add_entry(tensor, "location", data_name_);
      add_entry(tensor, "offset", std::to_string(add_to_data(bytes)));
      add_entry(tensor, "length", std::to_string(bytes->size()));
      out.add(tensor.SerializeAsString());
    }
    return out;
  }

  /// Runtimes map the file, so a large tensor starts on a page, and any other where vector loads like it.
  std::int64_t add_to_data(const Bytes& bytes) {
    const std::int64_t alignment = bytes->size() >= (std::int64_t{1} << 20) ? 4096 : 64;
    data_.add(std::string(static_cast<std::size_t>(-data_.size() & (alignment - 1)), '\0'));
    data_.add(bytes);
    return data_.size() - bytes->size();
  }

  const std::vector<Bytes>* weights_;
  std::string data_name_;
  Rope data_;
};

}  // namespace

void Draft::store(const Tensor& tensor, onnx::TensorProto& message) {
  if (tensor.bytes()->size() < kLargeTensor) {
    schema::write_tensor(tensor, message);
    return;
  }
  message.set_data_type(static_cast<int>(tensor.dtype()));
  message.mutable_dims()->Add(tensor.dims().begin(), tensor.dims().end());
  message.set_data_location(onnx::TensorProto::EXTERNAL);
  // ONNX's checker looks for no file where the location starts with '#'.
  add_entry(message, "location", fmt::format("#{}", weights_.size()));
  weights_.push_back(tensor.bytes());
}

void Draft::detach_tensors(const schema::ExternalData& external) {
  const TensorVisitor visitor{[&](onnx::TensorProto& message, bool is_sparse) {
    const bool is_large = !is_sparse && std::cmp_greater_equal(message.ByteSizeLong(), kLargeTensor);
    if (!is_external(message) && !is_large) return;
    const Tensor tensor = schema::read_tensor(message, external);
    clear_contents(message);
    if (is_sparse) {
      schema::write_tensor(tensor, message);
    } else {
      store(tensor, message);
    }
  }};
  visitor(proto);
}

Draft::Files Draft::lay_out(const std::string& data_name, bool wants_data_file) const {
  if (std::cmp_greater(proto.ByteSizeLong(), kLargestMessage)) fail("even without its weights, the model is over 2 GB");
  const std::string wire = proto.SerializeAsString();
  if (!wants_data_file) {
    Rope whole = Splicer(weights_, "").splice(Message::Model, wire);
    if (whole.size() <= kLargestMessage) return {whole.finish(), {}};
  }
  Splicer splicer(weights_, data_name);
  Rope model = splicer.splice(Message::Model, wire);
  return {model.finish(), splicer.finish_data()};
}

}  // namespace nnferry::onnx_format

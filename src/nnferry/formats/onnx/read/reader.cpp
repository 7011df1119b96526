#include "nnferry/formats/onnx/read/reader.h"

#include <google/protobuf/arena.h>
#include <onnx/defs/parser.h>

#include <algorithm>

#include "nnferry/analysis/provenance.h"
#include "nnferry/formats/onnx/read/external_data.h"
#include "nnferry/formats/onnx/read/skeleton.h"
#include "nnferry/formats/onnx/write/draft.h"
#include "nnferry/io/file.h"
#include "nnferry/passes/normalize/interface.h"
#include "nnferry/schema/proto.h"
#include "nnferry/schema/schema.h"

namespace nnferry::onnx_format {
namespace {

constexpr std::int64_t kHeadBytes = 4096;

std::string_view without_byte_order_mark(std::string_view text) {
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

/// The text syntax opens with `<key: value`, perhaps after comments.
bool is_text(std::string_view head) {
  head = without_byte_order_mark(head);
  const auto skip_blanks = [&] {
    while (!head.empty() && std::string_view(" \t\r\n#").find(head[0]) != std::string_view::npos) {
      head.remove_prefix(head[0] == '#' ? std::min(head.find('\n'), head.size()) : 1);
    }
  };
  skip_blanks();
  if (!head.starts_with('<')) return false;
  head.remove_prefix(1);
  skip_blanks();
  head.remove_prefix(std::min(head.find_first_not_of("abcdefghijklmnopqrstuvwxyz_"), head.size()));
  skip_blanks();
  return head.starts_with(':');
}

void parse(const Bytes& source, onnx::ModelProto& proto) {
  if (!is_text(slice_bytes(source, 0, std::min(kHeadBytes, source->size()))->read_all())) {
    if (!proto.ParseFromString(read_skeleton(*source))) fail("the file is damaged: it is not a valid ONNX message");
    return;
  }
  const std::string text = source->read_all();
  std::string message;
  try {
    onnx::OnnxParser parser(without_byte_order_mark(text));
    const onnx::Common::Status status = parser.Parse(proto);
    if (status.IsOK() && parser.EndOfInput()) return;
    message = status.IsOK() ? "there is text after the model" : status.ErrorMessage();
  } catch (const std::exception& error) {
    message = error.what();
  }
  std::ranges::replace(message, '\n', ' ');
  fail("syntax error: {}", printable(message.substr(0, 400)));
}

schema::ExternalData finder_in(ExternalFiles& files) {
  return [&files](const onnx::TensorProto& tensor, std::int64_t size) {
    std::map<std::string, std::string> entries;
    for (const auto& entry : tensor.external_data()) entries[entry.key()] = entry.value();
    return files.find(entries, size);
  };
}

bool uses_default_domain(const onnx::GraphProto& graph) {
  return std::ranges::any_of(
      graph.node(), [](const onnx::NodeProto& node) { return node.domain().empty() || node.domain() == "ai.onnx"; });
}

Model read(const std::filesystem::path& path, const Bytes& bytes) {
  google::protobuf::Arena arena;
  auto& proto = *google::protobuf::Arena::CreateMessage<onnx::ModelProto>(&arena);
  parse(bytes, proto);
  if (!proto.has_graph()) fail("it holds no ONNX graph");

  ExternalFiles files(path, bytes);
  const schema::ExternalData external = finder_in(files);

  Model model{.format = "ONNX",
              .producer = proto.producer_name(),
              .producer_version = proto.producer_version(),
              .ir_version = proto.ir_version(),
              .opsets = schema::read_opsets(proto.opset_import())};
  // Tools that write only `ai.onnx.ml` leave the default domain out. ONNX Runtime then takes its newest opset.
  if (!model.opsets.empty() && !model.opsets.contains("") && uses_default_domain(proto.graph()))
    model.opsets[""] = schema::newest_opset("").value_or(1);
  for (const auto& entry : proto.metadata_props()) model.metadata.emplace_back(entry.key(), entry.value());
  model.graph = schema::read_graph(proto.graph(), model.opsets, external);
  for (const onnx::FunctionProto& function : proto.functions()) {
    model.functions.push_back(schema::read_function(function, model.opsets, external));
  }
  model.files = files.paths();
  if (!path.empty()) model.files.insert(model.files.begin(), path.string());
  trace_provenance(model);
  return model;
}

class OnnxReader final : public Reader {
 public:
  [[nodiscard]] bool is_named_as_model(const std::filesystem::path& file) const override {
    return file.extension() == ".onnx" || file.extension() == ".onnxtxt";
  }

  [[nodiscard]] bool starts_like_model(std::string_view head) const override {
    // Serializers write fields in order: the IR version, or else the producer, the graph or the opsets.
    return is_text(head) ||
           (!head.empty() && std::string_view("\x08\x12\x3A\x42").find(head[0]) != std::string_view::npos);
  }

  [[nodiscard]] Model read(const std::filesystem::path& file, const ReadOptions& options) const override {
    if (options.weights) fail("an ONNX model names its own weights; --weights is for Paddle and MXNet");
    if (!options.renamed_ops.empty()) fail("it is an ONNX model; --rename-op is for Paddle");
    Model model = onnx_format::read(file);
    // An input that the cut drops may be named to no effect.
    std::vector<InputSpec> own;
    std::vector<InputSpec> others;
    const auto is_own = [&](const InputSpec& spec) {
      return std::ranges::count(model.graph->inputs, spec.name, &Value::name) > 0;
    };
    std::ranges::partition_copy(options.inputs, std::back_inserter(own), std::back_inserter(others), is_own);
    override_inputs(*model.graph, own);
    cut_at_inputs(model, others, options.outputs);
    override_inputs(*model.graph, others);
    select_outputs(*model.graph, options.outputs);
    return model;
  }
};

}  // namespace

const Reader& reader() {
  static const OnnxReader kReader;
  return kReader;
}

Model read(const std::filesystem::path& path) { return read(path, file_bytes(path)); }
Model read(const Bytes& bytes) { return read({}, bytes); }

Draft Draft::read(const std::filesystem::path& path) {
  const Bytes bytes = file_bytes(path);
  Draft draft;
  parse(bytes, draft.proto);
  ExternalFiles files(path, bytes);
  draft.detach_tensors(finder_in(files));
  return draft;
}

}  // namespace nnferry::onnx_format

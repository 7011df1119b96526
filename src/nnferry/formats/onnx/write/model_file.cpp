#include "nnferry/formats/onnx/write/model_file.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "nnferry/formats/onnx/write/checker.h"
#include "nnferry/formats/onnx/write/draft.h"
#include "nnferry/formats/onnx/write/encoder.h"
#include "nnferry/formats/onnx/write/versions.h"
#include "nnferry/io/staging.h"

namespace nnferry::onnx_format {
namespace {

namespace fs = std::filesystem;

std::int64_t size_of(const std::vector<Bytes>& parts) {
  std::int64_t size = 0;
  for (const Bytes& part : parts) size += part->size();
  return size;
}

/// Whether `data` holds the weights of the model that is being replaced, and nothing that the source needs.
bool is_stale(const fs::path& data, const fs::path& out, const Strings& sources) {
  std::error_code ignored;
  const auto is_it = [&](const std::string& source) { return fs::equivalent(data, source, ignored); };
  return is_occupied(out) && fs::is_regular_file(data, ignored) && std::ranges::none_of(sources, is_it);
}

}  // namespace

Values overridable_constants(const Model& model) {
  if (model.format != "ONNX" || model.files.empty() || model.ir_version < kLowestIrVersion) return {};
  const Draft source = Draft::read(model.files.front());
  std::unordered_set<std::string_view> names;
  for (const onnx::ValueInfoProto& input : source.proto.graph().input()) names.insert(input.name());
  Values found;
  for (Value& value : model.graph->values()) {
    if (value.constant && names.contains(value.name)) found.push_back(&value);
  }
  return found;
}

ModelFile::ModelFile(Draft draft, Strings sources)
    : draft_(std::make_shared<const Draft>(std::move(draft))), sources_(std::move(sources)) {}

ModelFile ModelFile::of_source(const Model& model) { return {Draft::read(model.files.at(0)), model.files}; }

ModelFile ModelFile::of_graph(const Model& model, const Changes& changes) {
  const bool was_onnx = model.format == "ONNX" && !model.files.empty();
  const Draft source = was_onnx ? Draft::read(model.files.front()) : Draft();
  Draft draft = encode(model, source.proto, changes);
  check_result(draft.proto, was_onnx ? &source.proto : nullptr);
  return {std::move(draft), model.files};
}

std::int64_t ModelFile::size() const {
  const Draft::Files files = draft_->lay_out("data", false);
  return size_of(files.model) + size_of(files.data);
}

std::int64_t ModelFile::opset() const {
  for (const onnx::OperatorSetIdProto& each : draft_->proto.opset_import()) {
    if (each.domain().empty() || each.domain() == "ai.onnx") return each.version();
  }
  return 0;
}

void ModelFile::write(const fs::path& out, bool external_data, bool force, const WriteProgress& progress) const {
  const fs::path data = out.string() + ".data";
  const Draft::Files files = draft_->lay_out(data.filename().string(), external_data);
  const auto make_plan = [&] {
    Staging::Plan plan{{out.filename().string()}, force};
    protect_sources(out, sources_);
    check_replaceable_file(out, force);
    if (!files.data.empty()) {
      protect_sources(data, sources_);
      check_replaceable_file(data, force);
    }
    if (!files.data.empty() || is_stale(data, out, sources_)) plan.names.push_back(data.filename().string());
    return plan;
  };
  make_plan();  // To fail before the work, too.

  progress(0, 0);
  Staging staging(out);
  const std::int64_t data_size = size_of(files.data);
  const std::int64_t total = data_size + size_of(files.model);
  if (!files.data.empty()) {
    write_file(staging.folder() / data.filename(), files.data,
               [&](std::int64_t done, std::int64_t) { progress(done, total); });
  }
  write_file(staging.folder() / out.filename(), files.model,
             [&](std::int64_t done, std::int64_t) { progress(data_size + done, total); });
  staging.publish_files(fs::absolute(out).parent_path(), make_plan);
}

}  // namespace nnferry::onnx_format

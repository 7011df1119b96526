// The attributes that a converter need not read.

#include <unordered_set>

#include "nnferry/formats/paddle/read/signature.h"

namespace nnferry::paddle {
namespace {

bool is_off(const AttributeValue& value) {
  if (const auto* number = std::get_if<std::int64_t>(&value)) return *number == 0;
  if (const auto* number = std::get_if<double>(&value)) return *number == 0;
  if (const auto* text = std::get_if<std::string>(&value)) return text->empty();
  if (const auto* list = std::get_if<Ints>(&value)) return list->empty();
  if (const auto* list = std::get_if<Strings>(&value)) return list->empty();
  const auto* list = std::get_if<Floats>(&value);
  return list != nullptr && list->empty();
}

/// The notes that calibration leaves on an operator for a backend that quantizes, like `X0_threshold`.
bool is_calibration_note(std::string_view name) {
  return (name.ends_with("_threshold") &&
          (name.starts_with("out_") || name.find_first_of("0123456789") != std::string_view::npos)) ||
         name.starts_with("Scale_") || (name.ends_with("_scale") && name.front() >= 'A' && name.front() <= 'Z');
}

}  // namespace

bool is_harmless(const Attribute& attribute) {
  static const std::unordered_set<std::string_view> kAlways{
      // Where and by which library it runs.
      "place", "place_type", "force_cpu", "use_cudnn", "use_gpudnn", "use_mkldnn", "use_onednn", "mkldnn_data_type",
      "onednn_data_type", "use_quantizer", "force_fp32_output", "workspace_size_MB", "exhaustive_search", "use_addto",
      "x_data_format", "y_data_format", "inplace", "in_place", "op_role", "op_role_var", "op_device", "op_namescope",
      "op_callstack", "origin_id", "chunk_id", "@ENABLE_CACHE_RUNTIME_CONTEXT@",
      "@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@",
      // For training and for people.
      "is_test", "name", "stop_gradient", "persistable", "trainable", "is_distributed", "is_sparse", "remote_prefetch",
      "epmap", "height_sections", "table_names", "trainer_id", "slot", "slots", "rng_name", "deterministic",
      "skip_eager_deletion_vars",
      // For backends that quantize.
      "with_quant_attr", "skip_quant", "quantization_type", "activation_bits", "weight_bits", "bit_length",
      "enable_int8", "support_int8", "scale_x", "scale_y", "scale_out", "fuse_brelu_threshold",
      "fuse_activation_scale"};
  const std::string_view name = attribute.name;
  if (kAlways.contains(name) || is_calibration_note(name)) return true;
  // Settings of fused kernels mean nothing while the fusion is off.
  return (name.starts_with("fuse_") || name.starts_with("fused_")) && is_off(attribute.value);
}

}  // namespace nnferry::paddle

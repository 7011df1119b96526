#include "nnferry/schema/lookup.h"

namespace nnferry::schema {

const onnx::ISchemaRegistry& registry() {
  static const onnx::ISchemaRegistry* const kRegistry = [] {
    using Registry = onnx::OpSchemaRegistry;
    // The old Expand makes an axis for each entry that its shape is declared to have. The new one has a limit.
    const_cast<onnx::OpSchema*>(Registry::Schema("Expand", 8))
        ->TypeAndShapeInferenceFunction(Registry::Schema("Expand", 13)->GetTypeAndShapeInferenceFunction());
    return Registry::Instance();
  }();
  return *kRegistry;
}

}  // namespace nnferry::schema

#include "nnferry/analysis/inference.h"

#include "nnferry/analysis/shapes.h"
#include "nnferry/schema/schema.h"

namespace nnferry {

void Inference::infer(Node& node) {
  schema::infer(node, !has_own_shapes(node));
  refine_shapes(node, symbols_);
  amend(node);
  track_elements(node, symbols_);
}

}  // namespace nnferry

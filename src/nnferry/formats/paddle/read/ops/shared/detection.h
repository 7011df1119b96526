#pragma once

#include <cstdint>
#include <functional>

#include "nnferry/build/boxes.h"
#include "nnferry/formats/paddle/read/op.h"

/// Where Paddle's detection operators depart from the common kit. Boxes are x1, y1, x2, y2 along the last axis. `extra`
/// is added to their sides: 1 where the coordinates count pixels, and 0 where they are normalised.
namespace nnferry::paddle {

/// Two neighbours along the last axis: 0 for a box's first corner, and 2 for its second.
Value* pair_at(Builder& b, Value* boxes, std::int64_t first);
Value* sides_of(Builder& b, Value* boxes, double extra);
/// Whether both truths along the last axis hold.
Value* both_hold(Builder& b, Value* pairs);
/// 0 for a box that is inside out.
Value* area_of(Builder& b, Value* boxes, double extra);
/// The intersection over union, with broadcasting. It is NaN for two boxes that touch and have no area.
Value* overlap_of(Builder& b, Value* first, Value* second, double extra);
/// Shifts and scales `anchors`. Shifts are in units of their sides.
Value* decode_boxes(Builder& b, Value* anchors, Value* shifts, Value* log_scales, double extra);

/// For each of `total` rows, the image that it belongs to, when the images have `counts` rows in turn.
Value* image_of_rows(Builder& b, Value* counts, Value* total);

/// Joins the results of `body` for 0, 1, ... up to the 0-D `count` along their first axes. `empty` are those for none.
Values collect(Builder& b, Value* count, const Values& empty, const std::function<Values(Value* index)>& body);
/// A constant with no rows.
Value* no_rows(Builder& b, DType dtype, Ints row_dims = {});

struct Suppression {
  double threshold = 0;
  double eta = 1;  ///< A threshold above 0.5 shrinks by this factor with each box that is kept.
  double extra = 0;
  std::int64_t limit = -1;  ///< For each group. Negative for none.
};

/// Greedy suppression within each group. `boxes` is [groups, count, 4 or more], best first, and `is_candidate` [groups,
/// count]. Returns the survivors' positions in row-major order.
Value* suppress(Builder& b, Value* boxes, Value* is_candidate, const Suppression& rule);

/// How many of the operand `boxes` each image has: the operand `counts`, or else their LoD. Null if there is neither.
Value* rows_of_images(Op& op, std::string_view counts, std::string_view boxes, std::size_t index = 0);
/// For boxes with neither. If they are an input of the model and the batch size is free, Paddle too takes one image.
void require_one_image(const Value* images, const Value* boxes);

}  // namespace nnferry::paddle

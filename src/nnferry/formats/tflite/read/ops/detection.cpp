#include <algorithm>
#include <cmath>
#include <limits>

#include "nnferry/build/boxes.h"
#include "nnferry/formats/tflite/read/op.h"

namespace nnferry::tflite {
namespace {

/// `rows` and then zeros, `count` in all.
Term filled_up(const Term& rows, const Size& count) {
  Sizes pads(2 * rows.rank(), 0);
  pads[rows.rank()] = count - rows.size(0);
  return call("Pad", {rows, list_of(rows.builder(), pads)}).reshape(joined({count}, rows.sizes(1)));
}

Term take(const Term& rows, const Term& places) { return call("Gather", {rows, places}); }

/// The float32 just below, for an operator that tests `>=` where ONNX's tests `>`.
double just_below(double bound) {
  return std::nextafter(static_cast<float>(bound), -std::numeric_limits<float>::infinity());
}

/// The box numbers that survive, and how many. The fifth version also gives their scores.
void convert_suppression(Op& op) {
  Builder& b = op.builder();
  const bool gives_scores = op.has(5);
  if (gives_scores && op.known_number(5, "sigma") != 0) fail("it decays scores, and does not suppress boxes");
  const double overlap = op.known_number(3, "overlap threshold");
  if (!(overlap > 0 && overlap <= 1)) fail("its overlap threshold is {}", overlap);
  const Size most = op.one_size(2);
  const Term scores = op.input(1);
  const Term kept = call("NonMaxSuppression", {op.input(0).unsqueeze({0}), scores.unsqueeze({0, 1}), most.term(b),
                                               scores.vector({just_below(overlap)}), op.input(4).reshape({1})})
                        .select(1, 2);
  op.result(filled_up(kept, most));
  if (gives_scores) op.result(filled_up(take(scores, kept), most));
  op.result(kept.size(0).term(b).squeeze({0}));
}

/// Decodes an SSD's boxes for one image, and keeps the best. Its rows after the last detection are zeros.
class PostProcess {
 public:
  explicit PostProcess(Op& op)
      : op_(&op),
        most_(count("max_detections", 0)),
        least_score_(number("nms_score_threshold")),
        overlap_(number("nms_iou_threshold")) {
    if (!(overlap_ > 0 && overlap_ <= 1)) fail("its overlap threshold is {}", overlap_);
    const Term anchors = op.input(2);
    const Term deltas = op.input(0).squeeze({0}).slice(1, 0, 4);
    const Corners scaled = Corners::of(
        deltas / deltas.vector({number("y_scale"), number("x_scale"), number("h_scale"), number("w_scale")}));
    boxes_ = Corners::decoded(anchors.slice(1, 0, 2), anchors.slice(1, 2, 4), scaled.low, scaled.high).joined();
    classes_ = count("num_classes", 0);
    scores_ = op.input(1).squeeze({0}).slice(1, -classes_, kEnd);  // A first column may be the background's.
  }

  void convert() {
    Builder& b = op_->builder();
    const std::int64_t each = count("max_classes_per_detection", 0);
    const std::int64_t per_class = count("detections_per_class", 100);
    const Found found = op_->flag("use_regular_nms") ? by_class(per_class) : by_box(each);
    for (const Term& rows : {take(boxes_, found.boxes), found.classes.cast(DType::Float32), found.scores})
      op_->result(filled_up(rows, Size(most_) * each).unsqueeze({0}));
    op_->result(found.count.term(b));
  }

 private:
  struct Found {
    Term boxes;
    Term classes;
    Term scores;
    Size count;
  };

  [[nodiscard]] double number(std::string_view name) const {
    const AttributeValue* value = op_->find(name);
    if (const auto* whole = std::get_if<std::int64_t>(value)) return static_cast<double>(*whole);
    if (const auto* real = std::get_if<double>(value)) return static_cast<float>(*real);
    fail("its option {} is missing", name);
  }

  [[nodiscard]] std::int64_t count(std::string_view name, std::int64_t fallback) const {
    const std::int64_t given = op_->integer(name, fallback);
    if (given < 1 || given > std::numeric_limits<std::int32_t>::max()) fail("its option {} is {}", name, given);
    return given;
  }

  /// Rows of a class and a box. `scores` has a row for each class. Of equal scores, the first box wins.
  [[nodiscard]] Term survivors(const Term& scores, std::int64_t limit) const {
    const Term given = scores.vector({just_below(least_score_)});
    return call("NonMaxSuppression", {boxes_.unsqueeze({0}), scores.unsqueeze({0}), ints_of(scores.builder(), {limit}),
                                      scores.vector({overlap_}), given});
  }

  /// A box competes with its best score, and brings its `each` best classes.
  [[nodiscard]] Found by_box(std::int64_t each) const {
    Builder& b = op_->builder();
    const Term kept = survivors(scores_.reduce("ReduceMax", {1}, true).transpose({1, 0}), most_).select(1, 2);
    const Terms best = terms_of(b, best_of(b, take(scores_, kept).value(), each));
    const Size count = kept.size(0);
    const Size rows = count * std::min(each, classes_);
    const auto flat = [&](const Term& table) {
      return Term(b, b.reshape_exactly(table.value(), rows.term(b).value()));
    };
    return {flat(kept.unsqueeze({1}).expand({1, std::min(each, classes_)})), flat(best[1]), flat(best[0]), count};
  }

  [[nodiscard]] Found by_class(std::int64_t limit) const {
    Builder& b = op_->builder();
    const Term kept = survivors(scores_.transpose({1, 0}), limit);
    const Term classes = kept.select(1, 1);
    const Term boxes = kept.select(1, 2);
    const Term scores = take(scores_.reshape({-1}), boxes * static_cast<double>(classes_) + classes);
    const Terms best = terms_of(b, best_of(b, scores.value(), most_));
    return {take(boxes, best[1]), take(classes, best[1]), best[0], best[0].size(0)};
  }

  Op* op_;
  std::int64_t most_;
  double least_score_;
  double overlap_;
  std::int64_t classes_ = 0;
  Term boxes_;
  Term scores_;
};

}  // namespace

void add_detection_ops(Converters& r) {
  r.add("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5", convert_suppression);
  r.add("TFLite_Detection_PostProcess", [](Op& op) {
    op.ignore({"_output_quantized", "_support_output_type_float_in_quantized_op", "_output_types", "_output_shapes"});
    PostProcess(op).convert();
  });
}

}  // namespace nnferry::tflite

#include <cmath>

#include "nnferry/build/boxes.h"
#include "nnferry/formats/mxnet/read/op.h"
#include "nnferry/formats/mxnet/read/relations.h"

namespace nnferry::mxnet::reading {
namespace {

Floats numbers(Op& op, std::string_view name, const Floats& fallback) {
  Floats values = op.reals(name, fallback);
  if (values.size() != fallback.size()) fail("{} has {} numbers, but needs {}", name, values.size(), fallback.size());
  return values;
}

Term variances(Op& op, const Term& like) { return like.vector(numbers(op, "variances", {0.1, 0.1, 0.2, 0.2})); }

/// Each cell has each size with the first ratio, then the first size with each other ratio.
void convert_prior(Op& op) {
  const Term x = op.input();
  const Floats sizes = op.reals("sizes", {1});
  const Floats ratios = op.reals("ratios", {1});
  const Floats steps = numbers(op, "steps", {-1, -1});
  const Floats offsets = numbers(op, "offsets", {0.5, 0.5});
  Floats across;
  Floats down;
  for (std::size_t i = 0; i + 1 < sizes.size() + ratios.size(); ++i) {
    const double half = sizes[i < sizes.size() ? i : 0] / 2;
    const double stretch = std::sqrt(ratios[i < sizes.size() ? 0 : i + 1 - sizes.size()]);
    across.insert(across.end(), {-half * stretch, 0, half * stretch, 0});
    down.insert(down.end(), {0, -half / stretch, 0, half / stretch});
  }
  const Term like = numbers_of(op.builder(), x.dtype() == DType::Float64 ? x.dtype() : DType::Float32, {}, {0});
  const auto centers = [&](std::int64_t i) {
    const Term cells = range_of(op.builder(), x.size(2 + i)).cast(like.dtype()) + offsets[i];
    return (steps[0] > 0 && steps[1] > 0 ? cells * steps[i] : cells / x.size(2 + i).scalar_like(like))
        .with_trailing_axes(3 - i);
  };
  const Term aspect = x.size(2).scalar_like(like) / x.size(3).scalar_like(like);
  const Term reach = (like.vector(across) * aspect + like.vector(down)).reshape({-1, 4});
  const Term rows = centers(0) * like.vector({0, 1, 0, 1});
  const Term boxes = (rows + centers(1) * like.vector({1, 0, 1, 0}) + reach).reshape({1, -1, 4});
  op.result((op.flag("clip") ? boxes.clip(like.scalar(0), like.scalar(1)) : boxes).cast(x.dtype()));
}

/// Suppression only sets a row's class to -1. So does `nms_topk`, to the rows beyond it, which it leaves unsorted.
Term suppressed(Op& op, const Term& rows, double threshold) {
  const std::int64_t limit = op.integer("nms_topk", -1);
  const Term is_valid = rows.select(2, 0) >= 0;
  const Term order = best_first(rows.select(2, 1), is_valid, limit > 0 ? limit : -1);
  Term ranked = pick_rows(rows, order);
  // An overlap of just the threshold suppresses, too.
  Term survives = survivors(Corners::of(ranked.slice(2, 2, 6)),
                            op.flag("force_suppress") ? Term() : ranked.select(2, 0).cast(DType::Int64),
                            pick_rows(is_valid, order), std::nextafter(static_cast<float>(threshold), 0.0F));
  Term classes = where(survives.unsqueeze({2}), ranked.slice(2, 0, 1), rows.scalar(-1));
  if (limit > 0) {
    const Term rest = rows.slice(1, limit, kEnd);
    classes = concat({classes, rows.filled({rest.size(0), rest.size(1), 1}, -1)}, 1);
    ranked = concat({ranked, rest}, 1);
  }
  return concat({classes, ranked.slice(2, 1, 6)}, 2);
}

/// Rows of class, score and corners. Those below the threshold are all -1, and come last.
void convert_detection(Op& op) {
  op.ignore({"background_id", "nms_topk", "force_suppress"});  // MXNet always takes class 0 for the background.
  const Term objects = op.input(0).slice(1, 1, kEnd).transpose({0, 2, 1});
  const Term scores = objects.reduce("ReduceMax", {2}, true);
  const Term classes = objects.apply("ArgMax", {{"axis", 2}}).cast(scores.dtype());
  const Corners anchors = Corners::of(op.input(2));
  const Corners deltas = Corners::of(op.input(1).reshape({0, -1, 4}) * variances(op, scores));
  Term boxes = Corners::decoded(anchors.center(), anchors.extent(), deltas.low, deltas.high).joined();
  if (op.flag("clip", true)) boxes = boxes.clip(boxes.scalar(0), boxes.scalar(1));
  const double least = op.real("threshold", 0.01);
  const Term is_valid = least > -1 ? scores >= least : scores > -1;
  const Term rows = pick_rows(where(is_valid, concat({classes, scores, boxes}, 2), scores.scalar(-1)),
                              set_first(is_valid.squeeze({2})));
  const double threshold = op.real("nms_threshold", 0.5);
  op.result(threshold > 0 && threshold <= 1 ? suppressed(op, rows, threshold) : rows);
}

/// Gives each object its best anchor, the closest pair first. From (batch, anchors, objects) overlaps, each anchor's
/// object, or -1.
Term match_pairs(const Term& overlaps) {
  Builder& b = overlaps.builder();
  const Term anchors = range_of(b, overlaps.size(1));
  const Term objects = range_of(b, overlaps.size(2));
  const Term count = overlaps.size(2).scalar_like(objects);
  const Term unmatched = objects.filled(overlaps.sizes(0, 2), -1);
  const auto turn = [&](Value* /*counter*/, const Values& carried) {
    const Term left(b, carried[0]);
    const Term flat = left.apply("Flatten");
    const Term best = flat.apply("ArgMax", {{"axis", 1}});
    const Term object = call("Mod", {best, count});
    const Term is_anchor = equal(anchors, best / count);
    const Term is_spent = is_anchor.unsqueeze({2}) | equal(objects, object).unsqueeze({1});
    const Term is_match = is_anchor & (flat.reduce("ReduceMax", {1}, true) > 1e-6);
    return Builder::Turn{values_of({where(is_spent, flat.scalar(0), left), where(is_match, object, {b, carried[1]})})};
  };
  return {b, b.loop(count.value(), nullptr, values_of({overlaps, unmatched}), turn)[1]};
}

/// The candidates that look least like background, `ratio` for each positive anchor.
Term hardest(const Term& logits, const Term& is_candidate, const Term& is_positive, double ratio) {
  const Term background = logits.apply("Softmax", {{"axis", 1}}).select(1, 0);
  const Term order = best_first(background.apply("Neg"), is_candidate, -1);
  const Term wanted = (is_positive.cast(DType::Float32).reduce("ReduceSum", {1}, true) * ratio).cast(DType::Int64);
  const Term is_early = (range_of(logits.builder(), background.size(1)) < wanted).cast(DType::Float32);
  return is_candidate & (call("ScatterElements", {is_early, order, is_early}, {{"axis", 1}}) > 0);
}

/// Labels are rows of class and corners, up to the first of class -1.
void convert_target(Op& op) {
  op.ignore({"minimum_negative_samples"});  // As MXNet does on the CPU.
  const Corners anchors = Corners::of(op.input(0));
  const Term labels = op.input(1);
  const Term logits = op.input(2);
  const Term is_end = equal(labels.select(2, 0), labels.scalar(-1)).cast(DType::Float32);
  const Term is_object = call("CumSum", {is_end, numbers_of(op.builder(), DType::Int64, {}, {1})}) < 1;
  const Term overlaps =
      where(is_object.unsqueeze({1}),
            overlap(anchors.unsqueeze({2}), Corners::of(labels.slice(2, 1, 5)).unsqueeze({1})), labels.scalar(-1));
  const Term paired = match_pairs(overlaps);
  const Term closeness = overlaps.reduce("ReduceMax", {2}, false);
  const Term object = where(paired >= 0, paired, overlaps.apply("ArgMax", {{"axis", 2}, {"keepdims", 0}}));
  const double threshold = op.real("overlap_threshold", 0.5);
  const Term is_positive = threshold > 0 ? (paired >= 0) | (closeness > threshold) : paired >= 0;

  // An image without objects is ignored altogether.
  Term is_negative = ~is_positive & is_object.slice(1, 0, 1);
  const double ratio = op.real("negative_mining_ratio", -1);
  const double apart = op.real("negative_mining_thresh", 0.5);
  if (ratio > 0) is_negative = hardest(logits, is_negative & (closeness < apart), is_positive, ratio);

  const Term matches = pick_rows(labels, object);
  const Corners truth = Corners::of(matches.slice(2, 1, 5));
  const Term deltas = concat(
      {(truth.center() - anchors.center()) / anchors.extent(), (truth.extent() / anchors.extent()).apply("Log")}, 2);
  const Term mask = is_positive.unsqueeze({2}).expand({1, 1, 4});
  op.result(where(mask, deltas / variances(op, deltas), labels.scalar(0)).apply("Flatten"), "loc_target");
  op.result(mask.cast(labels.dtype()).apply("Flatten"), "loc_mask");
  const Term others = where(is_negative, labels.scalar(0), labels.scalar(op.real("ignore_label", -1)));
  op.result(where(is_positive, matches.select(2, 0) + 1, others), "cls_target");
}

/// One type, and these dims for the inputs.
Relate takes(const std::vector<Ints>& dims) {
  return [dims](Relations& node) {
    for (const Slot input : iota(std::ssize(dims))) {
      node.has_dims(input, dims[input]);
      node.same_type(input, kResult);
    }
  };
}

}  // namespace

void add_multibox_ops(Converters& registry) {
  // They were published outside `contrib` first.
  registry.add("_contrib_MultiBoxPrior MultiBoxPrior", convert_prior, takes({Ints(4, -1)}));
  registry.add("_contrib_MultiBoxDetection MultiBoxDetection", convert_detection,
               takes({Ints(3, -1), Ints(2, -1), {1, -1, 4}}));
  registry.add("_contrib_MultiBoxTarget MultiBoxTarget", convert_target, takes({{1, -1, 4}, Ints(3, -1), Ints(3, -1)}));
}

}  // namespace nnferry::mxnet::reading

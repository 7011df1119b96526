// The best tags for each sequence under a linear-chain CRF.

#include "nnferry/build/scan.h"
#include "nnferry/formats/paddle/read/ops/shared/operands.h"
#include "nnferry/formats/paddle/read/registry.h"

namespace nnferry::paddle {
namespace {

/// The scores of going from each tag to each, and of starting and ending in each. The last two may be omitted.
struct Transitions {
  Term between;
  Term first;
  Term last;
};

/// (steps, count, tags): the best score of a path that has come as far as each tag of each step.
Term best_scores(const Term& emissions, const Transitions& transitions) {
  const Term none = emissions.filled({emissions.size(0), emissions.size(2)}, 0);
  const auto advance = [&](const Terms& arriving, const Terms& rows) {
    const Term scores = arriving[0] + rows[0];
    return ScanTurn{{(scores.unsqueeze({2}) + transitions.between).reduce("ReduceMax", {1}, false)}, {scores}};
  };
  const Term first = transitions.first ? none + transitions.first : none;
  return scan({first}, {emissions.transpose({1, 0, 2})}, false, advance).results[0];
}

/// (count, steps): follows the best path back from its end. `is_step` is omitted if all sequences fill the steps. Past
/// its sequence's end, a path is 0.
Term best_path(const Term& scores, const Transitions& transitions, const Term& is_step) {
  const Term none = scores.filled(scores.sizes(1), 0);
  const auto go_back = [&](const Terms& onward, const Terms& rows) {
    const Term tag = (rows[0] + onward[0]).apply("ArgMax", {{"axis", 1}, {"keepdims", 0}});
    const Term into = call("Gather", {transitions.between, tag}, {{"axis", 1}}).transpose({1, 0});
    if (!is_step) return ScanTurn{{into}, {tag}};
    return ScanTurn{{where(rows[1].unsqueeze({1}), into, onward[0])}, {where(rows[1], tag, tag.scalar(0))}};
  };
  Terms scanned{scores};
  if (is_step) scanned.push_back(is_step.transpose({1, 0}));
  return scan({transitions.last ? none + transitions.last : none}, scanned, true, go_back).results[0].transpose({1, 0});
}

Results convert_viterbi_decode(Op& op, Builder& b) {
  Transitions transitions{{b, input_of_rank(op, "transition_params", 2)}};
  if (op.flag("include_bos_eos_tag", true)) {
    transitions.first = transitions.between.slice(0, -1, kEnd);
    transitions.last = transitions.between.slice(0, -2, -1);
  }
  const Term emissions(b, input_of_rank(op, "potentials", 3));
  const Term lengths = Term(b, input_of_rank(op, "lengths", 1)).unsqueeze({1});
  const Term scores = best_scores(emissions, transitions);
  const Term path = best_path(scores, transitions, range_of(b, emissions.size(1)) < lengths);
  const Term last_steps = maximum(lengths - 1.0, lengths.scalar(0)).expand({1, 1, emissions.size(2)});
  Term ends = call("GatherElements", {scores, last_steps}).squeeze({0});
  if (transitions.last) ends = where(lengths > 0, ends + transitions.last, ends);
  return {ends.reduce("ReduceMax", {1}, false).value(),
          path.slice(1, 0, Size(lengths.reduce("ReduceMax", {0}, false))).value()};
}

/// With labels, it gives 1 where the best path has them, and else 0.
Value* convert_crf_decoding(Op& op, Builder& b) {
  const Term table(b, input_of_rank(op, "transition", 2));
  const Transitions transitions{table.slice(0, 2, kEnd), table.slice(0, 0, 1), table.slice(0, 1, 2)};
  const bool is_padded = op.has("length");
  const Sequences sequences = is_padded ? Sequences::of_lengths({b, op.input("length")}) : op.sequences("emission");
  Term emissions(b, input_of_rank(op, "emission", is_padded ? 3 : 2));
  if (!is_padded) emissions = sequences.padded(emissions);
  const Term is_step =
      sequences.are_alike() ? Term() : range_of(b, emissions.size(1)) < sequences.lengths().unsqueeze({1});
  Term path = best_path(best_scores(emissions, transitions), transitions, is_step);
  if (!is_padded) {
    path = sequences.joined(path).unsqueeze({1});
    op.set_lod("path", {sequences});
  }
  if (!op.has("label")) return path.value();
  Term is_right = equal(path, Term(b, op.input("label")).reshape(path.sizes()));
  if (is_padded) is_right = is_right & is_step;
  return is_right.cast(DType::Int64).value();
}

}  // namespace

void add_tagging_ops(Converters& r) {
  r.add(
      "viterbi_decode: potentials transition_params lengths -> scores path | =: Input Transition Length -> Scores Path",
      convert_viterbi_decode);
  r.add("crf_decoding: emission transition label? length? -> path | =: Emission Transition Label Length -> ViterbiPath",
        convert_crf_decoding);
}

}  // namespace nnferry::paddle

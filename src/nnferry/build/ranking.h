#pragma once

#include "nnferry/build/term.h"

/// Sorting and selecting by scores and masks, as detection operators do.
namespace nnferry {

/// The positions of the truths in a 1-D mask.
Value* positions_of(Builder& b, Value* mask);
Value* count_truths(Builder& b, Value* mask, const Ints& axes);
/// The scores along the last axis in falling order and their positions, cut to `limit` unless that is negative. Of
/// equal ones the first wins.
Values best_of(Builder& b, Value* scores, std::int64_t limit);
/// The positions that put 1-D integers in rising order.
Value* rising_order(Builder& b, Value* keys);

/// The positions of `best_of`, with those that are not `is_valid` last.
Term best_first(const Term& scores, const Term& is_valid, std::int64_t limit);
/// `count`, `count` - 1, ... 1 in float32, for scores that say only who comes first.
Term falling_ranks(Builder& b, const Size& count);
/// The positions at which a (batch, count) mask is set, in order, and then the others.
Term set_first(const Term& mask);
/// The (batch, count) `positions` of each batch's rows or numbers.
Term pick_rows(const Term& rows, const Term& positions);

}  // namespace nnferry

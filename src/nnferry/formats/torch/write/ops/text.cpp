#include <algorithm>
#include <limits>
#include <map>
#include <span>
#include <unordered_map>

#include "nnferry/formats/torch/write/emit/op.h"
#include "nnferry/formats/torch/write/ops/shared/regex.h"
#include "nnferry/formats/torch/write/ops/shared/tables.h"

namespace nnferry::pytorch {
namespace {

std::string text_of(Op& op, std::string_view name) { return op.attribute<std::string>(name).value_or(""); }

void convert_string_split(Op& op) {
  const std::string delimiter = text_of(op, "delimiter");
  const std::int64_t limit = op.integer("maxsplit", -1);
  op.results(
      helper("split_strings", {op.input(), op.device(), kw_unless(delimiter.empty(), "delimiter", py::str(delimiter)),
                               kw_unless(limit < 0, "limit", limit)}),
      2);
}

void convert_regex_full_match(Op& op) {
  const Regex regex = translate_regex(text_of(op, "pattern"));
  op.result(helper("match_fully", {op.input(), py::str(regex.pattern), op.device()}));
}

void convert_string_normalizer(Op& op) {
  const std::string action = op.choice("case_change_action", {"NONE", "LOWER", "UPPER"});
  const Strings stopwords = string_list(op, "stopwords");
  const bool ignores_case = !op.flag("is_case_sensitive") && !stopwords.empty();
  const std::string locale = text_of(op, "locale");
  const std::string language = locale.substr(0, locale.find_first_of("_-."));
  for (const std::string_view turkic : {"tr", "az", "crh", "ku", "tt"}) {
    if (language == turkic) fail("the locale {} has its own rules of case", printable(locale));
  }
  const Expr layer =
      helper("StringNormalizer", {kw_unless(action == "NONE", "case", py::str(action == "LOWER" ? "lower" : "upper")),
                                  kw_unless(stopwords.empty(), "stopwords", string_literals(stopwords)),
                                  kw_unless(!ignores_case, "ignore_case", true),
                                  kw_unless(locale != "C" && locale != "POSIX", "only_ascii", true)});
  op.result(own_layer(op, "normalizer", layer).call({op.input()}));
}

void convert_tokenizer(Op& op) {
  if (op.dtype() != DType::String) fail("its input does not hold strings");
  const std::int64_t shortest = op.integer("mincharnum", 1);
  if (shortest < 1) fail("mincharnum must be positive");
  Strings patterns = string_list(op, "separators");
  const std::string expression = text_of(op, "tokenexp");
  if (patterns.empty() && expression.empty()) fail("it needs either separators or tokenexp");
  const bool takes_characters = patterns.empty() ? expression == "." : patterns == Strings{""};
  const bool separates = !patterns.empty() && !takes_characters;
  if (!separates) patterns = {takes_characters ? "(?s)." : expression};

  bool first_is_longest = true;
  bool has_assertions = false;
  for (std::string& pattern : patterns) {
    const Regex regex = translate_regex(pattern);
    pattern = regex.pattern;
    first_is_longest &= regex.first_is_longest;
    has_assertions |= regex.has_assertions;
  }
  if (has_assertions && !first_is_longest) fail("Python's re cannot find the longest match of its pattern");
  const Expr layer =
      helper("Tokenizer", {string_literals(patterns), kw("pad", py::str(text_of(op, "pad_value"))),
                           kw_unless(!separates, "separate", true), kw_unless(shortest == 1, "shortest", shortest),
                           kw_unless(!op.flag("mark"), "mark", true), kw_unless(first_is_longest, "try_longer", true)});
  op.result(own_layer(op, "tokenizer", layer).call({op.input()}));
}

/// The pool of a TfIdfVectorizer, as a tree whose edges are tokens. State 0 is its root.
class NgramTree {
 public:
  /// Adds the n-gram that is number `index` in the pool.
  void add(std::span<const std::int64_t> tokens, std::int64_t index) {
    std::int64_t state = 0;
    for (const std::int64_t token : tokens) {
      state = edges_.try_emplace({state, token}, std::ssize(edges_) + 1).first->second;
    }
    if (!ngrams_.try_emplace(state, index).second) fail("its pool has an n-gram twice");
  }

  struct Edge {
    std::int64_t from;
    std::int64_t token;
    std::int64_t to;
    std::optional<std::int64_t> ngram;  ///< The one that ends here.
  };

  /// Sorted by `from`, then by `token`.
  [[nodiscard]] std::vector<Edge> edges() const {
    std::vector<Edge> all;
    for (const auto& [key, to] : edges_) {
      const auto found = ngrams_.find(to);
      all.push_back({key.first, key.second, to, found == ngrams_.end() ? std::nullopt : std::optional(found->second)});
    }
    return all;
  }

 private:
  std::map<std::pair<std::int64_t, std::int64_t>, std::int64_t> edges_;
  std::unordered_map<std::int64_t, std::int64_t> ngrams_;
};

/// The position of each of `items` among the distinct ones, which are at `origins` in ascending order.
template <typename List>
Ints ranks_of(const List& items, const Ints& origins) {
  Ints ranks;
  for (const auto& item : items) {
    const auto found = std::ranges::lower_bound(origins, item, {}, [&](std::int64_t at) -> auto& { return items[at]; });
    ranks.push_back(found - origins.begin());
  }
  return ranks;
}

/// Takes the n-grams of the lengths that the node counts. Returns the greatest of those lengths that the pool has.
std::int64_t fill_tree(Op& op, const Ints& tokens, std::int64_t ngram_count, NgramTree& tree) {
  const std::int64_t shortest = op.integer("min_gram_length", 1);
  const std::int64_t longest = op.integer("max_gram_length", 1);
  Ints starts = op.ints("ngram_counts");
  starts.push_back(std::ssize(tokens));
  if (starts[0] < 0 || !std::ranges::is_sorted(starts)) fail("ngram_counts does not fit its pool");
  std::int64_t index = 0;
  for (std::int64_t length = 1; length < std::ssize(starts); ++length) {
    if ((starts[length] - starts[length - 1]) % length != 0) fail("ngram_counts does not fit its pool");
    for (std::int64_t at = starts[length - 1]; at < starts[length]; at += length, ++index) {
      if (length >= shortest && length <= longest) tree.add(std::span(tokens).subspan(at, length), index);
    }
  }
  if (index > ngram_count) fail("its pool has {} n-grams, but ngram_indexes has {}", index, ngram_count);
  return std::min(longest, std::ssize(starts) - 1);
}

Floats ngram_weights(Op& op, std::string_view mode, const Ints& columns) {
  Floats weights = float_list(op, "weights");
  if (weights.empty() || mode == "TF") weights.assign(columns.size(), 1);
  if (weights.size() != columns.size()) fail("weights and ngram_indexes differ in length");
  std::unordered_map<std::int64_t, double> by_column;
  for (std::size_t i = 0; mode == "IDF" && i < columns.size(); ++i) {
    if (by_column.try_emplace(columns[i], weights[i]).first->second != weights[i]) {
      fail("n-grams of different weights share a column");
    }
  }
  return weights;
}

void convert_tf_idf_vectorizer(Op& op) {
  const std::string mode = op.choice("mode", {"TF", "IDF", "TFIDF"});
  const Ints columns = op.ints("ngram_indexes");
  if (columns.empty() || std::ranges::min(columns) < 0 || std::ranges::max(columns) > INT32_MAX) {
    fail("ngram_indexes is empty or out of range");
  }
  const std::int64_t skips = op.integer("max_skip_count", 0);
  if (skips < 0) fail("max_skip_count is negative");
  const std::int64_t width = std::ranges::max(columns) + 1;
  const Floats weights = ngram_weights(op, mode, columns);
  const Tensor pool = strings_or_ints(op, "pool_strings", "pool_int64s");
  const Search words = search_keys(op, op.input(), pool, Repeated::FirstWins);
  const Ints tokens =
      pool.dtype() == DType::String ? ranks_of(pool.strings(), words.origins) : ranks_of(pool.ints(), words.origins);
  NgramTree tree;
  const std::int64_t longest = fill_tree(op, tokens, std::ssize(columns), tree);

  Ints keys;
  Ints states;
  Ints edge_columns;
  Floats edge_weights;
  const std::int64_t stride = std::ssize(words.origins) + 1;  // One more token stands for all that the pool lacks.
  for (const NgramTree::Edge& edge : tree.edges()) {
    keys.push_back((edge.from * stride) + edge.token);
    states.push_back(edge.to * stride);
    edge_columns.push_back(edge.ngram ? columns[*edge.ngram] : width);
    edge_weights.push_back(edge.ngram ? weights[*edge.ngram] : 0);
  }
  // The last entry is for a step that leaves the tree. No key is that of its state.
  keys.push_back(std::numeric_limits<std::int64_t>::max());
  states.push_back(-stride);
  edge_columns.push_back(width);
  edge_weights.push_back(0);
  const Expr layer =
      helper("NgramCounter", {kw("edges", std::ssize(keys)), kw("width", width), kw("longest", longest),
                              kw_unless(skips == 0, "skips", skips), kw_unless(mode != "IDF", "once", true)});
  op.result(own_layer(op, "ngrams", layer,
                      {{"edge_keys", Tensor::of(keys)},
                       {"states", Tensor::of(states)},
                       {"columns", Tensor::of(edge_columns)},
                       {"weights", vector_of(edge_weights)}})
                .call({words.found}));
}

}  // namespace

void add_text_ops(Converters& registry) {
  registry.add("RegexFullMatch", convert_regex_full_match);
  registry.add("StringConcat", [](Op& op) { op.result(helper("join_strings", op.inputs())); });
  registry.add("StringNormalizer", convert_string_normalizer);
  registry.add("StringSplit", convert_string_split);
  registry.add("TfIdfVectorizer", convert_tf_idf_vectorizer);
  registry.add("com.microsoft::Tokenizer", convert_tokenizer);
}

}  // namespace nnferry::pytorch

// Operators on strings and tokens.

#include "nnferry/cases/sweep/draw.h"

namespace nnferry::cases::sweep {
namespace {

/// Each string is up to four of the `pieces`.
void phrases(Draw& d, const Ints& dims, std::initializer_list<const char*> pieces) {
  Random random(d.next());
  Strings texts(element_count(dims));
  for (std::string& text : texts) {
    for (std::int64_t left = random.between(0, 4); left > 0; --left) text += random.pick(pieces);
  }
  d.input(0, Tensor(dims, std::move(texts)));
}

void string_concat(Draw& d) {
  const Ints dims = d.shape(0, 3);
  d.input(0, d.broadcastable(dims));
  d.input(1, d.broadcastable(dims));
}

void string_split(Draw& d) {
  d.choice("delimiter", {"", " ", ",", "ab"});
  if (d.percent(50)) d.number("maxsplit", 1, 3);
  phrases(d, d.shape(0, 2), {"a", "ab", "é", " ", " ", ","});
}

void string_normalizer(Draw& d) {
  d.choice("case_change_action", {"LOWER", "UPPER", "NONE"});
  d.flag("is_case_sensitive");
  d.maybe("locale", std::string("C.UTF-8"), 80);  // The default, en_US, is not installed everywhere.
  d.maybe("stopwords", d.percent(50) ? Strings{"the"} : Strings{"a", "Cat"});
  const std::int64_t count = d.size(1, 6);
  d.input(0, d.percent(50) ? Ints{count} : Ints{1, count});
}

void regex_full_match(Draw& d) {
  std::string pattern;
  for (std::int64_t left = d.between(1, 3); left > 0; --left) {
    pattern += d.pick({"a", "b", ".", "[ab]", "[^a]", "\\d", "\\w", "\\s", "(a|b1)", "(?:ab)", "é"});
    pattern += d.pick({"", "", "*", "*", "+", "?", "{1,2}"});
  }
  d.set("pattern", pattern);
  phrases(d, d.shape(0, 2), {"a", "a", "b", "1", " ", "é"});
}

void tf_idf(Draw& d) {
  const Strings words{"a", "b", "the", "cat"};
  const std::int64_t tokens = std::ssize(words);
  const std::int64_t singles = d.between(0, 3);
  const std::int64_t pairs = d.between(1, 5);
  Ints pool = d.distinct(tokens, singles);
  for (const std::int64_t pair : d.distinct(tokens * tokens, pairs))
    pool = joined(pool, {pair / tokens, pair % tokens});
  const std::int64_t shortest = d.between(1, 2);
  d.set("min_gram_length", shortest);
  d.set("max_gram_length", d.between(shortest, 2));
  d.set("max_skip_count", d.between(0, 2));
  d.choice("mode", {"TF", "IDF", "TFIDF"});
  d.set("ngram_counts", Ints{0, singles});
  d.set("ngram_indexes", d.percent(50) ? iota(singles + pairs) : d.distinct(singles + pairs, singles + pairs));
  d.maybe("weights", random_tensor(d, DType::Float32, {singles + pairs}, kPositive).floats());
  const std::int64_t length = d.size(1, 8);
  const Ints dims = d.percent(50) ? Ints{length} : Ints{d.size(1, 3), length};
  if (d.dtype(0, true) == DType::String) {
    Strings texts;
    for (const std::int64_t token : pool) texts.push_back(words[token]);
    d.set("pool_strings", texts);
  } else {
    d.set("pool_int64s", pool);
  }
  d.input(0, dims, below(tokens));
}

}  // namespace

void add_text_ops(Recipes& registry) {
  registry.add("StringConcat", string_concat);
  registry.add("StringSplit", string_split);
  registry.add("StringNormalizer", string_normalizer);
  registry.add("RegexFullMatch", regex_full_match);
  registry.add("TfIdfVectorizer", tf_idf);
}

}  // namespace nnferry::cases::sweep

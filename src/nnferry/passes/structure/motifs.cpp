#include "nnferry/passes/structure/motifs.h"

#include <algorithm>
#include <optional>

#include "nnferry/graph/text.h"

namespace nnferry::structure {
namespace {

constexpr std::size_t kMostRepeats = 12;

std::optional<std::size_t> match_rest(std::string_view pattern, std::string_view word) {
  if (pattern.empty()) return 0;
  const std::size_t length = pattern[0] == '[' ? pattern.find(']') + 1 : 1;
  const std::string_view letters = length == 1 ? pattern.substr(0, 1) : pattern.substr(1, length - 2);
  pattern.remove_prefix(length);
  const bool repeats = pattern.starts_with('*');
  const bool is_optional = repeats || pattern.starts_with('?');
  if (is_optional) pattern.remove_prefix(1);
  const std::string_view reach = word.substr(0, repeats ? kMostRepeats : 1);
  for (std::size_t count = std::min(reach.find_first_not_of(letters), reach.size()); count > 0 || is_optional;
       --count) {
    if (const std::optional<std::size_t> rest = match_rest(pattern, word.substr(count))) return count + *rest;
    if (count == 0) break;
  }
  return std::nullopt;
}

}  // namespace

std::size_t match(std::string_view pattern, std::string_view word) { return match_rest(pattern, word).value_or(0); }

void apply_motifs(std::span<const Motif> motifs, Parts& chain, const std::function<void(Part&)>& finish) {
  std::string word;
  for (const Part& part : chain) word += part.letter;
  Parts result;
  for (std::size_t i = 0, length = 0; i < chain.size(); i += std::max<std::size_t>(length, 1)) {
    length = 0;
    const auto motif = std::ranges::find_if(motifs, [&](const Motif& each) {
      length = match(each.pattern, std::string_view(word).substr(i));
      return length > 0;
    });
    if (motif == motifs.end()) {
      result.push_back(std::move(chain[i]));
      continue;
    }
    Part& whole = result.emplace_back(take_group(motif->letter, chain, i, i + length));
    const Strings names = split(motif->names, " ");
    auto name = names.begin();
    for (Part& inner : whole.parts) {
      if (inner.contents.kernels == 0 || inner.letter == 'G' || name == names.end()) continue;
      if (*name != "-") inner.name = *name;
      ++name;
    }
    if (finish) finish(whole);
    if (!motif->type.empty()) make_class(whole, std::string(motif->type));
  }
  chain = std::move(result);
}

}  // namespace nnferry::structure

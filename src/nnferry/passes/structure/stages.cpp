// Makes lists of a chain's parts: its stem, its stages and its head.

#include <algorithm>
#include <span>

#include "nnferry/passes/structure/steps.h"

namespace nnferry::structure {
namespace {

bool is_block(const Part& part) { return !part.type.empty() && !part.is_any("cpdulCPDUL"); }

Part list_of(Parts& parts, std::size_t first, std::size_t last, std::string name) {
  Part list = take_group('[', parts, first, last);
  list.is_list = true;
  list.name = std::move(name);
  return list;
}

/// Replaces each longest run of parts for which `belongs` holds by what `replace` appends.
template <typename Belongs, typename Replace>
void replace_runs(Parts& chain, const Belongs& belongs, const Replace& replace) {
  Parts result;
  for (std::size_t first = 0, last = 0; first < chain.size(); first = last) {
    while (last < chain.size() && belongs(chain[first], chain[last])) ++last;
    if (last == first) {
      result.push_back(std::move(chain[last++]));
    } else {
      replace(first, last, result);
    }
  }
  chain = std::move(result);
}

void move_out(Parts& chain, std::size_t first, std::size_t last, Parts& out) {
  for (; first < last; ++first) out.push_back(std::move(chain[first]));
}

int sum_of(std::span<const Part> parts, int Part::Contents::* field) {
  int sum = 0;
  for (const Part& part : parts) sum += part.contents.*field;
  return sum;
}

/// What stands before or between blocks, and is more than a list of layers, gets a class.
void wrap_transitions(Parts& chain, bool is_first) {
  const auto is_loose = [](const Part& /*first*/, const Part& part) { return !is_block(part); };
  replace_runs(chain, is_loose, [&](std::size_t first, std::size_t last, Parts& out) {
    const bool is_start = first == 0;
    // What only prepares the input is no part of the stem.
    for (; is_start && first < last && chain[first].contents.layers == 0; ++first)
      out.push_back(std::move(chain[first]));
    const std::span run = std::span(chain).subspan(first, last - first);
    if (last == chain.size() || (is_start && !is_first) || std::ranges::all_of(run, is_sequenceable) ||
        sum_of(run, &Part::Contents::layers) < 2 || sum_of(run, &Part::Contents::kernels) == 0)
      return move_out(chain, first, last, out);
    Part& whole = out.emplace_back(take_group('c', chain, first, last));
    whole.contents.is_strided |= whole.holds_any("l");  // It merges patches.
    make_class(whole, is_start && whole.holds_any("e") ? "Embeddings"
                      : is_start                       ? "Stem"
                      : whole.contents.is_strided      ? "Downsample"
                                                       : "Transition");
  });
}

/// A stage starts where the resolution falls.
Part stages_of(Parts& chain, std::size_t first, std::size_t last) {
  constexpr std::size_t kFewestBlocks = 6;
  std::vector<std::size_t> starts{first};
  std::size_t loose = first;  // Where the parts start that lead up to the next block.
  std::size_t blocks = 0;
  bool falls = false;
  for (std::size_t i = first; i < last; ++i) {
    falls |= chain[i].contents.is_strided;
    if (!is_block(chain[i])) continue;
    if (falls && loose > first) starts.push_back(loose);
    loose = i + 1;
    falls = false;
    ++blocks;
  }
  const bool are_layers = chain[first].type.ends_with("Layer");
  if (starts.size() < 2 || blocks < kFewestBlocks)
    return list_of(chain, first, last, chain[first].name == "lateral" ? "lateral" : are_layers ? "layers" : "blocks");
  starts.push_back(last);
  Parts stages;
  for (std::size_t i = 0; i + 1 < starts.size(); ++i) {
    stages.push_back(starts[i + 1] - starts[i] == 1 ? std::move(chain[starts[i]])
                                                    : list_of(chain, starts[i], starts[i + 1], ""));
  }
  return list_of(stages, 0, stages.size(), "stages");
}

bool has_own_name(const Part& part) {
  if (part.node == nullptr) return std::ranges::any_of(part.parts, has_own_name);
  const Strings words = part.contents.kernels > 0 ? source_words(*part.node) : Strings();
  return !words.empty() && is_telling(words.back());
}

/// Layers and activations in a row. A few read better as they are, the more so if the source has names for them.
void list_loose(Parts& chain, std::size_t first, std::size_t last, std::string name, Parts& out) {
  constexpr int kMostNamed = 6;
  const std::span run = std::span(chain).subspan(first, last - first);
  const int kernels = sum_of(run, &Part::Contents::kernels);
  const int fewest = !name.empty() ? 2 : std::ranges::any_of(run, has_own_name) ? kMostNamed + 1 : 3;
  if (kernels == 1 && !name.empty())
    std::ranges::find(run, 1, [](const Part& part) { return part.contents.kernels; })->name = name;
  if (kernels < fewest || run.size() == 1) return move_out(chain, first, last, out);
  Part& list = out.emplace_back(list_of(chain, first, last, std::move(name)));
  if (list.name.empty()) list.name = list.holds_any("cpdu") ? "features" : "mlp";
}

void stage_chain(Parts& chain, bool is_first, bool has_sequentials) {
  wrap_transitions(chain, is_first);
  if (!has_sequentials) return list_runs(chain);
  const auto belongs = [](const Part& /*first*/, const Part& part) { return is_sequenceable(part); };
  replace_runs(chain, belongs, [&](std::size_t first, std::size_t last, Parts& out) {
    std::size_t begin = first;
    std::size_t end = last;
    while (begin < last && !is_block(chain[begin])) ++begin;
    while (end > begin && !is_block(chain[end - 1])) --end;
    if (begin == end) return list_loose(chain, first, last, "", out);
    const bool has_stem = is_first && sum_of(out, &Part::Contents::kernels) == 0;
    if (has_stem) list_loose(chain, first, begin, "stem", out);
    if (!has_stem) begin = first;
    const auto is_first_again = [&](const Part& part) {
      return part.contents.weights == chain[begin].contents.weights;
    };
    if (std::ranges::all_of(std::span(chain).subspan(begin, end - begin), is_first_again)) {
      move_out(chain, begin, end, out);
    } else {
      out.push_back(stages_of(chain, begin, end));
    }
    list_loose(chain, end, last, "", out);
  });
}

}  // namespace

void list_runs(Parts& chain) {
  const auto belongs = [](const Part& first, const Part& part) { return is_block(part) && part.type == first.type; };
  replace_runs(chain, belongs, [&](std::size_t first, std::size_t last, Parts& out) {
    out.push_back(last - first == 1 ? std::move(chain[first]) : list_of(chain, first, last, "blocks"));
  });
}

void find_stages(Parts& parts, bool has_stem, bool has_sequentials) {
  std::vector<Chain> chains = to_chains(std::move(parts));
  bool is_first = has_stem;
  for (Chain& chain : chains) {
    const bool has_kernels = chain.kernels() > 0;
    stage_chain(chain.parts, is_first, has_sequentials);
    Part& end = chain.parts.back();
    if (&chain == &chains.back() && !is_first && end.name == "features") end.name = "head";
    is_first = is_first && !has_kernels;
  }
  parts = from_chains(std::move(chains));
}

}  // namespace nnferry::structure

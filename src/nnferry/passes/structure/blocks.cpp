// Says what each region and each run of parts is. These are the letters of blocks:
//
//     R T V F a residual: any; around attention; around another mixer of positions; around a feed-forward network
//     G       a gate
//     K S     concatenated branches: any, and those that split their input first
//     J       concatenated branches: the input and a long way round
//     E H N   concatenated branches: a pointwise and a spatial one; the input and its depthwise; the input and more
//     A M Z   attention, a feed-forward network, a separable convolution
//     B       any other block

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "nnferry/passes/structure/motifs.h"
#include "nnferry/passes/structure/steps.h"

namespace nnferry::structure {
namespace {

constexpr std::string_view kUnits = "cpdulCPDUL";

constexpr auto kFirstBlocks = std::to_array<Motif>({
    {"[lp][mtxsqn]*w[mtxsqa]*[lpLP]", 'A', "", "qkv proj"},
    {"[Ww][mtxsqan]*[lpLP]", 'A'},
    {"[pPcC]Hm?", 'B', "GhostConv", "primary"},
});

/// Elsewhere, two layers in a row are just that.
constexpr auto kInsideResiduals = std::to_array<Motif>({
    {"L[mnxs]*l", 'M', "FeedForward", "fc1 fc2"},
    {"l[mn]*a[mn]*l", 'M', "FeedForward", "fc1 fc2"},
    {"P[nxs]*p", 'M', "FeedForward", "fc1 fc2"},
    {"l[mt]*[dD][mt]*a?l", 'M', "FeedForward", "fc1 depthwise fc2"},
    {"h[mn]*[lp]", 'M', "FeedForward", "- down"},
    {"[lL][mn]*[xG][mn]*l", 'M', "FeedForward", "fc1 fc2"},
});

constexpr auto kBlocks = std::to_array<Motif>({
    {"FTVFn?", 'B', "ConformerLayer"},
    {"T[TV]?[TV]?F", 'B', "TransformerLayer"},
    {"T[mt]*[dV]?[mt]*Fm?", 'B', "TransformerLayer"},
    {"[Vd]G?F", 'B', "MixerLayer"},
    {"V[mt][mt]?Fm?", 'B', "MixerLayer"},
    {"PE", 'B', "Fire", "squeeze"},
    {"PyP", 'B', "PyramidPooling", "reduce fuse"},
    {"PSP", 'B', "CrossStage", "expand - fuse"},
    {"[KS]mtm", 'B', "ShuffleUnit"},
    {"Kn?a?[Pp]G?", 'B', "", "- fuse"},
    {"J[PpC]", 'B', "", "- fuse"},
    {"P[Dd]a?G?a?p", 'B', "InvertedResidual", "expand depthwise project"},
    {"dPDp", 'B', "InvertedResidual", "mix expand depthwise project"},
    {"[Dd]a?G?a?[Pp]", 'Z', "SeparableConv", "depthwise pointwise"},
    {"p[Dd]", 'Z', "PointwiseDepthwise", "pointwise depthwise"},
});

/// By the letters of the main branch, without its norms, activations and moves.
constexpr auto kResiduals = std::to_array<Motif>({
    {"[Cc]G?[Cc]G?", 'R', "BasicBlock"},
    {"[Pp][CcZ]G?[Pp]?G?", 'R', "Bottleneck"},
    {"CG?p", 'R', "FusedInvertedResidual"},
    {"[dD]MG?", 'R', "DepthwiseMlpBlock"},
    {"ZZ*", 'R', "SeparableBlock"},
    {"A", 'R', "AttentionBlock"},
    {"M", 'R', "FeedForwardBlock"},
    {"G", 'R', "ResidualGate"},
    {"BZ?d?G?B", 'R', "Bottleneck"},
    {"[BRTVF][BRTVF][BRTVF]*[cC]?", 'R', "ResidualGroup"},
});

std::string without(std::string word, std::string_view letters) {
  std::erase_if(word, [&](char letter) { return letters.find(letter) != std::string_view::npos; });
  return word;
}

char first_letter(const Part& part) { return part.node != nullptr ? part.letter : first_letter(part.parts.front()); }

/// Lets its parent hold the contents of each block in it that has one of these letters.
void dissolve(Part& whole, std::string_view letters) {
  for (Part* member : members_of(whole)) {
    if (member->is_any(letters)) member->type.clear();
  }
}

void name_kernels(Part& whole, const Strings& names) {
  std::vector<Part*> units;
  const std::function<void(Part&)> collect = [&](Part& part) {
    if (part.is_any(kUnits) || part.is_module()) return units.push_back(&part);
    std::ranges::for_each(part.parts, collect);
  };
  std::ranges::for_each(whole.parts, collect);
  for (std::size_t i = 0; units.size() == names.size() && i < units.size(); ++i) units[i]->name = names[i];
}

/// A list of one block, like those that other modules of its holder's class have.
void make_list(Part& block) {
  Parts only;
  only.push_back(std::move(block));
  block = group('[', std::move(only));
  block.sources = block.parts[0].sources;
  block.is_list = true;
  block.name = "blocks";
}

/// Equal residuals then read alike, whichever operand their exporter put first.
void put_shortcut_first(Node& sum, const Part& main) {
  if (sum.is("Add") && sum.input(0)->producer() == &last_node(main)) sum.set_inputs({sum.input(1), sum.input(0)});
}

class Blocks {
 public:
  explicit Blocks(const Parts& parts) {
    int convolutions = 0;
    int norms = 0;
    const std::function<void(const Part&)> count = [&](const Part& part) {
      convolutions += part.node != nullptr && part.is_any("cpd") ? 1 : 0;
      norms += part.node != nullptr && part.letter == 'n' ? 1 : 0;
      std::ranges::for_each(part.parts, count);
    };
    std::ranges::for_each(parts, count);
    // Where an exporter has folded most norms away, the blocks with one and those without should stay alike.
    has_unit_classes_ = 3 * norms >= 2 * convolutions;
  }

  void run(Parts& parts) {
    std::vector<Chain> chains = prepare(std::move(parts));
    for (Chain& chain : chains) find_motifs(chain.parts, false);
    find_double_convolutions(chains);
    parts = from_chains(std::move(chains));
  }

 private:
  /// Where many chains have nothing else, as in a U-Net, two convolutions in a row are a block.
  static void find_double_convolutions(std::vector<Chain>& chains) {
    constexpr int kFewest = 4;
    constexpr std::array kDouble{Motif{"CC", 'B', "DoubleConv"}};
    const auto is_double = [](const Chain& chain) { return without(chain.word(), "oiuUpPmxsaf") == "CC"; };
    if (std::ranges::count_if(chains, is_double) < kFewest) return;
    for (Chain& chain : chains) {
      if (is_double(chain)) apply_motifs(kDouble, chain.parts);
    }
  }

  /// The chains, with every region in them looked at, and every layer in its unit.
  std::vector<Chain> prepare(Parts parts) {
    for (Part& part : parts) {
      if (part.letter == '(') look_at_region(part);
      if (part.node == nullptr) continue;
      for (Part& graph : part.parts) {
        run(graph.parts);
        tally(graph);
      }
    }
    std::vector<Chain> chains = to_chains(std::move(parts));
    constexpr std::array kUnit{Motif{"z?[cpdul][qs]*n?[qs]*aq*s?s?", 'C'}, Motif{"z?[cpdul][qs]*n?[qs]*", 'c'}};
    constexpr std::array kNormOfChannels{Motif{"tnt", 'n'}};
    for (Chain& chain : chains) {
      apply_motifs(kUnit, chain.parts, [this](Part& unit) { finish_unit(unit); });
      apply_motifs(kNormOfChannels, chain.parts);
    }
    return chains;
  }

  void finish_unit(Part& unit) const {
    const bool is_activated = unit.letter == 'C';
    const char layer = unit.parts[unit.parts[0].letter == 'z' ? 1 : 0].letter;
    unit.letter = is_activated ? static_cast<char>(layer - 'a' + 'A') : layer;
    const auto is_learned = [](const Part& part) { return part.letter == 's' && part.contents.weights != 0; };
    const bool has_norm = unit.holds_any("n");
    if (layer == 'l' || unit.contents.kernels > 1 ||
        (has_norm ? !has_unit_classes_ : std::ranges::count_if(unit.parts, is_learned) < 2))
      return;
    if (has_norm && unit.contents.layers < 2) return;
    unit.type =
        fmt::format("{}{}{}", layer == 'u' ? "Deconv" : "Conv", has_norm ? "Norm" : "Scale", is_activated ? "Act" : "");
  }

  void find_motifs(Parts& chain, bool is_residual) {
    close_residuals(chain);
    apply_motifs(kFirstBlocks, chain,
                 [](Part& whole) { whole.letter == 'A' ? finish_attention(whole) : dissolve_region(whole.parts[1]); });
    if (is_residual) apply_motifs(kInsideResiduals, chain);
    apply_motifs(kBlocks, chain, finish_block);
    std::vector<Motif> known;
    for (const auto& [word, kind] : shortcutless_) {
      if (kind.count > 1 && !is_residual) known.push_back({word, 'B', kind.type});
    }
    std::ranges::stable_sort(known, std::greater(), [](const Motif& each) { return each.pattern.size(); });
    apply_motifs(known, chain);
    find_repeats(chain);
  }

  static void finish_attention(Part& whole) {
    whole.parts.back().name = "proj";
    // Its keys and values come from elsewhere.
    const auto core = std::ranges::find(whole.parts, 'w', &Part::letter);
    const bool crosses = core != whole.parts.begin() && core != whole.parts.end() && core->contents.kernels > 0;
    if (crosses) {
      whole.parts[0].name = "query";
      name_kernels(*core, {"key", "value"});
      name_kernels(*core, {"key_value"});
    }
    whole.name = crosses ? "cross_attention" : "";
    make_class(whole, crosses ? "CrossAttention" : "Attention");
  }

  static void finish_block(Part& whole) {
    // The residuals of a layer, and the branches of a block, are no modules of their own.
    for (Part& inner : whole.parts) {
      if (inner.is_any("TVFKSEJ") && inner.type != "ParallelConv") dissolve_region(inner);
    }

    if (whole.parts.back().letter == 'm' && whole.parts[0].is_any("KS")) dissolve(whole, "Z");
    if (whole.parts[0].is_any("KJ") && whole.parts.back().is_any("PpCG")) {
      const auto is_block = [](const Part* member) { return member->is_any("RB") || member->letter == '['; };
      make_class(whole, std::ranges::any_of(members_of(whole), is_block) ? "CrossStage" : "MultiBranch");
    }
    if (whole.type != "CrossStage" && (whole.parts.size() != 3 || whole.parts[1].letter != 'S')) return;
    const std::vector<Part*> members = members_of(whole);
    const auto is_block = [](const Part* member) { return member->is_any("RB") && !member->type.empty(); };
    for (Part* member : members) {
      if (member->name == "branch") member->name = "bypass";
    }
    if (std::ranges::count_if(members, is_block) == 1) make_list(**std::ranges::find_if(members, is_block));
  }

  /// Takes its class away. A block in it that gave up its own gets that back.
  static void dissolve_region(Part& region) {
    region.type.clear();
    for (Part& inner : region.parts) {
      if (!inner.former_type.empty()) inner.type = std::exchange(inner.former_type, {});
    }
  }

  /// A residual takes the activation or the norm after its sum, or, if norms come first in this network, before it.
  void close_residuals(Parts& chain) const {
    const auto finish = [](Part& whole) {
      Part& residual = *std::ranges::find_if(whole.parts, [](const Part& part) { return part.is_any("RTVF"); });
      whole.letter = residual.letter;
      const std::string type = std::exchange(residual.type, {});
      whole.type = whole.contents.layers < 2 ? "" : type.empty() ? "ResidualBlock" : type;
      // One level, so that what comes next finds the branch's parts where it looks for them.
      Parts flat;
      for (Part& inner : whole.parts) {
        std::ranges::move(&inner == &residual ? std::span(inner.parts) : std::span(&inner, 1),
                          std::back_inserter(flat));
      }
      whole.parts = std::move(flat);
    };
    Parts result;
    for (std::size_t i = 0; i < chain.size();) {
      std::string word;
      for (std::size_t j = i; j < std::min(i + 6, chain.size()); ++j) word += chain[j].letter;
      const bool starts_with_norm = first_letter(chain[i]) == 'n';
      std::size_t length = has_preactivation_ ? match("naR", word) : 0;
      if (length == 0 && !starts_with_norm) length = match("[RTVF]q*aq*", word);
      if (length == 0 && !chain[i].holds_any("n")) length = match("[RTVF]q*n", word);
      if (length == 0) {
        result.push_back(std::move(chain[i++]));
        continue;
      }
      finish(result.emplace_back(take_group('R', chain, i, i + length)));
      i += length;
    }
    chain = std::move(result);
  }

  /// Any other run that comes several times in a row, unless a plain list would do for it.
  static void find_repeats(Parts& chain) {
    constexpr std::size_t kLongest = 16;
    Parts result;
    for (std::size_t i = 0; i < chain.size();) {
      std::size_t period = 2;
      std::size_t count = 0;
      for (; chain[i].contents.layers > 0 && period <= kLongest; ++period) {
        if (!is_worth_a_class(std::span(chain).subspan(i, std::min(period, chain.size() - i)))) continue;
        std::size_t end = i + period;
        while (end < chain.size() && chain[end].contents.form == chain[end - period].contents.form) ++end;
        count = (end - i) / period;
        if (count >= (period > 3 || chain[i].is_any("RTV") ? 2 : 3)) break;
        count = 0;
      }
      if (count == 0) result.push_back(std::move(chain[i++]));
      for (; count > 0; --count, i += period) {
        Part& block = result.emplace_back(take_group('B', chain, i, i + period));
        make_class(block, block.holds_any("r")     ? "RecurrentBlock"
                          : block.holds_any("ui")  ? "UpBlock"
                          : block.holds_any("cpd") ? "ConvBlock"
                                                   : "LinearBlock");
      }
    }
    chain = std::move(result);
  }

  /// A run in which the resolution falls, or a block comes twice, is a stage.
  static bool is_worth_a_class(std::span<const Part> run) {
    int layers = 0;
    std::set<std::string_view> types;
    for (const Part& part : run) {
      layers += part.contents.layers;
      if (part.is_any("RTVFB") && !part.type.empty() && !types.insert(part.type).second) return false;
    }
    if (!types.empty() && std::ranges::any_of(run, [](const Part& part) { return part.contents.is_strided; }))
      return false;
    const bool alternates = run.size() == 2 && run[0].is_any("RTV") && run[1].is_any("RF") && types.size() == 2;
    return alternates || (layers >= 2 && !std::ranges::all_of(run, is_sequenceable));
  }

  void look_at_region(Part& region) {
    const Node& join = last_node(region);
    std::vector<Chain> chains = prepare(std::move(region.parts));
    const bool has_shortcut = std::ranges::count(chains.back().sources, kOutside) > 0;
    const bool is_sum = is_any(&join, {"Add", "Sum"});
    if (region.holds_any("wf") && (join.op.ends_with("Attention") || is_any(&join, {"MatMul", "Einsum"}))) {
      look_at_attention(region, std::move(chains));
    } else if (region.contents.layers == 0 || is_any(&join, {"MatMul", "Einsum"})) {
      region.parts = from_chains(std::move(chains));
      region.letter = letter_without_layers(region, join);
    } else if (is_sum && chains.size() > 1) {
      look_at_sum(region, std::move(chains), has_shortcut);
    } else if (join.is("Mul")) {
      look_at_product(region, std::move(chains), has_shortcut);
    } else {
      look_at_branches(region, std::move(chains), has_shortcut);
    }
    tally(region);
  }

  static char letter_without_layers(const Part& region, const Node& join) {
    if (region.contents.layers > 0) return 'x';
    if (join.is("Concat")) return region.holds_any("o") ? 'y' : 'x';
    if (region.holds_any("g")) return region.holds_any("a") ? 'x' : 'n';
    return region.holds_any("a") && !region.holds_any("mtio") ? 'a' : 'x';
  }

  static void look_at_attention(Part& region, std::vector<Chain> chains) {
    const bool projects = std::ranges::any_of(chains, [](const Chain& chain) {
      const auto first = std::ranges::find_if(chain.parts, [](const Part& part) { return !part.is_any("mtqsn"); });
      return chain.sources == std::vector{kOutside} && first != chain.parts.end() && first->contents.kernels > 0;
    });
    region.parts = from_chains(std::move(chains));
    region.letter = projects ? 'W' : 'w';
    if (!projects) return;
    name_kernels(region, {"query", "key", "value"});
    name_kernels(region, {"query", "key_value"});
  }

  void look_at_sum(Part& region, std::vector<Chain> chains, bool has_shortcut) {
    Node& sum = last_node(chains.back().parts.back());
    const bool is_pair = chains.size() == (has_shortcut ? 2 : 3);
    bool is_parallel = !has_shortcut && is_pair && chains[0].kernels() == chains[1].kernels();
    for (Chain& chain : chains) {
      find_motifs(chain.parts, true);
      // Three terms are added in two steps.
      Part& only = chain.parts[0];
      const bool is_term = chain.parts.size() == 1 && only.is_any("RTVF") && is(&last_node(only), "Add");
      if (is_term && only.contents.kernels <= 8 && !only.holds_any("a")) {
        only.type.clear();
        is_parallel = true;
      }
    }
    Chain& main = chains[0];
    const std::string word = without(main.word(), "namtisqzx");
    const bool starts_with_norm = without(main.word(), "tm").starts_with('n');
    const bool is_preactivated = main.word().starts_with("na");
    has_preactivation_ |= is_preactivated;
    const auto* known = std::ranges::find_if(
        kResiduals, [&](const Motif& each) { return !word.empty() && match(each.pattern, word) == word.size(); });
    std::string type(known != kResiduals.end() && is_pair ? known->type : "ResidualBlock");
    // A block with a shortcut is the class that it would be without.
    if (is_pair && (word == "B" || word == "Z")) {
      Part& block = *std::ranges::find_if(main.parts, [](const Part& part) { return part.is_any("BZ"); });
      if (block.type == "InvertedResidual" || block.letter == 'Z') type = std::exchange(block.type, {});
    } else if (is_pair && !is_parallel && word.size() > 1 && without(main.word(), "cpdCPDGZ").empty() &&
               !is_activated(sum)) {
      ++shortcutless_.try_emplace(main.word(), Kind{type}).first->second.count;
    }
    if (is_pair && !has_shortcut && !is_parallel) name_shortcut(chains[1].parts);
    if (is_pair && !is_parallel) put_shortcut_first(sum, main.parts.back());
    // With a transposition around them, linear layers mix positions.
    const bool is_feed_forward =
        (word == "M" && (main.word().find('t') == std::string::npos || !region.holds_any("l"))) || word == "dM";
    const bool attends = region.holds_any("wf") && !is_preactivated && word.find('G') == std::string::npos;
    const bool mixes =
        word == "M" || !region.holds_any("cpul") || (!is_preactivated && (starts_with_norm || main.kernels() <= 1));
    region.letter = is_feed_forward ? 'F' : attends ? 'T' : mixes ? 'V' : 'R';
    if ((!is_pair || is_parallel) && region.holds_any("cpul")) region.letter = 'R';
    if (type == "ResidualGroup") {
      region.letter = 'R';
      list_runs(main.parts);
    } else if (region.is_any("TV") && is_pair && !is_parallel && starts_with_norm && word.size() > 1) {
      wrap_mixer(main.parts, attends ? "Attention" : "TokenMixer");
    }
    region.parts = from_chains(std::move(chains));
    make_class(region, !is_parallel ? type : region.holds_any("l") ? "ParallelLinear" : "ParallelConv");
  }

  static bool is_activated(const Node& sum) {
    Node* user = sum.output()->sole_user();
    return user != nullptr && leaf(*user, [](const Value*) { return true; }).letter == 'a';
  }

  static void wrap_mixer(Parts& chain, std::string type) {
    if (Part* mixer = group_kernels(chain, 'A')) {
      mixer->name = type == "Attention" ? "attention" : "mixer";
      make_class(*mixer, std::move(type));
    }
  }

  static void name_shortcut(Parts& chain) {
    for (Part& part : chain) {
      if (part.contents.kernels > 0) part.name = "shortcut";
    }
  }

  static void look_at_product(Part& region, std::vector<Chain> chains, bool has_shortcut) {
    const bool is_pair = chains.size() == 3 && chains[0].kernels() == 1 && chains[1].kernels() == 1;
    const bool is_first_gated = chains[0].word().find_first_of("LPCa") != std::string::npos;
    region.parts = from_chains(std::move(chains));
    region.letter = is_pair ? 'h' : 'G';
    if (is_pair) return name_kernels(region, is_first_gated ? Strings{"gate", "up"} : Strings{"up", "gate"});
    const bool squeezes = has_shortcut && region.holds_any("go");
    if (squeezes) name_kernels(region, {"reduce", "expand"});
    if (region.contents.kernels == 1) name_kernels(region, {"gate"});
    region.name = "gate";
    if (region.contents.kernels > 1 && has_shortcut) make_class(region, squeezes ? "SqueezeExcite" : "Gate");
  }

  void look_at_branches(Part& region, std::vector<Chain> chains, bool has_shortcut) {
    const bool is_concat = is(&last_node(chains.back().parts.back()), "Concat");
    const bool splits = first_letter(chains[0].parts[0]) == 'm';
    std::string words;
    for (Chain& chain : chains) {
      find_motifs(chain.parts, false);
      words += without(chain.word(), "x") + ' ';
    }
    region.letter = !is_concat ? 'B' : splits ? 'S' : words == "P C  " ? 'E' : 'K';
    if (is_concat && has_shortcut && chains.size() == 2) {
      const bool is_short = chains[0].kernels() <= 3 && words.find_first_of("RTVF") == std::string::npos;
      region.letter = words == "D  " || words == "d  " ? 'H' : is_short ? 'N' : 'J';
    }
    const auto layered = std::ranges::count_if(chains, [](const Chain& chain) { return chain.kernels() > 0; });
    // A sum with a part of the channels.
    const bool is_partial = region.letter == 'K' && layered == 1 && !has_shortcut && !region.holds_any("o");
    if (is_partial) region.letter = 'B';
    // Convolutions of one kind side by side, each on its share of the channels, act as one layer.
    const std::string kinds = without(words, "m ");
    const bool is_layer = region.letter == 'S' && layered > 1 &&
                          (kinds == std::string(layered, 'd') || kinds == std::string(layered, 'p'));
    if (is_layer) region.letter = kinds[0];
    for (Chain& chain : chains) {
      list_runs(chain.parts);
      const bool is_plain = std::ranges::all_of(chain.parts, [](const Part& part) {
        return part.is_any("oazn") || part.is_any(kUnits) ? is_sequenceable(part) : false;
      });
      if (region.letter != 'K' || chain.kernels() == 0) continue;
      if (is_plain && chain.kernels() > 1) {
        chain.parts = {take_group('b', chain.parts, 0, chain.parts.size())};
        chain.parts[0].is_list = true;
      }
      if (is_plain)
        std::ranges::find_if(chain.parts, [](const Part& part) { return part.contents.kernels > 0; })->name = "branch";
    }
    region.parts = from_chains(std::move(chains));
    if (region.letter == 'E') name_kernels(region, {"expand1x1", "expand3x3"});
    if (region.letter == 'H') name_kernels(region, {"cheap"});
    tally(region);
    make_class(region, is_layer               ? "SplitConv"
                       : is_partial           ? "PartialResidual"
                       : region.letter == 'N' ? "DenseLayer"
                       : is_concat            ? "MultiBranch"
                                              : "Branches");
  }

  struct Kind {
    std::string type;
    int count = 0;
  };

  bool has_unit_classes_ = false;
  bool has_preactivation_ = false;
  std::map<std::string, Kind> shortcutless_;  ///< By the word of each residual's main branch.
};

}  // namespace

void find_blocks(Parts& parts) { Blocks(parts).run(parts); }

}  // namespace nnferry::structure

// Divides a whole network: what prepares its input, its backbone, its neck, its heads, and what decodes their results.

#include <algorithm>
#include <map>
#include <ranges>
#include <unordered_map>

#include "nnferry/passes/structure/steps.h"

namespace nnferry::structure {
namespace {

/// Finding dominators is quadratic at worst, and no network has so many parts outside its blocks.
constexpr std::size_t kMostParts = 4096;
/// So many nodes without a layer are a step of their own.
constexpr int kFewestNodes = 16;
/// So many chains are too many for one `forward`.
constexpr int kFewestChains = 8;

const Node& last_kernel(const Parts& parts) {
  const Part& last =
      *std::find_if(parts.rbegin(), parts.rend(), [](const Part& part) { return part.contents.kernels > 0; });
  return last.node != nullptr ? *last.node : last_kernel(last.parts);
}

class Sections {
 public:
  explicit Sections(Parts parts) : parts_(std::move(parts)), readers_(parts_.size()), sections_(parts_.size(), kNone) {
    for (int i = 0; i < size(); ++i) {
      for (const int source : parts_[i].sources) {
        if (source != kOutside) readers_[source].push_back(i);
      }
    }
    leads_to_layer_.resize(parts_.size());
    for (int i = size() - 1; i >= 0; --i) {
      leads_to_layer_[i] = parts_[i].contents.kernels > 0 ||
                           std::ranges::any_of(readers_[i], [this](int reader) { return leads_to_layer_[reader]; });
    }
  }

  Parts run(bool has_sequentials) {
    find_preprocessing();
    if (parts_.size() <= kMostParts) find_heads();
    find_backbone_and_neck();
    claim("Postprocess", "postprocess", kFewestNodes, [this](int i) { return !leads_to_layer_[i]; });
    return assemble(has_sequentials);
  }

 private:
  static constexpr int kNone = -1;
  struct Section {
    std::string type;
    std::string name;
  };

  [[nodiscard]] int size() const { return static_cast<int>(parts_.size()); }

  /// Makes a section of the free parts that belong, unless they have too few nodes or are all that there is.
  template <typename Belongs>
  void claim(std::string type, std::string name, int fewest_nodes, const Belongs& belongs) {
    std::vector<int> members;
    int nodes = 0;
    for (int i = 0; i < size(); ++i) {
      if (sections_[i] != kNone || !belongs(i)) continue;
      members.push_back(i);
      nodes += parts_[i].contents.nodes;
    }
    if (nodes < fewest_nodes || members.size() == parts_.size()) return;
    for (const int i : members) sections_[i] = static_cast<int>(kinds_.size());
    kinds_.push_back({std::move(type), std::move(name)});
  }

  void find_preprocessing() {
    std::vector<bool> is_raw(parts_.size());
    for (int i = 0; i < size(); ++i) {
      is_raw[i] =
          parts_[i].contents.layers == 0 && leads_to_layer_[i] &&
          std::ranges::all_of(parts_[i].sources, [&](int source) { return source == kOutside || is_raw[source]; });
    }
    claim("Preprocess", "preprocess", kFewestNodes, [&](int i) { return is_raw[i]; });
  }

  /// A head is all that one value alone leads to, with no layer after it. Only those that come more than once count.
  void find_heads() {
    // The last place stands for the inputs.
    std::vector<int> dominators(parts_.size() + 1, size());
    std::vector<int> depths(parts_.size() + 1);
    for (int i = 0; i < size(); ++i) {
      int joint = kNone;
      for (int other : parts_[i].sources) {
        other = other == kOutside ? size() : other;
        while (joint != kNone && joint != other) {
          int& deeper = depths[joint] > depths[other] ? joint : other;
          deeper = dominators[deeper];
        }
        joint = other;
      }
      dominators[i] = joint == kNone ? size() : joint;
      depths[i] = depths[dominators[i]] + 1;
    }
    struct Subtree {
      std::uint64_t form = 0;
      int kernels = 0;
      bool is_strided = false;
      bool is_shared = false;  ///< It has a layer whose weights are used elsewhere too.
    };
    std::unordered_map<std::uint64_t, int> uses;
    for (const Part& part : parts_) ++uses[part.contents.weights];
    const auto is_shared = [&](int i) {
      return parts_[i].contents.weights != 0 && uses[parts_[i].contents.weights] > 1;
    };
    std::vector<int> escapes = depths;  // The least depth that dominates every layer after its subtree.
    std::vector<Subtree> subtrees(parts_.size() + 1);
    std::vector<Subtree> heads(parts_.size() + 1);
    std::vector<bool> is_terminal(parts_.size());
    for (int i = size() - 1; i >= 0; --i) {
      for (const int reader : readers_[i]) {
        if (leads_to_layer_[reader]) escapes[i] = std::min(escapes[i], depths[dominators[reader]]);
      }
      const Subtree own{mix(subtrees[i].form, parts_[i].contents.form),
                        subtrees[i].kernels + parts_[i].contents.kernels,
                        subtrees[i].is_strided || parts_[i].contents.is_strided, subtrees[i].is_shared || is_shared(i)};
      const auto add = [&](Subtree& sum) {
        sum = {sum.form + own.form, sum.kernels + own.kernels, sum.is_strided || own.is_strided,
               sum.is_shared || own.is_shared};
      };
      // Where the resolution falls again, the trunk goes on.
      is_terminal[i] = escapes[i] >= depths[i] && own.kernels > 0 && !own.is_strided && own.is_shared == is_shared(i);
      add(subtrees[dominators[i]]);
      if (is_terminal[i]) add(heads[dominators[i]]);
      escapes[dominators[i]] = std::min(escapes[dominators[i]], escapes[i]);
    }
    std::map<std::uint64_t, int> counts;
    for (int i = 0; i < size(); ++i) counts[heads[i].form] += heads[i].kernels > 1 ? 1 : 0;
    std::vector<int> starts(parts_.size() + 1, kNone);
    std::vector<bool> is_again(parts_.size());
    for (int i = 0; i < size(); ++i) {
      const int above = dominators[i];
      if (above != size() && sections_[above] != kNone && kinds_[sections_[above]].type == "Head") {
        // What follows the layers of a head that is called again may differ in its sizes.
        is_again[i] = is_again[above];
        if (!is_again[i] || leads_to_layer_[i]) sections_[i] = sections_[above];
      } else if (above != size() && is_terminal[i] && counts[heads[above].form] > 1) {
        if (starts[above] == kNone) {
          starts[above] = static_cast<int>(kinds_.size());
          kinds_.push_back({"Head", "head"});
        }
        sections_[i] = starts[above];
        is_again[i] = heads[above].is_shared;
      }
    }
  }

  /// The backbone is the longest way from the input on which nothing joins, up to the last block of its last stage.
  void find_backbone_and_neck() {
    std::vector<int> strides(parts_.size());  // On the best way from here on.
    std::vector<int> next(parts_.size(), kNone);
    const auto is_free = [this](int i) { return sections_[i] == kNone && leads_to_layer_[i]; };
    int chains = 0;
    int first = kNone;
    for (int i = size() - 1; i >= 0; --i) {
      if (!is_free(i)) continue;
      chains += parts_[i].sources.size() > 1 || readers_[i].size() > 1 ? 1 : 0;
      for (const int reader : readers_[i]) {
        if (!is_free(reader) || parts_[reader].sources.size() > 1) continue;
        const bool goes_on = strides[reader] > 0 || (readers_[i].size() == 1 && parts_[reader].is_module());
        if (goes_on && (next[i] == kNone || strides[reader] > strides[next[i]])) next[i] = reader;
      }
      strides[i] = (parts_[i].contents.is_strided ? 1 : 0) + (next[i] != kNone ? strides[next[i]] : 0);
      if (first == kNone || strides[i] >= strides[first]) first = i;
    }
    if (first == kNone || strides[first] < 2) return;
    std::vector<bool> is_trunk(parts_.size());
    int taps = 0;
    for (int i = first; i != kNone; i = next[i]) {
      is_trunk[i] = true;
      taps += readers_[i].size() > 1 && next[i] != kNone ? 1 : 0;
    }
    const bool has_heads = std::ranges::count(kinds_, "Head", &Section::type) > 0;
    if (taps == 0 || (chains < kFewestChains && !has_heads)) return;
    claim("Backbone", "backbone", 1, [&](int i) { return is_trunk[i]; });
    std::vector<bool> is_after = is_trunk;
    for (int i = 0; i < size(); ++i) {
      is_after[i] = is_after[i] || std::ranges::any_of(parts_[i].sources, [&](int source) {
                      return source != kOutside && is_after[source];
                    });
    }
    int kernels = 0;
    for (int i = 0; i < size(); ++i) kernels += is_free(i) && is_after[i] ? parts_[i].contents.kernels : 0;
    if (kernels < 4) return;
    claim(has_heads ? "Neck" : "Decoder", has_heads ? "neck" : "decoder", 1,
          [&](int i) { return leads_to_layer_[i] && is_after[i]; });
  }

  /// The parts of one section, or of none, as siblings.
  Parts take(int section) {
    std::map<int, int> positions;
    Parts own;
    for (int i = 0; i < size(); ++i) {
      if (sections_[i] != section) continue;
      Part& part = own.emplace_back(std::move(parts_[i]));
      for (int& source : part.sources) source = positions.contains(source) ? positions[source] : kOutside;
      part.is_output |= std::ranges::any_of(readers_[i], [&](int reader) { return sections_[reader] != section; });
      positions[i] = static_cast<int>(own.size()) - 1;
    }
    return own;
  }

  /// The order of sections and loose parts need not be one in which they can run: the nodes are sorted afterwards.
  Parts assemble(bool has_sequentials) {
    const bool has_backbone = std::ranges::count(kinds_, "Backbone", &Section::type) > 0;
    Parts before;
    Parts after;
    for (int section = 0; section < std::ssize(kinds_); ++section) {
      const Section& kind = kinds_[section];
      Parts own = take(section);
      if (kind.type == "Head") name_branches(own, true);
      if (kind.type == "Neck" || kind.type == "Decoder") name_links(own);
      if (kind.type != "Head") find_stages(own, kind.type == "Backbone", has_sequentials);
      if (kind.type == "Backbone") name_stages(own);
      Part whole = group('B', std::move(own));
      make_class(whole, kind.type);
      whole.type = kind.type;
      whole.name = kind.name;
      (kind.type == "Head" || kind.type == "Postprocess" ? after : before).push_back(std::move(whole));
    }
    Parts loose = take(kNone);
    find_stages(loose, !has_backbone, has_sequentials);
    for (Parts* rest : {&loose, &after}) std::ranges::move(*rest, std::back_inserter(before));
    return before;
  }

  static void name_links(Parts& neck) {
    for (Part& part : neck) {
      if (!part.is_any("cpdCPDZ")) continue;
      if (part.is_any("pP") && part.sources == std::vector{kOutside}) part.name = "lateral";
      if (part.contents.is_strided) part.name = "downsample";
    }
  }

  /// The layers of each chain are one member, which is called after its result if that is known.
  static void name_branches(Parts& head, bool is_whole) {
    std::vector<Chain> chains = to_chains(std::move(head));
    const auto has_kernel = [](const Part& part) { return part.contents.kernels > 0; };
    for (Chain& chain : chains) {
      Parts after;
      // Branches that end in a concatenation are the head's own.
      const auto last = std::ranges::find_if(chain.parts | std::views::reverse, has_kernel).base();
      if (is_whole && chains.size() == 1 && last != chain.parts.begin() && last[-1].letter == 'K') {
        last[-1].type.clear();
        name_branches(last[-1].parts, false);
        std::move(last - 1, chain.parts.end(), std::back_inserter(after));
        chain.parts.erase(last - 1, chain.parts.end());
      }
      const int position = static_cast<int>(&chain - chains.data());
      const auto reads_it = [&](const Chain& other) {
        return other.kernels() > 0 && std::ranges::count(other.sources, position) > 0;
      };
      const bool is_shared = !after.empty() || std::ranges::any_of(chains, reads_it);
      const std::string word = chain.kernels() == 0 || is_shared ? "" : result_word(last_kernel(chain.parts));
      if (Part* layers = group_kernels(chain.parts, 'b')) {
        layers->is_list |= layers->letter == 'b' && is_sequenceable(*layers);
        layers->name = !word.empty() ? word : !is_shared ? "branch" : is_whole ? "stem" : "tower";
      }
      std::ranges::move(after, std::back_inserter(chain.parts));
    }
    head = from_chains(std::move(chains));
  }

  static void name_stages(Parts& backbone) {
    for (Part& part : backbone) {
      if (part.is_module() && part.name != "stem" && !part.is_any("cpduCPDU")) part.name = "stage";
    }
  }

  Parts parts_;
  std::vector<std::vector<int>> readers_;
  std::vector<bool> leads_to_layer_;  ///< Or holds one.
  std::vector<int> sections_;
  std::vector<Section> kinds_;
};

}  // namespace

void find_sections(Parts& parts, bool has_sequentials) { parts = Sections(std::move(parts)).run(has_sequentials); }

}  // namespace nnferry::structure

// Gives each part its attribute: the source's name if that is a good one, else its role, else what it is.

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <set>
#include <tuple>

#include "nnferry/graph/text.h"
#include "nnferry/passes/structure/steps.h"

namespace nnferry::structure {
namespace {

/// More siblings of one name are a list, not numbered attributes.
constexpr int kMostNumbered = 9;

bool is_unit(const Part& part) { return part.node == nullptr && part.is_any("cpdulCPDUL"); }

std::string plural(const std::string& name) {
  if (name.ends_with('s')) return name == "features" ? "branches" : name == "blocks" ? "stages" : name + "_list";
  return name + (name.ends_with("ch") ? "es" : "s");
}

std::string default_name(const Part& part) {
  static const std::map<char, std::string_view> kByLetter{
      {'c', "conv"},      {'p', "conv"}, {'d', "conv"}, {'u', "deconv"},    {'l', "linear"}, {'z', "conv"},
      {'e', "embedding"}, {'n', "norm"}, {'a', "act"},  {'A', "attention"}, {'M', "mlp"}};
  if (part.type == "Stem" || part.type == "Embeddings" || part.type == "Downsample" || part.type == "Transition")
    return snake_case(part.type);
  if (part.letter == 'r') return part.node->op == "Recurrent" ? "rnn" : part.node->is("GRU") ? "gru" : "lstm";
  const auto found = kByLetter.find(is_unit(part) ? static_cast<char>(part.letter | ' ') : part.letter);
  if (found != kByLetter.end()) return std::string(found->second);
  if (part.type == "PyramidPooling") return "pooling";
  if (part.type.ends_with("erLayer")) return "layer";
  return part.letter == 'Z' ? "conv" : part.is_any("RBKSNJTVF") ? "block" : snake_case(part.type);
}

/// Something that its module holds under a name: a module, a layer, or a layer with what follows it.
struct Slot {
  Part* part;
  std::string name;
  Place* place = nullptr;
};

void collect_slots(Part& whole, std::vector<Slot>& slots) {
  for (Part& part : whole.parts) {
    const bool is_layer = part.node != nullptr && part.parts.empty() && part.contents.layers > 0;
    if (part.is_module() || is_layer || (is_unit(part) && !is_unit(whole))) {
      slots.push_back({&part, part.name.empty() ? default_name(part) : part.name});
    } else {
      collect_slots(part, slots);
    }
  }
}

std::vector<Slot> slots_of(Part& whole) {
  std::vector<Slot> slots;
  collect_slots(whole, slots);
  return slots;
}

/// The words with which the source's names of all its kernels start. Empty if one has no name.
std::optional<Strings> shared_words(const Part& part) {
  if (part.node != nullptr && part.parts.empty())
    return part.contents.kernels > 0 ? std::optional(source_words(*part.node)) : std::nullopt;
  std::optional<Strings> shared;
  for (const Part& inner : part.parts) {
    std::optional<Strings> words = inner.contents.kernels > 0 ? shared_words(inner) : std::nullopt;
    if (words && shared) shared->erase(std::ranges::mismatch(*shared, *words).in1, shared->end());
    if (words && !shared) shared = std::move(words);
  }
  return shared;
}

/// For each slot, what is left of the source's name inside the module. Empty where that tells nothing.
Strings source_names(const Part& whole, const std::vector<Slot>& slots) {
  constexpr std::ptrdiff_t kMostWords = 3;
  const Strings outer = shared_words(whole).value_or(Strings());
  std::map<std::string, int> counts;
  Strings names;
  for (const Slot& slot : slots) {
    const Strings words = slot.part->contents.kernels == 1 ? shared_words(*slot.part).value_or(Strings()) : Strings();
    const std::ptrdiff_t own = std::ssize(words) - std::ssize(outer);
    const std::ptrdiff_t count = std::min(whole.contents.kernels == 1 ? 1 : own, std::ssize(words));
    std::string name =
        count > 0 && count <= kMostWords ? fmt::format("{}", fmt::join(words.end() - count, words.end(), "_")) : "";
    ++counts[names.emplace_back(is_telling(name) ? name : "")];
  }
  for (std::string& name : names) name = counts[name] > 1 ? "" : name;
  return names;
}

class Namer {
 public:
  Plan run(Part& model) {
    survey(model);
    name_members(model, plan_.places.front());
    return std::move(plan_);
  }

 private:
  /// What the source calls the modules of one class, and their members.
  struct Kind {
    std::set<std::string> members;
    std::size_t most_members = 0;
    bool names_all = true;
    std::set<std::string> titles;
  };

  void survey(Part& whole) {
    for (Part& part : whole.parts) survey(part);
    if (whole.type.empty() || is_unit(whole)) return;
    Kind& kind = kinds_[whole.type];
    const std::vector<Slot> slots = slots_of(whole);
    const Strings names = source_names(whole, slots);
    for (std::size_t i = 0; i < slots.size(); ++i) {
      if (slots[i].part->contents.kernels != 1) continue;
      kind.names_all = kind.names_all && !names[i].empty();
      kind.members.insert(names[i]);
    }
    kind.most_members = std::max(kind.most_members, slots.size());
    const Strings words = shared_words(whole).value_or(Strings());
    kind.titles.insert(words.empty() ? "" : words.back().substr(0, words.back().find_first_of("0123456789_")));
  }

  /// The source's word goes before one of ours that only tells the form.
  std::string type_of(const Part& part) {
    const bool is_vague = part.type == "ResidualBlock" || part.type == "MultiBranch" || part.type == "Branches";
    const std::set<std::string>& titles = kinds_[part.type].titles;
    std::string title = is_vague && titles.size() == 1 ? *titles.begin() : "";
    if (title.size() < 4 || !is_telling(title) || title == "block" || title == "layer" || title == "conv" ||
        title == "model")
      return part.type;
    title[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(title[0])));
    return title;
  }

  Place& add_place(const Place& parent, std::string name) {
    return plan_.places.emplace_back(Place{&parent, parent.depth + 1, std::move(name)});
  }

  Place& call_again(const Place& first) {
    Place& again = add_place(*first.parent, first.name);
    again.is_again = true;
    return again;
  }

  /// A module that its holder calls again has the name of its first call. Another holder gets a copy with tied
  /// weights.
  Place** first_call(const Part& part, const Place& holder) {
    return part.contents.weights == 0 ? nullptr : &calls_[{&holder, part.contents.weights, part.contents.form}];
  }

  void name_members(Part& whole, Place& place) {
    std::vector<Slot> slots = slots_of(whole);
    const Kind& kind = kinds_[whole.type];
    if (place.parent == nullptr ||
        (!is_unit(whole) && kind.names_all && kind.members.size() <= kind.most_members + 1)) {
      const Strings names = source_names(whole, slots);
      for (std::size_t i = 0; i < slots.size(); ++i) {
        if (!names[i].empty() && slots[i].name != "stem") slots[i].name = names[i];
      }
    }
    if (place.parent == nullptr && whole.holds_any("g") && slots.size() > 2 && slots.back().name == "linear")
      slots.back().name = "classifier";
    std::map<std::string, int> counts;
    std::set<Place**> counted;
    for (const Slot& slot : slots) {
      Place** first = first_call(*slot.part, place);
      if (first == nullptr || (*first == nullptr && counted.insert(first).second)) ++counts[slot.name];
    }
    std::set<std::string> taken;
    const auto add_unique = [&](const std::string& name) {
      std::string unique = name;
      for (int number = 2; !taken.insert(unique).second; ++number) unique = fmt::format("{}_{}", name, number);
      return &add_place(place, unique);
    };
    std::map<std::string, std::pair<Place*, int>> numbered;
    std::unordered_map<const Part*, Place*> places;
    for (Slot& slot : slots) {
      Place** first = first_call(*slot.part, place);
      if (first == nullptr || *first == nullptr) {
        auto& [list, count] = numbered[slot.name];
        const bool is_listed = counts[slot.name] > kMostNumbered || (slot.name == "head" && counts[slot.name] > 1);
        if (is_listed && list == nullptr) list = add_unique(plural(slot.name));
        ++count;
        slot.place = is_listed ? &add_place(*list, std::to_string(count - 1))
                               : add_unique(counts[slot.name] > 1 ? slot.name + std::to_string(count) : slot.name);
        if (first != nullptr) *first = slot.place;
      }
      places[slot.part] = slot.place != nullptr ? slot.place : &call_again(**first);
    }
    place_contents(whole, place, places, add_unique);
  }

  template <typename AddUnique>
  void place_contents(Part& whole, const Place& module, const std::unordered_map<const Part*, Place*>& places,
                      const AddUnique& add_unique) {
    bool is_after_activation = false;
    for (Part& part : whole.parts) {
      const auto found = places.find(&part);
      if (found == places.end()) {
        place_contents(part, module, places, add_unique);
        if (part.node != nullptr) put(*part.node, module, is_after_activation ? "act_" : "");
        is_after_activation |= is_unit(whole) && part.letter == 'a';
      } else if (part.is_module() || part.node != nullptr) {
        enter(part, *found->second);
      } else {
        place_unit(part, module, *found->second, add_unique);
      }
    }
  }

  /// The layer has the unit's name, and its norm and its loose weights are called after it.
  template <typename AddUnique>
  void place_unit(Part& unit, const Place& module, Place& layer, const AddUnique& add_unique) {
    const bool is_listed = layer.parent != &module;
    for (Part* member : members_of(unit)) {
      if (member->contents.kernels > 0) {
        enter(*member, layer);
      } else if (member->contents.layers > 0 && !is_listed) {
        const std::string kind = default_name(*member);
        const bool is_numbered = layer.name.starts_with("conv") && layer.name.size() <= 5;
        Place** first = first_call(*member, module);
        if (*first == nullptr) *first = add_unique(is_numbered ? kind + layer.name.substr(4) : layer.name + '_' + kind);
        put(*member->node, **first, "");
      } else {
        put(*member->node, module, is_listed ? "" : layer.name + '_');
      }
    }
  }

  void enter(Part& part, Place& place) {
    if (part.node != nullptr) return put(*part.node, place, "");
    if (!part.is_list) {
      place.type = type_of(part);
      return name_members(part, place);
    }
    std::size_t count = 0;
    for (Part* item : members_of(part)) {
      Place** first = first_call(*item, place);
      const bool is_again = first != nullptr && *first != nullptr;
      Place& own = is_again ? call_again(**first) : add_place(place, std::to_string(count++));
      if (first != nullptr && !is_again) *first = &own;
      enter(*item, own);
    }
  }

  /// Names the node's loose weights by what it does with them.
  void put(Node& node, const Place& place, const std::string& prefix) {
    plan_.of_nodes[&node] = &place;
    plan_.order.push_back(&node);
    for (Value* input : node.inputs()) {
      if (input == nullptr || !input->constant) continue;
      const Ints& dims = input->constant->dims();
      const bool is_table = std::ranges::count_if(dims, [](std::int64_t size) { return size > 1; }) > 1;
      std::string_view role = input->is_weight ? "weight" : "table";
      if (is_any(&node, {"Mul", "Div"})) role = "scale";
      if (is_any(&node, {"Add", "Sub"})) role = !is_table ? "shift" : input->is_weight ? "position" : "offsets";
      if (node.is("Concat") && input->is_weight) role = "token";
      plan_.tensors.try_emplace(input, prefix + std::string(role));
    }
  }

  Plan plan_;
  std::map<std::string, Kind> kinds_;
  std::map<std::tuple<const Place*, std::uint64_t, std::uint64_t>, Place*> calls_;
};

}  // namespace

Plan name_parts(Part& model) { return Namer().run(model); }

}  // namespace nnferry::structure

#include "nnferry/formats/torch/write/passes/caches.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "nnferry/build/builder.h"
#include "nnferry/formats/torch/write/passes/aliases.h"
#include "nnferry/graph/text.h"

namespace nnferry::pytorch {
namespace {

/// A name, cut at its first number.
struct Numbered {
  std::string before;
  std::string number;
  std::string after;

  explicit Numbered(const std::string& name) {
    constexpr std::string_view kDigits = "0123456789";
    const std::size_t start = std::min(name.find_first_of(kDigits), name.size());
    const std::size_t end = std::min(name.find_first_not_of(kDigits, start), name.size());
    before = name.substr(0, start);
    number = name.substr(start, end - start);
    after = name.substr(end);
  }

  [[nodiscard]] bool is_of_cache() const {
    const auto holds = [this](std::string_view word) { return (before + after).find(word) != std::string::npos; };
    return !number.empty() && std::ranges::any_of(std::array{"past", "present", "cache", "key_value", "kv"}, holds);
  }

  /// `key` for `past_key_values.0.key` and for `past_key_0`.
  [[nodiscard]] std::string kind() const {
    Strings words = split(after, "._/:");
    if (words.empty()) words = split(before, "._/:");
    std::erase_if(words, [](const std::string& word) {
      return std::ranges::count(Strings{"past", "present", "new", "in", "out", "cached", "decoder"}, word) > 0;
    });
    return words.empty() ? "state" : fmt::format("{}", fmt::join(words, "_"));
  }
};

std::optional<Series> find_series(const Strings& all) {
  const std::vector<Numbered> names(all.begin(), all.end());
  const auto begin = std::ranges::find_if(names, &Numbered::is_of_cache);
  const std::span run(begin,
                      std::find_if_not(begin, names.end(), [](const Numbered& each) { return each.is_of_cache(); }));
  std::vector<const Numbered*> kinds;
  for (const Numbered& name : run) {
    if (name.number == "0") kinds.push_back(&name);
  }
  if (kinds.empty() || run.size() % kinds.size() != 0) return std::nullopt;
  Series series{.first = static_cast<std::size_t>(begin - names.begin()), .layers = run.size() / kinds.size()};
  if (series.layers == 1 && !run[0].before.starts_with('p')) return std::nullopt;
  series.is_by_kind = kinds.size() > 1 && run[1].number != "0";
  for (const Numbered* kind : kinds) series.kinds.push_back(kind->kind());
  for (std::size_t i = 0; i < run.size(); ++i) {
    const Numbered& name = run[series.place(i / kinds.size(), i % kinds.size())];
    const Numbered& kind = *kinds[i % kinds.size()];
    if (name.number != std::to_string(i / kinds.size()) || name.before != kind.before || name.after != kind.after)
      return std::nullopt;
  }
  return series;
}

const Strings& path_of(const Node& node) {
  return node.origin->region.empty() ? node.origin->scope : node.origin->region;
}

/// The nodes in a row that make up a layer of a list.
struct Stretch {
  Node* first;
  Node* last;
  std::shared_ptr<const Origin> holder;  ///< For a node of the module that holds the list.

  /// Around `inside`. It is just that node if its path does not have the layer's number.
  Stretch(Node& inside, std::size_t layer) : first(&inside), last(&inside) {
    const Strings& path = path_of(inside);
    const auto number = std::ranges::find(path, std::to_string(layer));
    const auto is_inside = [&](const Node* node) {
      return number != path.end() && node != nullptr && std::ssize(path_of(*node)) > number - path.begin() &&
             std::equal(path.begin(), number + 1, path_of(*node).begin());
    };
    while (is_inside(first->previous())) first = first->previous();
    while (is_inside(last->next())) last = last->next();
    Origin origin = *inside.origin;
    const std::size_t depth = number == path.end() ? 0 : std::max<std::ptrdiff_t>(number - path.begin() - 1, 0);
    (origin.region.empty() ? origin.scope : origin.region).resize(depth);
    if (origin.inferred_classes) origin.inferred_classes->resize(depth);
    holder = std::make_shared<const Origin>(std::move(origin));
  }
};

std::unordered_map<const Node*, std::size_t> places_in(const Graph& graph) {
  std::unordered_map<const Node*, std::size_t> places;
  for (const Node& node : graph.nodes()) places.try_emplace(&node, places.size());
  return places;
}

Type list_of(Type element) { return Type::container(Type::Kind::Sequence, std::move(element)); }
Type tensors() { return list_of(Type::tensor(DType::Float32)); }
std::int64_t as_number(std::size_t count) { return static_cast<std::int64_t>(count); }

}  // namespace

Cache::Cache(Graph& graph) : graph_(&graph) {
  Strings names;
  for (const Value* input : graph.inputs) names.push_back(input->type.is_tensor() ? input->name : "");
  past_ = find_series(names);
  const auto is_optional = [](const Value* input) { return input->type.kind == Type::Kind::Optional; };
  if (std::ranges::any_of(graph.inputs, is_optional)) past_.reset();
  if (!past_) return;
  const auto first = graph.inputs.begin() + as_number(past_->first);
  tensors_.assign(first, first + as_number(past_->size()));
  unify_sizes();
  for (std::size_t kind = 0; kind < past_->kinds.size(); ++kind)
    past_types_.push_back(tensors_[past_->place(0, kind)]->type);
}

void Cache::unify_sizes() {
  const Type& lead = graph_->inputs[0]->type;
  if (past_->first == 0 || !(lead.rank() > 0)) return;
  const Dim batch = lead.shape->front();
  bool grows = false;
  for (std::size_t i = 0; i < past_->size(); ++i) {
    const Type& type = tensors_[past_->place(i / past_->kinds.size(), i % past_->kinds.size())]->type;
    if (!type.shape || type.dtype != tensors_[0]->type.dtype) return;
    if (type.to_string() != tensors_[past_->place(0, i % past_->kinds.size())]->type.to_string()) return;
    Strings free;
    for (const Dim& dim : *type.shape) {
      if (dim.is_static()) continue;
      if (dim.name().empty() || std::ranges::count(free, dim.name()) > 0) return;
      free.push_back(dim.name());
      grows = grows || dim.name() != batch.name();
    }
  }
  if (!grows) return;
  may_be_left_out_ = true;
  std::map<std::string, Dim> symbols{{batch.name(), batch}};
  for (Value* tensor : tensors_) {
    for (Dim& dim : *tensor->type.shape) {
      if (!dim.is_static()) dim = symbols.try_emplace(dim.name(), dim).first->second;
    }
  }
}

void Cache::gather_inputs() {
  if (!past_) return;
  const auto first = graph_->inputs.begin() + as_number(past_->first);
  *first = graph_->add_value("past", tensors());
  graph_->inputs.erase(first + 1, first + as_number(past_->size()));
}

void Cache::thread_through_layers() {
  collect();
  if (past_) hand_out();
}

void Cache::restore_outputs() {
  if (!present_) return;
  graph_->clear_outputs();
  for (std::size_t i = 0; i < outputs_.size(); ++i) graph_->add_output(outputs_[i], ports_[i]);
}

void Cache::hand_out() {
  const auto places = places_in(*graph_);
  std::unordered_map<const Graph*, Node*> holders;
  for (Node& node : graph_->nodes()) {
    for (Graph* inner : node.subgraphs()) for_each_graph(*inner, [&](const Graph& each) { holders[&each] = &node; });
  }
  const auto outside = std::make_shared<const Origin>();
  Builder top(*graph_, graph_->first(), outside);
  Attributes settings{{"layers", as_number(past_->layers)},
                      {"kinds", as_number(past_->kinds.size())},
                      {"by_kind", std::int64_t{past_->is_by_kind}}};
  for (std::size_t kind = 0; may_be_left_out_ && kind < past_types_.size(); ++kind)
    settings.set(fmt::format("type{}", kind), past_types_[kind]);
  Value* cache =
      top.op("nnferry::SplitCache", {graph_->inputs[past_->first], may_be_left_out_ ? graph_->inputs[0] : nullptr},
             settings, list_of(tensors()));
  for (std::size_t layer = 0; layer < past_->layers; ++layer) {
    Node* reader = nullptr;

    std::vector<Type> types;
    for (std::size_t kind = 0; kind < past_->kinds.size(); ++kind) {
      const Value& tensor = *tensors_[past_->place(layer, kind)];
      types.push_back(tensor.type);
      for (Use use : tensor.uses()) {
        if (use.node->is("Shape")) continue;
        // A branch inside a layer is part of it.
        if (const auto holder = holders.find(&use.node->graph()); holder != holders.end()) use.node = holder->second;
        if (places.contains(use.node) && (reader == nullptr || places.at(use.node) < places.at(reader)))
          reader = use.node;
      }
    }
    Values own;
    std::shared_ptr<const Origin> holder = outside;
    if (reader != nullptr) {
      const Stretch stretch(*reader, layer);
      holder = stretch.holder;
      own = Builder(*graph_, stretch.first, stretch.holder)
                .opaque("nnferry::CacheLayer", {cache}, {{"layer", as_number(layer)}, {"kinds", past_->kinds}}, types);
    }
    for (std::size_t kind = 0; kind < past_->kinds.size(); ++kind) {
      Value& tensor = *tensors_[past_->place(layer, kind)];
      for (const Use& use : std::vector(tensor.uses())) {
        if (!own.empty() && !use.node->is("Shape")) use.node->set_input(use.slot, own[kind]);
      }
      if (tensor.uses().empty()) continue;
      // Others read its size. They get it in the module that holds the layers, if they are in that.
      const auto is_inside = [&](const Use& use) {
        return use.node->origin &&
               std::ranges::mismatch(holder->scope, use.node->origin->scope).in1 == holder->scope.end();
      };
      top.set_origin(std::ranges::all_of(tensor.uses(), is_inside) ? holder : outside);
      tensor.replace_uses_with(top.op("nnferry::CacheTensor", {cache},
                                      {{"layer", as_number(layer)}, {"kind", as_number(kind)}}, types[kind]));
    }
  }
}

void Cache::collect() {
  const Values& outputs = outputs_ = graph_->outputs();
  const std::vector<Port>& ports = ports_ = graph_->ports();
  const auto places = places_in(*graph_);
  Strings names;
  for (std::size_t i = 0; i < ports.size(); ++i)
    names.push_back(outputs[i] != nullptr && outputs[i]->type.is_tensor() && places.contains(outputs[i]->producer())
                        ? ports[i].name
                        : "");
  present_ = find_series(names);
  if (present_ && present_->size() == 1) present_.reset();
  if (!present_) return;
  const auto aliases = find_state_aliases(*graph_);
  // Each layer's tensors are appended after those of the layer before.
  std::vector<Stretch> stretches;
  for (std::size_t layer = 0; layer < present_->layers; ++layer) {
    Node* maker = stretches.empty() ? graph_->first() : stretches.back().last;
    for (std::size_t kind = 0; kind < present_->kinds.size(); ++kind) {
      Node* own = outputs[present_->first + present_->place(layer, kind)]->producer();
      if (places.at(own) > places.at(maker)) maker = own;
    }
    stretches.emplace_back(*maker, layer);
  }
  std::vector<Node*> ends;
  for (const Stretch& stretch : stretches) ends.push_back(stretch.last->next());
  Value* list = Builder(*graph_, stretches[0].first, stretches[0].holder).op("nnferry::NewCache", {}, {}, tensors());
  for (std::size_t layer = 0; layer < present_->layers; ++layer) {
    Values inputs{list};
    Ints copied;
    for (std::size_t kind = 0; kind < present_->kinds.size(); ++kind) {
      inputs.push_back(outputs[present_->first + present_->place(layer, kind)]);
      if (layer == 0) present_types_.push_back(inputs.back()->type);
      copied.push_back(aliases.contains(inputs.back()) ? 1 : 0);
    }
    list = Builder(*graph_, ends[layer], stretches[layer].holder)
               .op("nnferry::ExtendCache", inputs, {{"kinds", present_->kinds}, {"copied", copied}}, tensors());
  }
  graph_->clear_outputs();
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (i == present_->first) graph_->add_output(list, {"present", {}});
    if (i < present_->first || i >= present_->first + present_->size()) graph_->add_output(outputs[i], ports[i]);
  }
}

}  // namespace nnferry::pytorch

#include "nnferry/passes/structure/part.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "nnferry/graph/questions.h"
#include "nnferry/graph/text.h"

namespace nnferry::structure {
namespace {

std::uint64_t bit_of(char letter) { return std::uint64_t{1} << (letter - 'a'); }

char letter_of_operator(const std::string& op) {
  static const std::unordered_map<std::string, char> kLetters = [] {
    std::unordered_map<std::string, char> letters;
    for (const std::string_view row : {
             "c Conv ConvInteger QLinearConv DeformConv",
             "u ConvTranspose",
             "l Gemm MatMul MatMulInteger QLinearMatMul MatMulNBits",
             "r LSTM GRU RNN Recurrent DynamicQuantizeLSTM",
             "n BatchNormalization InstanceNormalization GroupNormalization LayerNormalization RMSNormalization",
             "n SimplifiedLayerNormalization LayerNorm RMSNorm GroupNorm LRN",
             "a Relu LeakyRelu PRelu Clip Elu Selu Celu Gelu Swish HardSwish Mish Sigmoid HardSigmoid Tanh Softplus",
             "a QuantizedSiLU QuantizedHardswish",
             "o MaxPool AveragePool LpPool",
             "g GlobalAveragePool GlobalMaxPool ReduceMean ReduceMax",
             "z Pad",
             "s Add Sub Mul Div",
             "q QuantizeLinear DequantizeLinear DynamicQuantizeLinear WithGradient",
             "t Transpose",
             "m Reshape Flatten Squeeze Unsqueeze Cast Identity Dropout Slice Split Index Roll Expand",
             "i Resize DepthToSpace",
             "f Softmax",
             "w Attention GroupQueryAttention MultiHeadAttention",
             "k If Loop Scan",
         }) {
      for (const std::string& name : split(row.substr(2), " ")) letters[name] = row[0];
    }
    return letters;
  }();
  const auto found = kLetters.find(op);
  return found == kLetters.end() ? 'x' : found->second;
}

const Value* kernel_of(const Node& node) { return node.input(node.op.starts_with("QLinear") ? 3 : 1); }

char letter_of(const Node& node, const std::function<bool(const Value*)>& is_data) {
  const char letter = letter_of_operator(node.op);
  const Value* kernel = kernel_of(node);
  if (is(&node, "nnferry::Round")) return 'q';
  if (node.is("Gather")) return node.input(0)->is_weight && node.input(0)->type.rank() == 2 ? 'e' : 'm';
  if (letter == 's') return is_data(node.input(0)) && is_data(node.input(1)) ? 'x' : 's';
  if (letter != 'c' && letter != 'u' && letter != 'l') return letter;
  if (kernel == nullptr || is_data(kernel) || (kernel->constant && is_float(kernel->type.dtype) && !kernel->is_weight))
    return 'x';
  const std::optional<Ints> dims = kernel->type.static_dims();
  if (letter != 'c' || !dims || dims->size() < 3) return letter;
  if ((*dims)[1] == 1 && node.attributes.integer("group", 1) > 1) return 'd';
  return std::all_of(dims->begin() + 2, dims->end(), [](std::int64_t size) { return size == 1; }) ? 'p' : 'c';
}

bool has_plain_window(const Node& node) {
  const Ints pads = node.attributes.get<Ints>("pads").value_or(Ints());
  const auto middle = pads.begin() + (std::ssize(pads) / 2);
  const Ints strides = node.attributes.get<Ints>("strides").value_or(Ints{1});
  const bool is_same = node.attributes.text("auto_pad", "").starts_with("SAME");
  return std::equal(pads.begin(), middle, middle) &&
         (!is_same || (node.is("Conv") && std::ranges::count(strides, 1) == std::ssize(strides)));
}

bool has_layer(const Node& node) {
  const auto has_weight = [&] { return node.input(1) != nullptr && node.input(1)->is_weight; };
  if (is_any(&node, {"Conv", "ConvTranspose"})) return has_weight() && has_plain_window(node);
  if (node.is("Gemm")) return has_weight() && (node.input(2) == nullptr || node.input(2)->is_weight);
  if (is_any(&node, {"BatchNormalization", "InstanceNormalization", "GroupNormalization", "LayerNormalization",
                     "RMSNormalization", "PRelu"}))
    return has_weight();
  if (node.is("Clip")) return constant_number(node.input(1)) == 0 && constant_number(node.input(2)) == 6;
  if (node.is("MaxPool") || node.is("AveragePool")) return has_plain_window(node) && node.input(0)->type.rank() == 4;
  if (node.is("Pad")) {
    const Ints pads = constant_ints(node.input(1)).value_or(Ints());
    return node.inputs().size() == 2 && node.attributes.text("mode", "constant") == "constant" && pads.size() == 8 &&
           pads[0] == 0 && pads[1] == 0 && pads[4] == 0 && pads[5] == 0 && pads[2] + pads[6] > 0;
  }
  return is_any(&node, {"Relu", "LeakyRelu", "Elu", "Gelu", "Swish", "HardSwish", "Mish", "Sigmoid", "Tanh",
                        "nnferry::QuantizedSiLU", "nnferry::QuantizedHardswish"});
}

void collect_members(Part& part, std::vector<Part*>& members) {
  for (Part& inner : part.parts) {
    if (inner.node != nullptr || inner.is_module()) members.push_back(&inner);
    if (!inner.is_module()) collect_members(inner, members);
  }
}

}  // namespace

std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15;
  return hash ^ (hash >> 29);
}

bool Part::holds_any(std::string_view letters) const {
  return std::ranges::any_of(letters, [this](char each) { return (contents.letters & bit_of(each)) != 0; });
}

Part leaf(Node& node, const std::function<bool(const Value*)>& is_data) {
  Part part{.letter = letter_of(node, is_data), .node = &node};
  tally(part);
  return part;
}

void tally(Part& part) {
  Part::Contents sum;
  if (const Node* node = part.node) {
    const bool has_kernel = part.is_any("cpduler");
    for (const Value* input : node->inputs()) {
      if (input != nullptr && input->is_weight) sum.weights = mix(sum.weights, std::hash<const Value*>()(input));
    }
    const Ints strides = part.is_any("cpdo") ? node->attributes.get<Ints>("strides").value_or(Ints()) : Ints();
    sum.nodes = 1;
    sum.kernels = has_kernel ? 1 : 0;
    sum.layers = has_kernel || (part.is_any("na") && sum.weights != 0) ? 1 : 0;
    sum.is_strided = std::ranges::any_of(strides, [](std::int64_t stride) { return stride > 1; });
    sum.letters = bit_of(part.letter);
    sum.form = mix(std::hash<std::string>()(node->op), part.letter);
  }
  for (const Part& inner : part.parts) {
    const Part::Contents& own = inner.contents;
    sum.nodes += own.nodes;
    sum.kernels += own.kernels;
    sum.layers += own.layers;
    sum.height = std::max(sum.height, own.height + 1);
    sum.is_strided |= own.is_strided;
    sum.letters |= own.letters;
    sum.form = mix(sum.form + 1, own.form);
    if (own.weights != 0) sum.weights = mix(sum.weights, own.weights);
  }
  part.contents = sum;
}

Part group(char letter, Parts parts) {
  Part whole{.letter = letter, .parts = std::move(parts)};
  tally(whole);
  return whole;
}

Part take_group(char letter, Parts& parts, std::size_t first, std::size_t last) {
  const auto begin = std::make_move_iterator(parts.begin());
  return group(letter, {begin + static_cast<std::ptrdiff_t>(first), begin + static_cast<std::ptrdiff_t>(last)});
}

Part* group_kernels(Parts& chain, char letter) {
  const auto has_kernel = [](const Part& part) { return part.contents.kernels > 0; };
  const auto first = std::ranges::find_if(chain, has_kernel);
  if (first == chain.end()) return nullptr;
  const auto end = std::find_if(chain.rbegin(), chain.rend(), has_kernel).base();
  if (end - first > 1) *first = group(letter, {std::make_move_iterator(first), std::make_move_iterator(end)});
  return &*std::prev(chain.erase(first + 1, end));
}

void make_class(Part& part, std::string type) {
  if (part.contents.layers < 2) return;
  for (Part* member : members_of(part)) {
    if (member->contents.layers == part.contents.layers) member->former_type = std::exchange(member->type, {});
  }
  part.type = std::move(type);
}

bool is_sequenceable(const Part& part) {
  if (part.is_module()) return true;
  if (part.node != nullptr) return has_layer(*part.node);
  const auto is_link = [](const Part& inner) { return inner.sources.size() <= 1 && is_sequenceable(inner); };
  return std::ranges::all_of(part.parts, is_link);
}

Node& last_node(const Part& part) { return part.node != nullptr ? *part.node : last_node(part.parts.back()); }

std::vector<Part*> members_of(Part& part) {
  std::vector<Part*> members;
  collect_members(part, members);
  return members;
}

std::string Chain::word() const {
  std::string letters;
  for (const Part& part : parts) letters += part.letter;
  return letters;
}

int Chain::kernels() const {
  int count = 0;
  for (const Part& part : parts) count += part.contents.kernels;
  return count;
}

std::vector<Chain> to_chains(Parts parts) {
  std::vector<int> readers(parts.size());
  for (const Part& part : parts) {
    for (const int source : part.sources) {
      if (source != kOutside) ++readers[source];
    }
  }
  std::vector<int> previous(parts.size(), kOutside);
  std::vector<bool> is_last(parts.size(), true);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const int source = parts[i].sources.size() == 1 ? parts[i].sources[0] : kOutside;
    if (source == kOutside || readers[source] > 1 || parts[source].is_output) continue;
    previous[i] = source;
    is_last[source] = false;
  }
  std::vector<Chain> chains;
  std::vector<int> chain_of(parts.size());
  for (int last = 0; last < std::ssize(parts); ++last) {
    if (!is_last[last]) continue;
    chain_of[last] = static_cast<int>(chains.size());
    Chain& chain = chains.emplace_back(Chain{.is_output = parts[last].is_output});
    for (int i = last; i != kOutside; i = previous[i]) chain.parts.push_back(std::move(parts[i]));
    std::ranges::reverse(chain.parts);
    for (const int source : chain.parts[0].sources)
      chain.sources.push_back(source == kOutside ? kOutside : chain_of[source]);
  }
  return chains;
}

Parts from_chains(std::vector<Chain> chains) {
  Parts parts;
  std::vector<int> lasts;
  for (Chain& chain : chains) {
    for (int& source : chain.sources) source = source == kOutside ? kOutside : lasts[source];
    for (Part& part : chain.parts) {
      part.sources = std::exchange(chain.sources, {static_cast<int>(parts.size())});
      part.is_output = false;
      parts.push_back(std::move(part));
    }
    parts.back().is_output = chain.is_output;
    lasts.push_back(static_cast<int>(parts.size()) - 1);
  }
  return parts;
}

Values reads_of(const Node& node) {
  Values values = node.inputs();
  for (Graph* inner : node.subgraphs()) {
    const auto add = [&](const Values& more) { values.insert(values.end(), more.begin(), more.end()); };
    for_each_node(*inner, [&](const Node& each) { add(each.inputs()); });
    for_each_graph(*inner, [&](const Graph& each) { add(each.outputs()); });
  }
  std::erase(values, nullptr);
  return values;
}

}  // namespace nnferry::structure

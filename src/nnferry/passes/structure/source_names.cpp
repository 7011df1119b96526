// Reads what the source calls its layers: TensorFlow's scopes, MXNet's prefixes, Paddle's and Caffe's parameter names.

#include <algorithm>
#include <array>
#include <cctype>

#include "nnferry/graph/text.h"
#include "nnferry/passes/structure/steps.h"

namespace nnferry::structure {
namespace {

constexpr std::string_view kDigits = "0123456789";

/// What frameworks and converters call things by themselves.
bool is_made_up(std::string_view word) {
  static const Strings kWords = split(
      "parameter val onnx const constant initializer conv2d conv1d conv3d convolution matmul gemm transpose tensordot "
      "statefulpartitionedcall partitionedcall readvariableop tf math convbnfusion fold opt output tmp param unk "
      "linear dense batchnorm normalization fusedbatchnormv",
      " ");
  return std::ranges::count(kWords, word.substr(0, word.find_last_not_of(kDigits) + 1)) > 0;
}

Strings words_of(std::string name) {
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  Strings words;
  for (std::string& word : split(name, "/._-: ")) {
    // A number belongs to the word before it.
    const bool is_number = word.find_first_not_of(kDigits) == std::string::npos;
    if (is_number && !words.empty()) words.back() += '_' + word;
    if (!is_number) words.push_back(std::move(word));
  }
  return words;
}

}  // namespace

Strings source_words(const Node& node) {
  constexpr std::size_t kLongest = 256;
  const Value* weight = node.input(node.is("Gather") ? 0 : 1);
  std::string name;
  for (const std::string& level : node.origin->scope) name += level + '/';
  const bool is_scope = !name.empty();
  if (!is_scope && weight != nullptr) name = weight->name;
  if (name.size() > kLongest) return {};
  Strings words = words_of(name);
  constexpr std::array kEndings{"weight", "weights", "w", "w_0", "kernel", "kernel_0"};
  if (is_scope) return words;
  if (words.empty() || std::ranges::count(kEndings, words.back()) == 0) return {};
  words.pop_back();
  return words;
}

std::string result_word(const Node& node) {
  constexpr int kLongestWay = 8;
  static const Strings kKnown =
      split("cls class conf score obj bbox box loc reg kps landmark mask heatmap offset", " ");
  const Type& type = node.output()->type;
  std::string word = node.is("Conv") && type.rank() == 4 && (*type.shape)[1] == 4 ? "box" : "";
  const Node* step = &node;
  for (int count = 0; count < kLongestWay && step != nullptr && step->output() != nullptr; ++count) {
    if (is_any(step, {"Softmax", "Sigmoid"})) word = "score";
    Graph& graph = step->graph();
    const bool is_output = std::ranges::count(step->output()->uses(), &graph.sink(), &Use::node) > 0;
    for (const std::string& each : is_output ? words_of(step->output()->name) : Strings()) {
      const auto known =
          std::ranges::find_if(kKnown, [&](const std::string& start) { return each.starts_with(start); });
      if (known != kKnown.end()) return *known;
    }
    step = is_output ? nullptr : step->output()->sole_user();
  }
  return word;
}

std::string operator_word(std::string_view op) {
  op = op.substr(op.rfind('.') + 1);
  return snake_case(op.substr(0, op.ends_with("_v2") ? op.size() - 3 : op.size()));
}

bool is_telling(std::string_view name) {
  constexpr std::size_t kLongest = 28;
  if (name.empty() || name.size() > kLongest || std::isalpha(static_cast<unsigned char>(name[0])) == 0) return false;
  if (name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string_view::npos) return false;
  const bool ends_in_count = name.size() - name.find_last_not_of(kDigits) > 2;
  return !ends_in_count && std::ranges::none_of(split(name, "_"), is_made_up);
}

}  // namespace nnferry::structure

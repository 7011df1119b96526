#include "nnferry/formats/torch/write/modules/pattern.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <unordered_set>

#include "nnferry/formats/torch/write/python/rewrite.h"

namespace nnferry::pytorch::modules {
namespace {

using py::Expr;
using Kind = Expr::Kind;

constexpr auto kConvolutionOptions = std::to_array<std::pair<std::string_view, int>>(
    {{"stride", 1}, {"padding", 0}, {"output_padding", 0}, {"dilation", 1}, {"groups", 1}});

bool is_convolution(const Expr& expr) {
  return py::callee_name(expr).starts_with("Conv") && expr.children()[0].kind() == Kind::Attribute &&
         expr.children()[0].children()[0].text() == "nn";
}

bool is_number(const Expr& expr) {
  return expr.kind() == Kind::Literal &&
         (std::isdigit(static_cast<unsigned char>(expr.text()[0])) != 0 || expr.text()[0] == '-');
}

bool is_setting(const Expr& expr) {
  constexpr std::size_t kLongest = 8;
  const py::Exprs& items = expr.children();
  if (expr.kind() != Kind::Tuple) return is_number(expr);
  return !items.empty() && items.size() <= kLongest &&
         std::ranges::all_of(items, [](const Expr& item) { return item.as_int().has_value(); });
}

/// Modules that differ in their axes are different things.
bool takes_axes(std::string_view name) {
  static const std::unordered_set<std::string_view> kNames{"dim",       "dims",    "transpose", "permute", "squeeze",
                                                           "unsqueeze", "flatten", "mean",      "sum",     "amax"};
  return kNames.contains(name);
}

class Matcher {
 public:
  Matcher(const Signatures& signatures, const py::Exprs* fillings) : signatures_(&signatures), fillings_(fillings) {}

  Pattern run(py::Block& init, const py::Exprs& inputs, py::Block& forward) {
    for (py::Statement& statement : init) {
      attribute_ = statement.kind == py::Statement::Kind::Assign ? statement.target.text() : "items";
      scan(statement);
    }
    attribute_.clear();
    scan(py::tuple(inputs), {});
    for (py::Statement& statement : forward) scan(statement);
    return std::move(pattern_);
  }

 private:
  struct Context {
    std::string_view name = "value";
    bool is_argument = false;
    bool is_keyword = false;
    bool is_fixed = false;
  };

  void scan(py::Statement& statement) {
    pattern_.text += static_cast<char>('A' + static_cast<int>(statement.kind));
    scan(statement.target, {.is_fixed = true});
    if (std::optional<Expr> value = scan(statement.value, {})) statement.value = *std::move(value);
    for (py::Block* block : {&statement.body, &statement.otherwise}) {
      for (py::Statement& inner : *block) scan(inner);
      pattern_.text += '\n';
    }
  }

  [[nodiscard]] std::string_view parameter_name(std::string_view callee, std::size_t position) const {
    const auto found = signatures_->find(std::string(callee));
    return found != signatures_->end() && position < found->second.size() ? std::string_view(found->second[position])
                                                                          : "size";
  }

  [[nodiscard]] Context context_of(const Expr& expr, std::size_t child, const Context& outer) const {
    switch (expr.kind()) {
      case Kind::Call:
        if (child == 0) return {};
        return {parameter_name(py::callee_name(expr), child - 1), true, false, takes_axes(py::callee_name(expr))};
      case Kind::Keyword: return {expr.text(), true, true, takes_axes(expr.text())};
      case Kind::Subscript: return {.name = "index", .is_fixed = child == 1 && expr.children()[0].text() == "shape"};
      case Kind::Binary: return {expr.text() == "*" || expr.text() == "/" ? "factor" : "offset"};
      default: return {.name = outer.name, .is_fixed = outer.is_fixed};
    }
  }

  /// Gives a new expression only if something in it is filled.
  std::optional<Expr> scan(const Expr& expr, const Context& context) {
    std::string& text = pattern_.text;
    if (attribute_.empty() ? is_number(expr) && !context.is_fixed : context.is_argument && is_setting(expr)) {
      text += '?';
      pattern_.holes.push_back({expr, std::string(context.name), attribute_, context.is_keyword});
      return fillings_ != nullptr ? std::optional((*fillings_)[pattern_.holes.size() - 1]) : std::nullopt;
    }
    text += static_cast<char>('a' + static_cast<int>(expr.kind()));
    text += expr.variable() == nullptr
                ? expr.text()
                : std::to_string(numbers_.try_emplace(expr.variable(), numbers_.size()).first->second);
    text += '\t';  // No name or literal holds a control character.
    py::Exprs children;
    for (std::size_t i = 0; i < expr.children().size(); ++i) {
      std::optional<Expr> child = scan(expr.children()[i], context_of(expr, i, context));
      if (!child) continue;
      if (children.empty()) children = expr.children();
      children[i] = *std::move(child);
    }
    text += '\r';
    return children.empty() ? std::nullopt : std::optional(Expr(expr.kind(), expr.text(), std::move(children)));
  }

  const Signatures* signatures_;
  const py::Exprs* fillings_;
  Pattern pattern_;
  std::string attribute_;
  std::unordered_map<const py::Variable*, std::size_t> numbers_;
};

}  // namespace

Signatures layer_signatures() {
  Signatures signatures{{"Linear", {"in_features", "out_features"}},
                        {"TransposedLinear", {"in_features", "out_features"}},
                        {"Embedding", {"num_embeddings", "features"}},
                        {"LayerNorm", {"features"}},
                        {"RMSNorm", {"features"}},
                        {"GroupNorm", {"groups", "channels"}},
                        {"PReLU", {"channels"}},
                        {"Dropout", {"dropout"}},
                        {"leaky_relu", {"input", "negative_slope"}},
                        {"range", {"depth"}}};
  for (const char* type : {"LSTM", "GRU", "RNN"}) signatures[type] = {"input_size", "hidden_size"};
  for (const std::string rank : {"1d", "2d", "3d"}) {
    signatures["Conv" + rank] = signatures["ConvTranspose" + rank] = {"in_channels", "out_channels", "kernel_size"};
    signatures["BatchNorm" + rank] = signatures["InstanceNorm" + rank] = {"channels"};
  }
  return signatures;
}

Pattern match(py::Block& init, const py::Exprs& inputs, py::Block& forward, const Signatures& signatures,
              const py::Exprs* fillings) {
  return Matcher(signatures, fillings).run(init, inputs, forward);
}

void add_default_options(py::Block& init) {
  py::rewrite(init, [](const Expr& part) -> std::optional<Expr> {
    if (!is_convolution(part)) return std::nullopt;
    py::Exprs given = part.children();
    auto next = std::ranges::find(given, Kind::Keyword, &Expr::kind) - given.begin();
    for (const auto& [name, fallback] : kConvolutionOptions) {
      const auto found = std::ranges::find(given.begin() + next, given.end(), name, &Expr::text);
      const Expr option = found != given.end() ? *found : py::kw(name, fallback);
      if (found != given.end()) given.erase(found);
      given.insert(given.begin() + next++, option);
    }
    return Expr(Kind::Call, {}, std::move(given));
  });
}

void remove_default_options(py::Block& init) {
  const auto is_default = [](const Expr& argument) {
    return argument.kind() == Kind::Keyword && std::ranges::any_of(kConvolutionOptions, [&](const auto& option) {
             return option.first == argument.text() && argument.children()[0].as_int() == option.second;
           });
  };
  py::rewrite(init, [&](const Expr& part) -> std::optional<Expr> {
    if (!is_convolution(part)) return std::nullopt;
    py::Exprs given = part.children();
    std::erase_if(given, is_default);
    return Expr(Kind::Call, {}, std::move(given));
  });
}

}  // namespace nnferry::pytorch::modules

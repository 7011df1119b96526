#include "nnferry/formats/torch/write/modules/pattern.h"

#include <algorithm>
#include <cctype>
#include <unordered_set>

#include "nnferry/formats/torch/write/python/printer.h"
#include "nnferry/formats/torch/write/python/rewrite.h"

namespace nnferry::pytorch::modules {
namespace {

using py::Expr;
using Kind = Expr::Kind;

/// `F.relu` or `nn.ReLU` and their kin, for which another can stand.
bool is_activation(const Expr& expr) {
  static const std::unordered_set<std::string_view> kNames{"relu", "relu6", "hardswish", "silu", "mish", "gelu",
                                                           "ReLU", "ReLU6", "Hardswish", "SiLU", "Mish", "GELU"};
  if (expr.kind() != Kind::Attribute || expr.children()[0].kind() != Kind::Name) return false;
  return (expr.children()[0].text() == "F" || expr.children()[0].text() == "nn") && kNames.contains(expr.text());
}

/// A class of the model's own may be called like a layer, so it is told by a mark.
std::string signature_name(const Expr& call) {
  const bool is_own =
      call.kind() == Kind::Call && call.children()[0].kind() == Kind::Name && call.children()[0].text() != "range";
  return (is_own ? "." : "") + std::string(py::callee_name(call));
}

bool is_number(const Expr& expr) {
  return expr.kind() == Kind::Literal &&
         (std::isdigit(static_cast<unsigned char>(expr.text()[0])) != 0 || expr.text()[0] == '-');
}

bool is_setting(const Expr& expr) {
  constexpr std::size_t kLongest = 8;
  const py::Exprs& items = expr.children();
  if (expr.kind() != Kind::Tuple)
    return is_number(expr) || (expr.kind() == Kind::Literal && (expr.text() == "True" || expr.text() == "False"));
  return !items.empty() && items.size() <= kLongest &&
         std::ranges::all_of(items, [](const Expr& item) { return item.as_int().has_value(); });
}

/// Modules that differ in their axes are different things.
bool takes_axes(std::string_view name) {
  static const std::unordered_set<std::string_view> kNames{"dim",       "dims",    "transpose", "permute", "squeeze",
                                                           "unsqueeze", "flatten", "mean",      "sum",     "amax"};
  return kNames.contains(name);
}

/// Lets `change` edit the callee and the arguments of each call whose signature has options.
template <typename Change>
void rewrite_options(py::Block& init, const Signatures& signatures, const Change& change) {
  py::rewrite(init, [&](const Expr& part) -> std::optional<Expr> {
    const auto found = signatures.find(signature_name(part));
    if (found == signatures.end() || found->second.options.empty()) return std::nullopt;
    py::Exprs given = part.children();
    change(given, found->second);
    return Expr(Kind::Call, {}, std::move(given));
  });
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
    int shape = -1;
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
    return found != signatures_->end() && position < found->second.positional.size()
               ? std::string_view(found->second.positional[position])
               : "size";
  }

  [[nodiscard]] Context context_of(const Expr& expr, std::size_t child, const Context& outer) const {
    switch (expr.kind()) {
      case Kind::Call:
        if (child == 0)
          return expr.children().size() == (attribute_.empty() ? 2 : 1) ? Context{"activation"} : Context();
        return {parameter_name(signature_name(expr), child - 1), true, false, takes_axes(py::callee_name(expr))};
      case Kind::Keyword: return {expr.text(), true, true, takes_axes(expr.text())};
      case Kind::Subscript: return {.name = "index", .is_fixed = child == 1 && expr.children()[0].text() == "shape"};
      case Kind::Binary: return {expr.text() == "*" || expr.text() == "/" ? "factor" : "offset"};
      case Kind::Attribute: return {.is_fixed = outer.is_fixed};
      default: return {.name = outer.name, .is_fixed = outer.is_fixed};
    }
  }

  /// Gives a new expression only if something in it is filled.
  std::optional<Expr> scan(const Expr& expr, const Context& context) {
    std::string& text = pattern_.text;
    const bool is_function = context.name == "activation" && is_activation(expr);
    if (is_function ||
        (attribute_.empty()
             ? is_number(expr) && !context.is_fixed
             : context.is_argument && (is_setting(expr) || (context.name == "mode" && expr.kind() == Kind::Literal)))) {
      text += '?';
      pattern_.holes.push_back({expr, std::string(context.name), attribute_, context.is_keyword, context.shape});
      return fillings_ != nullptr ? std::optional((*fillings_)[pattern_.holes.size() - 1]) : std::nullopt;
    }
    text += static_cast<char>('a' + static_cast<int>(expr.kind()));
    text += expr.variable() == nullptr
                ? expr.text()
                : std::to_string(numbers_.try_emplace(expr.variable(), numbers_.size()).first->second);
    text += '\t';  // No name or literal holds a control character.
    const bool is_shape =
        py::callee_name(expr) == "reshape" && std::all_of(expr.children().begin() + 1, expr.children().end(),
                                                          [](const Expr& size) { return size.as_int() > 0; });
    const int shape = is_shape ? shapes_++ : -1;
    // Modules of one class agree on it.
    if (is_shape) text += '+';
    py::Exprs children;
    for (std::size_t i = 0; i < expr.children().size(); ++i) {
      Context inner = context_of(expr, i, context);
      inner.shape = shape;
      std::optional<Expr> child = scan(expr.children()[i], inner);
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
  int shapes_ = 0;
  std::unordered_map<const py::Variable*, std::size_t> numbers_;
};

}  // namespace

Signatures layer_signatures() {
  Signatures signatures;
  const auto add = [&](const Strings& names, const Signature& signature) {
    for (const std::string& name : names) signatures[name] = signature;
  };
  const auto add_quantized = [&](const std::string& name) {
    Signature& signature = signatures["Quantized" + name] = signatures[name];
    if (signature.options.empty()) signature.options = {{"bias", true}};
    signature.options.insert(signature.options.end(),
                             {{"mode", py::str("static")}, {"bits", 8}, {"block_size", 0}, {"symmetric", true}});
  };
  add({"Linear", "TransposedLinear"}, {{"in_features", "out_features"}});
  add_quantized("Linear");
  add({"Embedding", "QuantizedEmbedding"}, {{"num_embeddings", "features"}});
  add({"LayerNorm", "RMSNorm"}, {{"features"}});
  add({"GroupNorm"}, {{"groups", "channels"}});
  add({"PReLU"}, {{"channels"}});
  add({"Dropout"}, {{"dropout"}});
  add({"ZeroPad2d", "ZeroPad3d"}, {{"pads"}});
  add({"MaxPool2d"}, {{"pool_size"}});
  add({"max_pool2d"}, {{"input", "pool_size"}});
  add({"leaky_relu"}, {{"input", "negative_slope"}});
  add({"range"}, {{"depth"}});
  add({"LSTM", "GRU", "RNN", "DynamicQuantizedLSTM"}, {{"input_size", "hidden_size"}});
  for (const std::string rank : {"1d", "2d", "3d"}) {
    add({"Conv" + rank, "ConvTranspose" + rank},
        {{"in_channels", "out_channels", "kernel_size"},
         {{"stride", 1}, {"padding", 0}, {"output_padding", 0}, {"dilation", 1}, {"groups", 1}, {"bias", true}}});
    add_quantized("Conv" + rank);
    add_quantized("ConvTranspose" + rank);
    add({"BatchNorm" + rank, "InstanceNorm" + rank}, {{"channels"}});
  }
  return signatures;
}

Pattern match(py::Block& init, const py::Exprs& inputs, py::Block& forward, const Signatures& signatures,
              const py::Exprs* fillings) {
  return Matcher(signatures, fillings).run(init, inputs, forward);
}

void add_default_options(py::Block& init, const Signatures& signatures) {
  rewrite_options(init, signatures, [](py::Exprs& given, const Signature& signature) {
    auto next = std::ranges::find(given, Kind::Keyword, &Expr::kind) - given.begin();
    for (const auto& [name, fallback] : signature.options) {
      const auto found = std::ranges::find(given.begin() + next, given.end(), name, &Expr::text);
      const Expr option = found != given.end() ? *found : py::kw(name, fallback);
      if (found != given.end()) given.erase(found);
      given.insert(given.begin() + next++, option);
    }
  });
}

void remove_default_options(py::Block& init, const Signatures& signatures) {
  rewrite_options(init, signatures, [](py::Exprs& given, const Signature& signature) {
    std::erase_if(given, [&](const Expr& argument) {
      return argument.kind() == Kind::Keyword && std::ranges::any_of(signature.options, [&](const auto& option) {
               const Expr& value = argument.children()[0];
               return option.first == argument.text() && value.variable() == nullptr &&
                      py::print(value) == py::print(option.second);
             });
    });
  });
}

}  // namespace nnferry::pytorch::modules
